"""The functions that are made for sparse tensors: `spmm`, sums and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.dtypes import DType
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError
from nnframe.ops.creation import iota
from nnframe.ops.linalg.matmul import mm
from nnframe.sparse.coo import SparseCOOTensor, from_csr, segment_sum
from nnframe.sparse.tensor import SparseTensor

MAX_SLOTS = 1 << 20  # softmax has a slot for each row, unless most of more than these are empty


def _as_coo(op: str, input: Tensor) -> SparseCOOTensor:
    if isinstance(input, SparseTensor):
        return from_csr(input)
    if isinstance(input, SparseCOOTensor):
        return input
    if not isinstance(input, Tensor):
        raise not_a_tensor(op, input)
    raise DTypeError(
        f"{op}: expected a sparse tensor, but got a dense {input._spec}. Call .to_sparse() on it."
    )


def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply a sparse matrix by a dense one. This is the older name of `sparse.mm`."""
    return mm(input, mat2)


def sum(
    input: Tensor, dim: int | Sequence[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """Sum along dims. The result is a COO tensor while a sparse dim is left, and else dense."""
    return _as_coo("sparse.sum", input).sum(dim, dtype=dtype)


def softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Normalise the stored entries along a dim. The others count as minus infinity."""
    return _normalized("sparse.softmax", input, dim, dtype, log=False)


def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of `softmax` at the stored entries."""
    return _normalized("sparse.log_softmax", input, dim, dtype, log=True)


def _normalized(op: str, input: Tensor, dim: int, dtype: DType | None, log: bool) -> Tensor:
    x = _as_coo(op, input)
    dim, dtype = axis_of(op, dim, x.ndim), dtype or x.dtype
    if not dtype.is_floating_point:
        raise DTypeError(f"{op}: expected floating-point values, not {dtype.name}. Call .float().")
    x = x._with(x.values().to(dtype).to(dtype.compute)).coalesce()
    values = x.values()
    if dim < x.sparse_dim():
        values = _segment_softmax(values, *_rows(x, dim), log)
    else:
        values = (values.log_softmax if log else values.softmax)(dim - x.sparse_dim() + 1)
    return (input if isinstance(input, SparseTensor) else x)._with(values.to(dtype))


def _rows(x: SparseCOOTensor, dim: int) -> tuple[Tensor, int]:
    """Number the lines that run along a sparse dim. Return each entry's, and how many there are."""
    rows = x._places.projected(tuple(each for each in range(x.sparse_dim()) if each != dim))
    if (count := math.prod(rows.sizes)) <= max(x._nnz(), MAX_SLOTS):
        return rows.keys, count
    distinct, slots = rows.merged
    return iota(x._nnz(), x.device) if slots is None else slots, len(distinct.keys)


def _segment_softmax(values: Tensor, slots: Tensor, count: int, log: bool) -> Tensor:
    spread = slots.view(len(slots), *[1] * (values.ndim - 1)).expand(values.shape)
    lowest = values.new_full((count, *values.shape[1:]), -math.inf)
    shifted = values - lowest.scatter_reduce(0, spread, values.detach(), "amax")[slots]
    weights = shifted.exp()
    totals = segment_sum(weights, slots, count)[slots]
    return shifted - totals.log() if log else weights / totals
