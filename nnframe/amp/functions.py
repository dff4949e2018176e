"""Decorators that give an `autograd.Function` one autocast state in both of its passes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from nnframe._utils.pytree import tree_map_only
from nnframe.amp.casting import autocast, get_autocast_dtype, is_autocast_enabled
from nnframe.core.dtypes import DType, float64
from nnframe.core.tensor import Tensor


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None
) -> Any:
    """Note the autocast state for `custom_bwd`. With `cast_inputs`, cast and then switch it off."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Tensor) -> Tensor:
        is_eligible = x.is_floating_point() and x.dtype is not float64
        return x.to(cast_inputs) if is_eligible and x.device.type == device_type else x

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on, ctx._dtype = is_autocast_enabled(device_type), get_autocast_dtype(device_type)
        ctx._fwd_used_autocast = is_on and cast_inputs is None
        if not is_on or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        args, kwargs = tree_map_only(Tensor, cast, (args, kwargs))
        with autocast(device_type, enabled=False):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Run `backward` in the autocast state in which `forward` has run."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(device_type, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *grads)

    return backward
