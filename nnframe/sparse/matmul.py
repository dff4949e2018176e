"""SpMM, SDDMM and SpGEMM. The first two are each other's VJPs."""

from __future__ import annotations

from typing import Any

from nnframe.autograd.function import Function
from nnframe.core.dispatch import apply
from nnframe.core.modes import thread
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.linalg.spmm import SPMM
from nnframe.ops.shape.join import cat
from nnframe.sparse.pattern import CSRMatrix, Pattern, coalesced

CHUNK = 1 << 20  # terms of a sampled product that are held at a time


class _SpMM(Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, values: Tensor, dense: Tensor, by_columns: bool) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(values, dense)
        return apply(SPMM, (pattern.starts, pattern.columns, values, dense), by_columns)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        (values, dense), (_, of_values, of_dense, _) = ctx.saved_tensors, ctx.needs_input_grad
        # A Linear's weight lies by columns, and its .grad then needs no copy.
        by_columns = dense._spec.order == (1, 0)
        return (
            None,
            _SDDMM.apply(ctx.pattern, g, dense) if of_values else None,
            spmm(CSRMatrix(ctx.pattern, values).t(), g, by_columns) if of_dense else None,
            None,
        )


class _SDDMM(Function):
    """Computes `a @ b.T` only at the entries of a pattern."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, a: Tensor, b: Tensor) -> Tensor:
        ctx.pattern, size = pattern, max(CHUNK // max(a.shape[1], 1), 1)
        ctx.save_for_backward(a, b)
        pieces = zip(pattern.rows.split(size), pattern.columns.split(size))
        return cat([(a[rows] * b[columns]).sum(1) for rows, columns in pieces])

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        (a, b), matrix = ctx.saved_tensors, CSRMatrix(ctx.pattern, g)
        return None, spmm(matrix, b), spmm(matrix.t(), a)


def spmm(matrix: CSRMatrix, dense: Tensor, by_columns: bool = False) -> Tensor:
    """Multiply a CSR matrix by a dense one. With `by_columns` the result is column-major."""
    if dense.requires_grad and thread.grad:
        matrix.pattern.transposed()  # now, as reading indices that are in a log is a graph break
    wide = dense.dtype.compute
    result: Tensor = _SpMM.apply(matrix.pattern, matrix.values.to(wide), dense.to(wide), by_columns)
    return result.to(dense.dtype)


def spgemm(a: CSRMatrix, b: CSRMatrix) -> CSRMatrix:
    """Multiply two CSR matrices by expanding and coalescing, with memory for every term."""
    firsts = b.pattern.starts[a.pattern.columns]
    counts = b.pattern.starts[a.pattern.columns + 1] - firsts
    left = counts.repeat_interleave()
    right = iota(len(left), left.device) + (firsts + counts - counts.cumsum(0))[left]
    keys = a.pattern.rows[left] * b.pattern.width + b.pattern.columns[right]
    return coalesced(keys, a.values[left] * b.values[right], a.pattern.height, b.pattern.width)
