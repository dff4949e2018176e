"""The CSR tensor. It has no storage, so an op that needs one raises."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnframe.core.dispatch import apply
from nnframe.core.layout import Layout
from nnframe.core.op import Op
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.creation import empty
from nnframe.ops.shape.join import cat
from nnframe.sparse.base import KEEP_ZERO, SparseBase, check_shapes, dense_only
from nnframe.sparse.pattern import CSRMatrix, Pattern, coalesced, looked_up

FORMAT = 1  # of a pickle


class SparseTensor(SparseBase):
    """A CSR matrix. With more than two dims, all dims after the first form one CSR row."""

    is_sparse_csr, layout = True, Layout.sparse_csr

    def __init__(self, matrix: CSRMatrix, shape: Sequence[int] | None = None) -> None:
        self._matrix = matrix
        self._shape = Size(shape or (matrix.pattern.height, matrix.pattern.width))

    def _with(self, values: Tensor) -> SparseTensor:
        return SparseTensor(self._matrix._replace(values=values), self._shape)

    @property
    def grad(self) -> Tensor | None:
        grad = self._matrix.values.grad
        return None if grad is None else self._with(grad)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._matrix.values.grad = None if grad is None else grad.values()

    @property
    def data(self) -> Tensor:
        return self._with(self.values().detach())

    @data.setter
    def data(self, other: Any) -> None:
        self._matrix, self._shape = other._matrix, other.shape

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self._matrix.values.requires_grad_(requires_grad)
        return self

    def values(self) -> Tensor:
        return self._matrix.values

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Tensor:  # type: ignore[override]
        """Sum all elements, or along a dim. The result is dense."""
        if dim is None:
            return self.values().sum()
        ones = self.values().new_ones(self.size(dim), 1)
        sums = (self if dim % 2 else self.t()) @ ones
        return (sums if dim % 2 else sums.t()) if keepdim else sums[:, 0]

    def crow_indices(self) -> Tensor:
        """Return a copy of the row offsets, as the kernels rely on the checked ones."""
        return self._matrix.pattern.starts.clone()

    def col_indices(self) -> Tensor:
        return self._matrix.pattern.columns.clone()

    def to_dense(self) -> Tensor:
        return self._matrix.dense().view(self._shape)

    def to_sparse_csr(self) -> Tensor:
        return self

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        pattern, values = self._matrix.pattern, self._matrix.values.to(*args, **kwargs)
        if values.device is not self.device:
            rows, columns = (x.to(values.device) for x in (pattern.rows, pattern.columns))
            pattern = Pattern(rows, columns, pattern.height, pattern.width)
        return SparseTensor(CSRMatrix(pattern, values), self._shape)

    def view(self, *sizes: Any, **named: Any) -> Tensor:
        shape = empty(()).expand(self._shape).reshape(*sizes, *named.values()).shape
        if len(shape) < 2 or shape[0] != len(self):
            dense_only(
                f"a reshape from {tuple(self._shape)} to {tuple(shape)}, which changes the rows,"
            )
        return SparseTensor(self._matrix, shape)

    reshape = view

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        if self.ndim > 2 or not {dim0, dim1} <= {0, 1, -1, -2}:
            dense_only(f"a transpose of the dims {dim0} and {dim1} of {tuple(self._shape)}")
        return SparseTensor(self._matrix.t()) if (dim0 - dim1) % 2 else self

    def __reduce__(self) -> Any:
        return _restored, (FORMAT, self._matrix.pattern.keys, self.values(), tuple(self._shape))

    def _dispatch(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        """Apply an elementwise op. The result is sparse, except for a sum with a dense tensor."""
        in_place = into is not None
        if in_place or op.name not in (*KEEP_ZERO, "add", "sub", "mul", "div"):
            dense_only(op.name + "_" * in_place)
        check_shapes(op, inputs, self)
        inputs = [x.to_sparse_csr() if x.is_sparse else x for x in inputs]
        if op.name in ("add", "sub"):
            return _sum(inputs[0], -inputs[1] if op.name == "sub" else inputs[1])
        if op.name == "div" and inputs[1].is_sparse_csr:
            dense_only("the divisor")
        return self._with(apply(op, [_at(x, self) for x in inputs]))


def _restored(version: int, keys: Tensor, values: Tensor, shape: Sequence[int]) -> SparseTensor:
    """Rebuild a pickled CSR tensor. Stored pickles name this function."""
    if version != FORMAT:
        raise ArgumentError(f"this sparse tensor has the format {version}. Upgrade nnframe.")
    return SparseTensor(coalesced(keys, values, shape[0], math.prod(shape[1:])), shape)


def _at(x: Tensor, other: SparseTensor) -> Tensor:
    """Return the elements of `x` at the positions of another tensor's entries."""
    pattern = other._matrix.pattern
    if not isinstance(x, SparseTensor):
        if not x.ndim:
            return x
        rest, index = pattern.columns, list[Tensor]()
        for size in other.shape[:0:-1]:
            rest, index = rest // size, [rest % size, *index]
        places = zip(x.shape, [pattern.rows, *index][-x.ndim :])
        return x[tuple(place * (size > 1) for size, place in places)]
    if x._matrix.pattern is pattern:
        return x.values()
    return looked_up(x._matrix.pattern.keys, x.values(), pattern.keys)


def _sum(a: Tensor, b: Tensor) -> Tensor:
    if not (isinstance(a, SparseTensor) and isinstance(b, SparseTensor)):
        sparse, dense = (a, b) if a.is_sparse_csr else (b, a)
        if dense.shape != sparse.shape:
            dense_only("adding a number, or a tensor that has to broadcast,")
        return dense.add(sparse.to_dense())
    first, second = a._matrix.pattern, b._matrix.pattern
    if first is second:
        return a._with(a.values() + b.values())
    keys, values = cat([first.keys, second.keys]), cat([a.values(), b.values()])
    return SparseTensor(coalesced(keys, values, first.height, first.width), a.shape)
