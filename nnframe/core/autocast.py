"""What `autocast` does: marked functions cast their operands down, or up to float32."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from nnframe._utils.pytree import tree_leaves, tree_map_only
from nnframe.core import dtypes
from nnframe.core.caching.call_cache import opaque
from nnframe.core.dispatch import apply, cast
from nnframe.core.dtypes import DType
from nnframe.core.modes import Autocast, current_thread, is_tracing, thread, using
from nnframe.core.node import Leaf
from nnframe.core.primitives import COPY
from nnframe.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def _dtype_for(x: Tensor) -> DType | None:
    is_eligible = x.dtype.is_floating_point and x.dtype is not dtypes.float64 and not x._is_wrapper
    return getattr(thread.autocast, x.device.type, None) if is_eligible else None


def lowered(x: Tensor) -> Any:
    """Cast down. A weight is cast once for each value that it has, however often a loop uses it."""
    if thread.autocast is None or (dtype := _dtype_for(x)) is None or dtype is x.dtype:
        return x
    if is_tracing() or not (thread.grad and x.requires_grad):
        return cast(x, dtype)
    return _cast_once(x, (dtype, None))


@opaque
def _cast_once(x: Tensor, how: tuple[DType, None]) -> Any:
    edge, storage, autocast = x._edge, x._storage, current_thread().autocast
    if edge is None or type(edge[0]) is not Leaf or autocast is None:
        return apply(COPY, (x,), how)
    known = autocast.weights.get(key := (edge, storage, how))
    if known is None or known[0] != storage.version:
        known = autocast.weights[key] = storage.version, apply(COPY, (x,), how)
    return known[1]


def widened(x: Tensor) -> Tensor:
    """Cast up, if autocast is on for this tensor."""
    return x if _dtype_for(x) is None else cast(x, dtypes.float32)


def widened_on_cpu(x: Tensor) -> Tensor:
    return widened(x) if thread.autocast is not None and isinstance(x, Tensor) and x.is_cpu else x


def are_wide_on_cpu(operands: Any) -> bool:
    """Tell whether a pytree has a CPU tensor that autocast would cast down."""
    return any(
        x.is_cpu and _dtype_for(x) not in (None, x.dtype) for x in tree_leaves(operands, Tensor)
    )


def _marker(convert: Callable[[Tensor], Tensor]) -> Callable[[F], F]:
    def mark(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if thread.autocast is None:
                return function(*args, **kwargs)
            args = tree_map_only(Tensor, convert, args)
            kwargs = {key: tree_map_only(Tensor, convert, x) for key, x in kwargs.items()}
            with using(without=None if convert is lowered else Autocast):
                return function(*args, **kwargs)

        return typing.cast(F, call)

    return mark


lowers = _marker(lowered)
widens = _marker(widened)
widens_on_gpu = _marker(lambda x: widened(x) if x.is_cuda else x)
widens_on_cpu = _marker(widened_on_cpu)


def lowers_on_gpu(function: F) -> F:
    """Mark a product that PyTorch's CPU autocast leaves in its operands' precision."""
    low, wide = lowers(function), widens(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.autocast is None:
            return function(*args, **kwargs)
        return (wide if are_wide_on_cpu((args, kwargs)) else low)(*args, **kwargs)

    return typing.cast(F, call)
