"""Stable sorting along an axis."""

from __future__ import annotations

import math

import numpy as np

from nnframe.core import dtypes
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import OutOfRangeError
from nnframe.ops.reduce.reduction import Ranked
from nnframe.ops.registry import export
from nnframe.ops.shape.views import as_shape


def _reference(call: Call, rows: Array) -> Array:
    if not call.attrs:
        return np.argsort(rows, kind="stable")
    backwards = np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]  # so that ties keep their order
    return np.arange(rows.shape[1])[::-1][backwards]


ARGSORT = Op("argsort", lambda descending, rows: rows.new(rows.shape, dtypes.int64), _reference)


@export(method=True, axis=True)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    x = input.transpose(dim, -1)
    rows = as_shape(x, (math.prod(x.shape[:-1]), math.prod(x.shape[-1:])))
    return as_shape(apply(ARGSORT, (rows,), bool(descending)), x.shape).transpose(dim, -1)


@export(method=True, axis=True)
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Ranked:
    indices = argsort(input, dim, descending)
    return Ranked(input.gather(dim, indices), indices)


@export(method=True, axis=True)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    size = input.size(dim) if input.ndim else 1
    if not 0 <= k <= size:
        raise OutOfRangeError(f"topk: k is {k}, but dim {dim} has only {size} elements.")
    indices = argsort(input, dim, largest)
    if input.ndim:
        indices = indices.narrow(dim, 0, k).contiguous()
    return Ranked(input.gather(dim, indices), indices)
