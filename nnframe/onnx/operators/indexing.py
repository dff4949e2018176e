"""Gather, scatter and other operators that take a tensor of indices."""

from __future__ import annotations

from typing import Any

import nnframe as nf
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.onnx.operators.registry import OPERATORS, choice, operator
from nnframe.ops.indexing.gather_scatter import IndexOptions, take

_REDUCTIONS = {
    "none": None,
    "add": "sum",
    "mul": "prod",
    "max": "amax",
    "min": "amin",
    "mean": "mean",
}

OPERATORS["NonZero"] = lambda x: x.nonzero().t()


def _wrapped(indices: Tensor, size: int) -> Tensor:
    return nf.where(indices < 0, indices + size, indices)


@operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return take(x, axis_of("Gather", axis, x.ndim), indices, IndexOptions("Gather", wrap=True))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, _wrapped(indices, x.size(axis)))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batch = [
        nf.arange(size, device=x.device).view(size, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batch, *indices.unbind(-1))]


@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    places = _wrapped(indices, x.size(axis))
    if reduce := choice("reduction", reduction, _REDUCTIONS):
        return x.scatter_reduce(axis, places, updates, reduce)
    return x.scatter(axis, places, updates)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    places = gather_nd(nf.arange(x.numel(), device=x.device).view(x.shape), indices).flatten()
    return scatter_elements(x.flatten(), places, updates.flatten(), 0, reduction).view(x.shape)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    return gather(x.flatten() if axis is None else x, condition.nonzero()[:, 0], axis or 0)


@operator("OneHot")
def one_hot(indices: Tensor, depth: float, values: Tensor, axis: int = -1) -> Tensor:
    size = int(depth)
    hot = _wrapped(indices.long(), size).unsqueeze(-1) == nf.arange(size, device=indices.device)
    return nf.where(hot, values[1], values[0]).movedim(-1, axis)


@operator("TopK")
def top_k(x: Tensor, k: int, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    return x.topk(k, axis, bool(largest))
