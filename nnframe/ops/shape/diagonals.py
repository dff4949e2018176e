"""Diagonals and triangles of matrices."""

from __future__ import annotations

import numpy as np

from nnframe.core.autocast import widens_on_cpu
from nnframe.core.device import DeviceLike, resolve
from nnframe.core.dtypes import DType, int32, int64
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.node import Partial
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import ALIGNMENT, Ints, Spec, axis_of
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import check_counts, expect_dims
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.define import apply_elementwise
from nnframe.ops.io.interop import as_tensor
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.rearrange import atleast_2d
from nnframe.ops.shape.views import ints, view_op


def _start(attrs: Ints, x: Spec) -> int:
    offset, down, across = attrs
    inside = -x.shape[down] < offset < x.shape[across]
    return inside * (offset * x.strides[across] if offset > 0 else -offset * x.strides[down])


def _diagonal(attrs: Ints, x: Spec) -> Spec:
    offset, down, across = attrs
    length = max(min(x.shape[down] + min(offset, 0), x.shape[across] - max(offset, 0)), 0)
    others = [axis for axis in range(x.ndim) if axis not in (down, across)]
    strides, logical = (
        (*(s[i] for i in others), s[down] + s[across]) for s in (x.strides, x.logical_strides)
    )
    aligned = x.aligned and not _start(attrs, x) * x.dtype.itemsize % ALIGNMENT
    shape = (*(x.shape[i] for i in others), length)
    return x.but(shape=shape, strides=strides, logical_strides=logical, aligned=aligned)


def _diagonal_vjp(g: Tensor, call: Call) -> Partial:
    return Partial(lambda whole: diagonal(whole, *call.attrs).add_(g))


DIAGONAL = view_op("diagonal", _diagonal, _diagonal_vjp, _start)


@export(method=True)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    down, across = (axis_of("diagonal", dim, input.ndim) for dim in (dim1, dim2))
    if down == across:
        raise ArgumentError(f"diagonal: dim1 and dim2 must differ, but both name dim {down}.")
    return as_view(DIAGONAL, input, ints("diagonal", (offset, down, across)))


@export(method=True)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    shape, size = list(input.shape[:-1]), input.size(-1) + abs(offset)
    for axis in sorted(axis_of("diag_embed", dim, input.ndim + 1) for dim in (dim1, dim2)):
        shape.insert(axis, size)
    result = input.new_zeros(shape)
    diagonal(result, offset, dim1, dim2).copy_(input)
    return result


@export(method=True)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, not {tuple(input.shape)}.")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@export(method=True)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return diag_embed(input.flatten(), offset)


@export(only="Tensor")
def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """With `wrap`, a tall matrix's diagonal starts again one row below its end."""
    expect_dims("fill_diagonal_", 2, input=self)
    for start in range(0, len(self) if wrap else 1, self.shape[1] + 1):
        diagonal(self, -start).fill_(fill_value)
    return self


@export(method=True)
@widens_on_cpu
def trace(input: Tensor) -> Tensor:
    expect_dims("trace", 2, input=input)
    return diagonal(input).sum()


def _lower_where_le(call: Call) -> FusionGroup:
    dtype = call.outputs[0].dtype.compute
    loads = [ScalarOp("load", dtype, (i,)) for i in range(4)]
    choice = ScalarOp("le", dtype, (0, 1)), ScalarOp("where", dtype, (4, 2, 3))
    return FusionGroup(4, (*loads, *choice), (5,))


def _kept_where_le(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return apply_elementwise(WHERE_LE, a, b, x, 0)


# `where(a <= b, x, fill)` in one pass, which stores no mask. It compares in x's compute type,
# and `a` and `b` broadcast to x's shape.
WHERE_LE = Op(
    "where_le",
    lambda attrs, a, b, x, fill: x.new(x.shape),
    lower=_lower_where_le,
    operands="a b x fill -> out",
    gradients=(None, None, lambda g, a, b: _kept_where_le(a, b, g), None),
)


def _triangle(op: str, x: Tensor, diagonal: int) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"{op}: expected at least 2 dims, but the input is {tuple(x.shape)}.")
    height, width = x.shape[-2:]
    reach = height + width + abs(diagonal)
    is_fused = x.is_floating_point() and reach < 1 << 24  # up to which float32 counts exactly
    dtype = x.dtype.compute if is_fused else int32 if reach < 1 << 31 else int64
    columns = iota(width, x.device).to(dtype)
    rows = (iota(height, x.device)[:, None] + diagonal).to(dtype)
    a, b = (columns, rows) if op == "tril" else (rows, columns)
    return _kept_where_le(a, b, x) if is_fused else x.masked_fill(a > b, False)


@export(method=True, inplace=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return _triangle("tril", input, diagonal)


@export(method=True, inplace=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return _triangle("triu", input, diagonal)


@export
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = int64, device: DeviceLike | None = None
) -> Tensor:
    check_counts("tril_indices", least=0, row=row, col=col)
    return as_tensor(np.stack(np.tril_indices(row, offset, col)), dtype, resolve(device))


@export
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = int64, device: DeviceLike | None = None
) -> Tensor:
    check_counts("triu_indices", least=0, row=row, col=col)
    return as_tensor(np.stack(np.triu_indices(row, offset, col)), dtype, resolve(device))


@export
def block_diag(*tensors: Tensor) -> Tensor:
    blocks = atleast_2d(tensors)
    for block in blocks:
        expect_dims("block_diag", 2, block=block)
    widths = [block.shape[1] for block in blocks]
    return cat([pad(x, (sum(widths[:i]), sum(widths[i + 1 :]))) for i, x in enumerate(blocks)])
