"""PyTorch's `out=`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, DeviceError, DTypeError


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
        warnings.warn(
            f"{op}: out was resized from {tuple(out.shape)} to the result's {tuple(result.shape)}. "
            "Pass a tensor of that shape, or an empty one.",
            stacklevel=3,
        )
    if out.is_contiguous() and out.numel() >= result.numel():
        out.data = out.detach().view(out.numel())[: result.numel()].view(result.shape)
    else:
        out.data = out.new_empty(result.shape)


def with_out(function: Callable[..., Any]) -> Callable[..., Any]:
    """The result is computed as usual and then copied; `nf.compile` can fuse that copy away."""
    op, is_factory = function.__name__, function.__module__.endswith(("creation", "random"))

    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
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


def give_out(namespace: dict[str, Any]) -> None:
    """Wrap each op among a module's exports."""
    for name in namespace["__all__"]:
        value = namespace[name]
        if isinstance(value, FunctionType) and value.__module__.startswith(
            ("nnframe.ops", "nnframe.compat")
        ):
            namespace[name] = with_out(value)
