"""The COO tensor, which is also the gradient of an embedding with `sparse=True`.

Only coalescing reads the indices. All else has sizes that follow the number of entries, and so
compiles without a graph break.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnframe.core.dispatch import apply
from nnframe.core.dtypes import DType, promote_types
from nnframe.core.layout import Layout
from nnframe.core.modes import thread
from nnframe.core.node import Partial
from nnframe.core.op import Op
from nnframe.core.spec import Size, axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.indexing.gather_scatter import IndexOptions, ScatterReduce, put, take
from nnframe.ops.shape.join import cat, stack
from nnframe.sparse.base import KEEP_ZERO, SparseBase, check_shapes, dense_only
from nnframe.sparse.coordinates import Coordinates
from nnframe.sparse.pattern import CSRMatrix, looked_up
from nnframe.sparse.tensor import SparseTensor

FORMAT = 1  # of a pickle, and of an entry in a file of `nf.save`
EMBEDDING_INDEX = IndexOptions("embedding")
_ADD = EMBEDDING_INDEX._replace(reduce=ScatterReduce.ADD)


def segment_sum(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Add each of the values to its slot, among `count` that start at zero."""
    return put(values.new_zeros(count, *values.shape[1:]), 0, slots, values, _ADD)


class SparseCOOTensor(SparseBase):
    """A tensor that holds `values[i]` at the flat index `keys[i]` of its sparse dims.

    Values at one place add up. In a hybrid tensor each value is itself a dense tensor.
    """

    is_sparse, layout = True, Layout.sparse_coo
    _storage: Any = property(lambda self: self._entries._storage)

    def __init__(self, keys: Tensor, values: Tensor, *sizes: int) -> None:
        self._hold(Coordinates(keys, sizes), values)

    @classmethod
    def _at(cls, places: Coordinates, values: Tensor) -> SparseCOOTensor:
        return cls.__new__(cls)._hold(places, values)  # type: ignore[no-any-return]

    def _hold(self, places: Coordinates, values: Tensor) -> SparseCOOTensor:
        self._places, self._entries = places, values
        self._shape = Size((*places.sizes, *values.shape[1:]))
        return self

    def _with(self, values: Tensor) -> SparseCOOTensor:
        return SparseCOOTensor._at(self._places, values)

    # Parts
    def indices(self) -> Tensor:
        """Return a copy of the indices, as the kernels rely on the checked ones."""
        indices = self._places.indices
        return stack(indices) if indices else self._places.keys.new_empty(0, self._nnz())

    _indices = indices

    def values(self) -> Tensor:
        return self._entries

    def is_coalesced(self) -> bool:
        return self._places.is_coalesced

    def coalesce(self) -> SparseCOOTensor:
        """List each place once, in order. The first call for these indices reads them."""
        if self.is_coalesced():
            return self
        places, slots = self._places.merged
        if slots is None:
            return SparseCOOTensor._at(places, self._entries.clone())
        sums = segment_sum(self._entries.to(self.dtype.compute), slots, len(places.keys))
        return SparseCOOTensor._at(places, sums.to(self.dtype))

    def _merged(self) -> tuple[Tensor, Tensor]:
        """Coalesce at a fixed size. Return the sums, and for each entry the slot of its row's sum.

        One entry of each row holds the sum, and the others hold zeros.

        The entries write their numbers into a table, and for each row one of them stays.
        """
        keys = self._places.keys
        owners = keys.new_empty(math.prod(self._places.sizes))
        put(owners, 0, keys, iota(len(keys), self.device), EMBEDDING_INDEX)
        slots = take(owners, 0, keys, EMBEDDING_INDEX)
        return segment_sum(self._entries.to(self.dtype.compute), slots, len(keys)), slots

    # Gradients
    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """A leaf is coalesced, so that each place has one gradient."""
        if self.is_leaf and requires_grad != self.requires_grad:
            merged = self.coalesce()
            self._hold(merged._places, merged._entries.detach())
        self._entries.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> Tensor | None:
        grad = self._entries.grad if self.is_coalesced() else None
        return None if grad is None else _Alias._at(self._places, grad)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._entries.grad = None if grad is None else _values_at(grad, self)

    def detach_(self) -> Tensor:
        return self._hold(self._places, self._entries.detach())

    def _for_the_tape(self) -> Partial:
        return Partial(self._add_to, self)

    # Copies and conversions
    @property
    def data(self) -> Tensor:
        return _Alias._at(self._places, self._entries.detach())

    @data.setter
    def data(self, other: Any) -> None:
        if self.requires_grad:
            self._entries.data = other._entries
        self._hold(other._places, self._entries if self.requires_grad else other._entries)

    def _moved(self, keys: Tensor, values: Tensor) -> SparseCOOTensor:
        old = self._places
        places = old if keys is old.keys else Coordinates(keys, old.sizes, old.is_coalesced)
        return SparseCOOTensor._at(places, values)

    def clone(self, *, memory_format: object = None) -> Tensor:
        return self._moved(self._places.keys.clone(), self._entries.clone())

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        values = self._entries.to(*args, **kwargs)
        if values is self._entries:
            return self
        return self._moved(self._places.keys.to(values.device), values)

    def to_dense(self) -> Tensor:
        places = self._places
        return segment_sum(self._entries, places.keys, math.prod(places.sizes)).view(self._shape)

    def _add_to(self, dense: Tensor) -> Tensor:
        values = self._entries.to(dense.dtype)
        if (self.sparse_dim(), self.ndim) == (1, 2):
            return put(dense, 0, self._places.keys, values, _ADD)
        if not self.sparse_dim():
            return dense.add_(values.sum(0))
        return dense.index_put_(tuple(self._places.indices), values, accumulate=True)

    def to_sparse_csr(self) -> SparseTensor:
        if self.ndim < 2 or self.dense_dim():
            raise ShapeError(
                f"to_sparse_csr: expected at least 2 sparse dims and no dense one, but "
                f"{tuple(self._shape)} has {self.sparse_dim()} and {self.dense_dim()}."
            )
        merged = self.coalesce()
        return SparseTensor(CSRMatrix(merged._places.pattern, merged._entries), self._shape)

    def _stored(self) -> tuple[Any, ...]:
        """Return the arguments of `creation.restored_coo`."""
        return FORMAT, self.indices(), self._entries, tuple(self._shape), self.is_coalesced()

    def __reduce__(self) -> Any:
        from nnframe.sparse.creation import restored_coo  # which builds on this module

        return restored_coo, self._stored()

    def __repr__(self) -> str:
        parts = [f"indices={self.indices()}", f"values={self._entries}"]
        lines = [part.replace("\n", "\n" + " " * part.index("tensor")) for part in parts]
        lines.append(f"size={tuple(self._shape)}, nnz={self._nnz()}, layout={self.layout}")
        return "tensor(" + ",\n".join(lines).replace("\n", "\n       ") + ")"

    # Shapes and reductions
    def transpose(self, dim0: int, dim1: int) -> Tensor:
        low, high = sorted(axis_of("transpose", dim, self.ndim) for dim in (dim0, dim1))
        dims = list(range(count := self.sparse_dim()))
        if low == high:
            return self
        if low >= count:
            return self._with(self._entries.transpose(low - count + 1, high - count + 1))
        if high >= count:
            dense_only(f"a transpose of the sparse dim {low} and the dense dim {high}")
        dims[low], dims[high] = high, low
        return SparseCOOTensor._at(self._places.projected(tuple(dims)), self._entries)

    def sum(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        """Sum along dims. The result is sparse and coalesced while a sparse dim is left."""
        given = [dim] if isinstance(dim, int) else dim or range(self.ndim)
        dims, count = {axis_of("sum", each, self.ndim) for each in given}, self.sparse_dim()
        if len(dims) < len(given):
            raise ShapeError(f"sum: a dim may be named once, but got {tuple(given)}.")
        kept = tuple(each for each in range(count) if each not in dims)
        inner = [each - count + 1 for each in dims if each >= count]
        shape = [1 if i in dims else n for i, n in enumerate(self._shape)]
        if not kept:
            total = self._entries.sum([0, *inner], dtype=dtype)
            return total.view(shape) if keepdim else total
        values = self._entries.unsqueeze(-1).sum([*inner, -1], dtype=dtype)
        sums = SparseCOOTensor._at(self._places.projected(kept), values).coalesce()
        if not keepdim:
            return sums
        places = Coordinates(sums._places.keys, tuple(shape[:count]), is_coalesced=True)
        return SparseCOOTensor._at(places, sums._entries.reshape(sums._nnz(), *shape[count:]))

    def norm(self, p: float | str = 2) -> Tensor:  # type: ignore[override]
        sums = self._merged()[0] if self.sparse_dim() == 1 else self.coalesce()._entries
        return sums.norm(p).to(self.dtype)

    # Arithmetic
    def _write(self, op: str, result: Any) -> Tensor:
        """Finish an op in place: write the values if the indices stay, or else take both."""
        if not result.is_sparse:
            dense_only(f"{op} with a dense term")
        is_trained = self.requires_grad and self.is_leaf
        if is_trained and thread.grad:
            raise AutogradError(f"{op}: a leaf that requires grad changes only under no_grad().")
        if result._places is self._places and not result.requires_grad:
            self._entries.copy_(result._entries)
            return self
        if is_trained or isinstance(self, _Alias):
            dense_only(f"{op}, where it changes the indices of a leaf, a .data or a .grad,")
        return self._hold(result._places, result._entries.to(self.dtype))

    def zero_(self) -> Tensor:
        places, values = self._places, self._entries
        if self.requires_grad or isinstance(self, _Alias):
            values.zero_()
            return self
        nowhere = Coordinates(places.keys.new_empty(0), places.sizes)
        return self._hold(nowhere, values.new_empty(0, *values.shape[1:]))

    def add_(self, other: Any, *, alpha: Any = 1) -> Tensor:
        return self._write("add_", self.add(other, alpha=alpha))

    def sub_(self, other: Any, *, alpha: Any = 1) -> Tensor:
        return self._write("sub_", self.sub(other, alpha=alpha))

    def mul_(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._write("mul_", self * other)

    def div_(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._write("div_", self / other)

    __iadd__, __isub__, __imul__, __itruediv__ = add_, sub_, mul_, div_

    def _dispatch(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        """Apply an elementwise op. The result is sparse, except for a sum with a dense tensor."""
        if op.name in ("add", "sub"):
            return _sum(op, inputs[0], -inputs[1] if op.name == "sub" else inputs[1], into)
        if into is not None or op.name not in (*KEEP_ZERO, "mul", "div"):
            dense_only(op.name + "_" * (into is not None))
        if op.name == "div" and inputs[1]._is_wrapper:
            dense_only("the divisor")
        check_shapes(op, inputs, self)
        is_linear = op.name in ("neg", "mul", "div") and sum(x._is_wrapper for x in inputs) == 1
        own = self if is_linear else self.coalesce()
        return own._with(apply(op, [_values_at(own if x is self else x, own) for x in inputs]))


class _Alias(SparseCOOTensor):
    """A `.data` or a leaf's `.grad`. Writes have to reach its owner, so its indices stay."""


def from_csr(x: SparseTensor) -> SparseCOOTensor:
    places = Coordinates(x._matrix.pattern.keys, tuple(x.shape), is_coalesced=True)
    return SparseCOOTensor._at(places, x.values())


def _like(x: Any, other: SparseCOOTensor) -> SparseCOOTensor:
    """Return a sparse operand in COO format, if it has the other's sparse dims."""
    coo: SparseCOOTensor = from_csr(x) if x.is_sparse_csr else x
    if coo._places.sizes != other._places.sizes:
        raise ShapeError(
            "sparse operands need the same sparse dims, but these have "
            f"{other._places.sizes} and {coo._places.sizes}."
        )
    return coo


def _values_at(x: Tensor, other: SparseCOOTensor) -> Tensor:
    """Return the elements of `x`, which may broadcast, at the places of another's entries."""
    places = other._places
    if x._is_wrapper:
        if (coo := _like(x, other))._places is places:
            return coo._entries
        coo = coo.coalesce()
        return looked_up(coo._places.keys, coo._entries, places.keys)
    if x.ndim <= other.dense_dim():
        return x
    indices = places.indices[other.ndim - x.ndim :]
    return x[tuple(index * (size > 1) for index, size in zip(indices, x.shape))]


def _sum(op: Op, a: Any, b: Any, into: Tensor | None) -> Tensor:
    if a.shape != b.shape:
        if not (a.ndim and b.ndim):
            dense_only("adding a number")
        raise ShapeError(
            f"{op}: a sparse tensor does not broadcast, but got {tuple(a.shape)} and "
            f"{tuple(b.shape)}."
        )
    if not (a._is_wrapper and b._is_wrapper):
        dense, sparse = (b, a) if a._is_wrapper else (a, b)
        if into is None:
            dense = dense.to(promote_types(a.dtype, b.dtype), copy=True)
        result: Tensor = sparse._add_to(dense)
        return result
    b = _like(b, a)
    if a._places is b._places:
        return SparseCOOTensor._at(a._places, a._entries + b._entries)
    keys, values = cat([a._places.keys, b._places.keys]), cat([a._entries, b._entries])
    total = SparseCOOTensor(keys, values, *a._places.sizes)
    return total.coalesce() if a.is_coalesced() and b.is_coalesced() else total


def parts_of(grad: Tensor) -> list[Tensor]:
    """Return the rows and the values of an embedding's gradient, for a fused update."""
    if not isinstance(grad, SparseCOOTensor) or grad.sparse_dim() != 1:
        dense_only("an optimizer, unless just the gradient's first dim is sparse,")
    return [grad._places.keys, grad._entries]
