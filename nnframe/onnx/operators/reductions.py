"""Operators that combine the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import nnframe as nf
from nnframe.core.tensor import Tensor
from nnframe.onnx.operators.registry import OPERATORS, Ints


def _extreme(largest: bool, x: Tensor, axes: list[int]) -> Tensor:
    """Reduce by max or min. An empty input gives the opposite end of the dtype's range."""
    if x.numel():
        return x.amax(axes, True) if largest else x.amin(axes, True)
    ends: Any = (-math.inf, math.inf) if x.is_floating_point() else (False, True)
    if x.dtype is not nf.bool and not x.is_floating_point():
        ends = (nf.iinfo(x.dtype).min, nf.iinfo(x.dtype).max)
    return x.new_full(x.sum(axes, True).shape, ends[not largest])


def _reduce(
    combine: Callable[[Tensor, list[int]], Tensor],
) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Ints = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and noop_with_empty_axes:  # what comes before and after the sum still applies
            return reduce(x.unsqueeze(0), [0], keepdims=0)
        axes = axes or list(range(x.ndim))
        y = combine(x, axes).to(x.dtype)
        return y if keepdims else y.squeeze(axes)

    return reduce


def _position(
    find: Callable[..., Tensor],
    x: Tensor,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    if select_last_index:
        return x.size(axis) - 1 - find(x.flip(axis), axis, keepdims)
    return find(x, axis, keepdims)


def _running(
    accumulate: Callable[..., Tensor],
    neutral: int,
    x: Tensor,
    axis: int,
    exclusive: int = 0,
    reverse: int = 0,
) -> Tensor:
    y = x.flip(axis) if reverse else x
    if exclusive and x.numel():
        y = nf.cat([nf.full_like(y.narrow(axis, 0, 1), neutral), y], axis)
    y = accumulate(y, axis).narrow(axis, 0, x.size(axis)).to(x.dtype)
    return y.flip(axis) if reverse else y


_COMBINATIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "L1": lambda x, axes: x.abs().sum(axes, True),
    "L2": lambda x, axes: (x * 1.0).norm(2, axes, True),
    "LogSum": lambda x, axes: x.sum(axes, True).log(),
    "LogSumExp": lambda x, axes: x.logsumexp(axes, True),
    "Max": partial(_extreme, True),
    "Mean": lambda x, axes: (x if x.is_floating_point() else x.double()).mean(axes, True),
    "Min": partial(_extreme, False),
    "Prod": lambda x, axes: x.prod(axes, True),
    "Sum": lambda x, axes: x.sum(axes, True),
    "SumSquare": lambda x, axes: x.square().sum(axes, True),
}
OPERATORS |= {f"Reduce{name}": _reduce(combine) for name, combine in _COMBINATIONS.items()}
OPERATORS |= {
    "ArgMax": partial(_position, nf.argmax),
    "ArgMin": partial(_position, nf.argmin),
    "CumProd": partial(_running, nf.cumprod, 1),
    "CumSum": partial(_running, nf.cumsum, 0),
    "Einsum": lambda *xs, equation: nf.einsum(equation, *xs),
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.ndim)), True),
}
