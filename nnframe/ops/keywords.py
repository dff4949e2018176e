"""The keywords that many ops share: PyTorch's `out=`, and NumPy's `axis=` and `keepdims=`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, DeviceError, DTypeError, warn

_FROM_NUMPY = {"axis": "dim", "keepdims": "keepdim"}


def _check(op: str, result: Tensor, out: Tensor) -> None:
    if not isinstance(out, Tensor):
        raise not_a_tensor(op, out)
    if result.requires_grad:
        raise AutogradError(
            f"{op}: out= records no gradient. Leave it out, or use nnframe.no_grad()."
        )
    if result.dtype.kind > out.dtype.kind:
        raise DTypeError(
            f"{op}: a {result.dtype.name} result cannot be written into {out.dtype.name}."
        )
    if result.device is not out.device:
        raise DeviceError(f"{op}: the result is on {result.device} but out is on {out.device}.")


def _resize(op: str, out: Tensor, result: Tensor) -> None:
    """Give `out` the result's shape, in the memory that it has if that is enough."""
    if out.numel():
        warn(
            f"{op}: out was resized from {tuple(out.shape)} to the result's {tuple(result.shape)}. "
            "Pass a tensor of that shape, or an empty one."
        )
    if out.is_contiguous() and out.numel() >= result.numel():
        out.data = out.detach().view(out.numel())[: result.numel()].view(result.shape)
    else:
        out.data = out.new_empty(result.shape)


def with_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function take `axis` and `keepdims` for `dim` and `keepdim`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return function(*args, **{_FROM_NUMPY.get(key, key): x for key, x in kwargs.items()})
        return function(*args)

    return call


def with_out(function: Callable[..., Any], axis: bool = False) -> Callable[..., Any]:
    """Make a function take `out`, and with `axis` NumPy's keywords too, in the same frame.

    The result is computed as usual and then copied. `nf.compile` can fuse that copy away.
    """
    op, is_factory = function.__name__, function.__module__.endswith(("creation", "factories"))

    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if axis and kwargs:
            kwargs = {_FROM_NUMPY.get(key, key): x for key, x in kwargs.items()}
        if out is None:
            return function(*args, **kwargs)
        if is_factory and not any(isinstance(x, Tensor) for x in args):
            kwargs = {"dtype": out.dtype, "device": out.device} | kwargs
        result = function(*args, **kwargs)
        single = isinstance(result, Tensor)
        results, targets = ([result], [out]) if single else (result, out)
        if not isinstance(targets, list | tuple) or len(targets) != len(results):
            raise DTypeError(
                f"{op}: it has {len(results)} results, so out must be a tuple of as many."
            )
        for value, target in zip(results, targets):
            _check(op, value, target)
        for value, target in zip(results, targets):
            if target.shape != value.shape:
                _resize(op, target, value)
            target.copy_(value)
        return out if single else getattr(result, "_make", tuple)(targets)

    return call
