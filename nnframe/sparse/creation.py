"""Validated construction of sparse tensors from their parts, from dense tensors and from SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core import dtypes
from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.layout import Layout
from nnframe.core.modes import are_reads_costly
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, OutOfRangeError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.indexing.gather_scatter import as_index
from nnframe.ops.io.interop import as_tensor, tensor
from nnframe.ops.shape.views import ints
from nnframe.sparse.coo import FORMAT, SparseCOOTensor, from_csr
from nnframe.sparse.coordinates import Coordinates, ravel
from nnframe.sparse.pattern import CSRMatrix, ascends, coalesced, from_keys
from nnframe.sparse.tensor import SparseTensor

_CSR, _COO = "sparse_csr_tensor", "sparse_coo_tensor"


def _indices(op: str, given: Any, values: Tensor) -> Tensor:
    indices = as_tensor(given, device=values.device)
    return as_index(op, indices) if indices.numel() else indices.long()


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
    starts, columns = _indices(_CSR, crow_indices, values), _indices(_CSR, col_indices, values)
    if not starts.ndim == columns.ndim == values.ndim == 1 or len(columns) != len(values):
        shapes = ", ".join(str(tuple(x.shape)) for x in (starts, columns, values))
        raise ShapeError(
            f"{_CSR}: expected three vectors, the last two of one length, not {shapes}."
        )
    if not len(starts) or starts[0] != 0 or starts[-1] != len(values) or (starts.diff() < 0).any():
        raise ArgumentError(
            f"{_CSR}: crow_indices must rise from 0 to the number of values, {len(values)}."
        )
    least, most = (int(x) for x in columns.aminmax()) if len(columns) else (0, -1)
    shape = (len(starts) - 1, most + 1) if size is None else ints(_CSR, (size,))
    if len(shape) != 2 or shape[0] != len(starts) - 1:
        raise ShapeError(
            f"{_CSR}: crow_indices gives {len(starts) - 1} rows of a matrix, but size is {shape}."
        )
    if least < 0 or most >= shape[1]:
        raise ArgumentError(
            f"{_CSR}: column {least if least < 0 else most} is outside the width {shape[1]}."
        )
    rows = starts.diff().repeat_interleave(output_size=len(values))
    matrix = coalesced(rows * shape[1] + columns, values, *shape)
    result = SparseTensor(matrix)
    return (
        result.detach().requires_grad_() if requires_grad and not values.requires_grad else result
    )


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Entry i is `values[i]`, at `indices[:, i]`. Entries may come in any order, and add up.

    `is_coalesced` promises that they are sorted and distinct, which is checked like their range.
    """
    values = as_tensor(values, dtype, device)
    values = values if values.ndim else values.view(1)
    indices = _indices(_COO, indices, values)
    if indices.ndim != 2 or indices.shape[1] != len(values):
        raise ShapeError(
            f"{_COO}: values of shape {tuple(values.shape)} need indices of shape "
            f"(sparse dims, {len(values)}), not {tuple(indices.shape)}."
        )
    sizes = _sparse_sizes(indices, values, size)
    checked = [_in_range(index, dim, sizes[dim]) for dim, index in enumerate(indices)]
    keys = ravel(checked, sizes, indices.new_empty(len(values)))
    if is_coalesced:
        assert_all(ascends(keys), f"{_COO}: is_coalesced=True needs sorted and distinct indices.")
    places = Coordinates(keys, sizes, bool(is_coalesced) or len(values) < 2)
    result = SparseCOOTensor._at(places, values)
    return result.requires_grad_() if requires_grad else result


def _sparse_sizes(indices: Tensor, values: Tensor, size: Sequence[int] | None) -> Ints:
    count, inner = len(indices), tuple(values.shape[1:])
    if size is None:
        most = indices.amax(1).tolist() if len(values) else [-1] * count
        size = [*(max(index + 1, 0) for index in most), *inner]
    shape = ints(_COO, (size,))
    if len(shape) < count or shape[count:] != inner or min(shape, default=0) < 0:
        raise ShapeError(
            f"{_COO}: size must be {count} sizes for the sparse dims and then the values' "
            f"{inner}, but is {shape}."
        )
    if math.prod(shape[:count]) >= 1 << 63:
        raise ShapeError(f"{_COO}: a sparse tensor has fewer than 2**63 places, not {shape}.")
    return shape[:count]


def _in_range(index: Tensor, dim: int, size: int) -> Tensor:
    """Return a checked copy. A compiled function's check comes later, so the copy is clamped."""
    rule = f"{_COO}: the indices of dim {dim} must be at least 0 and less than its size, {size}"
    if are_reads_costly():
        assert_all((index >= 0) & (index < size), f"{rule}.", OutOfRangeError)
    elif len(index):
        least, most = (int(x) for x in index.aminmax())
        if least < 0 or most >= size:
            raise OutOfRangeError(f"{rule}, but one is {least if least < 0 else most}.")
    return index.clamp(0, max(size - 1, 0))


def restored_coo(
    version: int, indices: Tensor, values: Tensor, shape: Sequence[int], is_coalesced: bool
) -> Tensor:
    """Rebuild a pickled or saved COO tensor. Stored pickles name this function."""
    if version != FORMAT:
        raise ArgumentError(f"this COO tensor has the format {version}. Upgrade nnframe.")
    return sparse_coo_tensor(indices, values, shape, is_coalesced=is_coalesced)


def _legacy_constructor(dtype: DType) -> Callable[..., Tensor]:
    def construct(indices: Any, values: Any, size: Sequence[int] | None = None) -> Tensor:
        """Call `sparse_coo_tensor` with this dtype, as older graph code does."""
        return sparse_coo_tensor(indices, values, size, dtype=dtype)

    return construct


FloatTensor = _legacy_constructor(dtypes.float32)
DoubleTensor = _legacy_constructor(dtypes.float64)
LongTensor = _legacy_constructor(dtypes.int64)


def to_sparse(
    self: Tensor, sparse_dim: int | None = None, *, layout: Layout | None = None
) -> Tensor:
    """Keep what is not 0, by default in COO format. The dims after `sparse_dim` stay dense."""
    if layout not in (None, Layout.sparse_coo, Layout.sparse_csr):
        raise ArgumentError(f"to_sparse: the layout is sparse_coo or sparse_csr, not {layout}.")
    if self._is_wrapper:
        coo = from_csr(self) if isinstance(self, SparseTensor) else self
        if sparse_dim not in (None, coo.sparse_dim()):
            raise ArgumentError(
                f"to_sparse: this tensor has {coo.sparse_dim()} sparse dims, which cannot become "
                f"{sparse_dim}. Call .to_dense() first."
            )
    else:
        coo = _nonzero(self, self.ndim if sparse_dim is None else sparse_dim)
    return coo.to_sparse_csr() if layout is Layout.sparse_csr else coo


def _nonzero(x: Tensor, count: int) -> Tensor:
    if not min(x.ndim, 1) <= count <= x.ndim:
        raise ArgumentError(
            f"to_sparse: sparse_dim must be from 1 to {x.ndim} for {tuple(x.shape)}, not {count}."
        )
    sizes = tuple(x.shape[:count])
    slices = x.reshape(math.prod(sizes), *x.shape[count:])
    keys = (slices != 0).unsqueeze(-1).flatten(1).any(1).nonzero()[:, 0]
    return SparseCOOTensor._at(Coordinates(keys, sizes, is_coalesced=True), slices[keys])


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
