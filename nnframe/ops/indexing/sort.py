"""Stable sorting along an axis."""

from __future__ import annotations

import math
import operator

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


def _topk_by_sort(attrs: tuple[int, bool], rows: Tensor) -> Tensor:
    k, descending = attrs
    order: Tensor = apply(ARGSORT, (rows,), descending)
    return order.narrow(1, 0, k).contiguous()


# The first k columns of an argsort. Its attributes are k and whether the order is descending.
TOPK = Op(
    "topk",
    lambda attrs, rows: rows.new((rows.shape[0], attrs[0]), dtypes.int64),
    definition=_topk_by_sort,
)


def _along(op: Op, attrs: object, input: Tensor, dim: int) -> Tensor:
    """Apply an op on the rows of a matrix along any dim."""
    x = input.transpose(dim, -1)
    rows = as_shape(x, (math.prod(x.shape[:-1]), math.prod(x.shape[-1:])))
    indices = apply(op, (rows,), attrs)
    shape = (*x.shape[:-1], indices.shape[1]) if x.ndim else ()
    return as_shape(indices, shape).transpose(dim, -1)


@export(method=True, axis=True)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return _along(ARGSORT, bool(descending), input, dim)


@export(method=True, axis=True)
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Ranked:
    indices = argsort(input, dim, descending)
    return Ranked(input.gather(dim, indices), indices)


@export(method=True, axis=True)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    size = input.size(dim) if input.ndim else 1
    if not 0 <= k <= size:
        raise OutOfRangeError(f"topk: k is {k}, but dim {dim} has only {size} elements.")
    count = operator.index(k) if input.ndim else 1
    indices = _along(TOPK, (count, bool(largest)), input, dim).contiguous()
    return Ranked(input.gather(dim, indices), indices)
