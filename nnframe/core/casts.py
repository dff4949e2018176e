"""What `autocast` does: marked functions cast their operands down, or up to float32."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.mode import mode, using
from nnframe.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Casts:
    """The dtype of products on each type of device, or None where nothing is cast."""

    cpu: DType | None = None
    cuda: DType | None = None
    weights: dict[Hashable, tuple[int, Tensor]] = field(default_factory=dict, compare=False)


def _dtype_for(x: Tensor) -> DType | None:
    is_eligible = x.dtype.is_floating_point and x.dtype is not dtypes.float64
    return getattr(mode.casts, x.device.type) if is_eligible and not x.is_sparse_csr else None


def lowered(x: Tensor) -> Tensor:
    """A weight is cast once for each value that it has, however many steps of a loop use it."""
    if mode.casts is None or (dtype := _dtype_for(x)) in (None, x.dtype):
        return x
    if mode.recorder is not None or not (mode.grad and x.requires_grad and x.is_leaf):
        return x.to(dtype)
    storage, key = x._storage, (x._edge, x._storage, dtype)
    if key not in mode.casts.weights or mode.casts.weights[key][0] != storage.version:
        mode.casts.weights[key] = (storage.version, x.to(dtype))
    return mode.casts.weights[key][1]


def _widened(x: Tensor) -> Tensor:
    return x if _dtype_for(x) is None else x.to(dtypes.float32)


def _each(convert: Callable[[Tensor], Tensor], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_each(convert, part) for part in value)
    return convert(value) if isinstance(value, Tensor) else value


def _marker(convert: Callable[[Tensor], Tensor]) -> Callable[[F], F]:
    def mark(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if mode.casts is None:
                return function(*args, **kwargs)
            args, kwargs = _each(convert, args), {k: _each(convert, x) for k, x in kwargs.items()}
            with using(casts=mode.casts if convert is lowered else None):
                return function(*args, **kwargs)

        return cast(F, call)

    return mark


lowers = _marker(lowered)
widens = _marker(_widened)
widens_on_gpu = _marker(lambda x: _widened(x) if x.is_cuda else x)
