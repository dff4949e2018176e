"""Validated construction of CSR tensors from their parts, from dense tensors and from SciPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.indexing.gather_scatter import as_index
from nnframe.ops.io.interop import as_tensor, tensor
from nnframe.ops.shape.views import ints
from nnframe.sparse.pattern import CSRMatrix, coalesced, from_keys
from nnframe.sparse.tensor import SparseTensor

_OP = "sparse_csr_tensor"


def _indices(given: Any, values: Tensor) -> Tensor:
    indices = as_tensor(given, device=values.device)
    return as_index(_OP, indices) if indices.numel() else indices.long()


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """Row i has the entries from `crow_indices[i]` to `crow_indices[i + 1]`.

    A row's columns may come in any order, and entries at one place add up.
    """
    values = as_tensor(values, dtype, device)
    starts, columns = _indices(crow_indices, values), _indices(col_indices, values)
    if not starts.ndim == columns.ndim == values.ndim == 1 or len(columns) != len(values):
        shapes = ", ".join(str(tuple(x.shape)) for x in (starts, columns, values))
        raise ShapeError(
            f"{_OP}: expected three vectors, the last two of one length, not {shapes}."
        )
    if not len(starts) or starts[0] != 0 or starts[-1] != len(values) or (starts.diff() < 0).any():
        raise ArgumentError(
            f"{_OP}: crow_indices must rise from 0 to the number of values, {len(values)}."
        )
    least, most = (int(x) for x in columns.aminmax()) if len(columns) else (0, -1)
    shape = (len(starts) - 1, most + 1) if size is None else ints(_OP, (size,))
    if len(shape) != 2 or shape[0] != len(starts) - 1:
        raise ShapeError(
            f"{_OP}: crow_indices gives {len(starts) - 1} rows of a matrix, but size is {shape}."
        )
    if least < 0 or most >= shape[1]:
        raise ArgumentError(
            f"{_OP}: column {least if least < 0 else most} is outside the width {shape[1]}."
        )
    rows = starts.diff().repeat_interleave(output_size=len(values))
    matrix = coalesced(rows * shape[1] + columns, values, *shape)
    result = SparseTensor(matrix)
    return (
        result.detach().requires_grad_() if requires_grad and not values.requires_grad else result
    )


def to_sparse_csr(self: Tensor) -> Tensor:
    """Keep the elements that are not 0. All dims after the first form one CSR row."""
    if self.ndim < 2:
        raise ShapeError(f"to_sparse_csr: expected at least 2 dims, not {tuple(self.shape)}.")
    keys = self.flatten().nonzero()[:, 0]
    pattern = from_keys(keys, len(self), math.prod(self.shape[1:]))
    return SparseTensor(CSRMatrix(pattern, self.flatten()[keys]), self.shape)


def from_scipy(matrix: Any, **options: Any) -> Tensor:
    if matrix.ndim != 2:
        raise ShapeError(
            f"tensor: a sparse array must have 2 dims, but its shape is {matrix.shape}."
        )
    rows = matrix.tocsr()
    return sparse_csr_tensor(rows.indptr, rows.indices, tensor(rows.data), rows.shape, **options)
