"""The sparse gradient of a table: the rows that were looked up, and what reached each lookup.

Its sizes follow the number of lookups and not their values, so it can be compiled.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from nnframe.core.dispatch import apply
from nnframe.core.layout import Layout
from nnframe.core.node import Partial
from nnframe.core.op import Op
from nnframe.core.spec import Size, Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.indexing.gather_scatter import IndexOptions, ScatterReduce, put, take
from nnframe.ops.indexing.search import unique
from nnframe.ops.shape.join import cat
from nnframe.sparse.base import SparseBase, dense_only

EMBEDDING_INDEX = IndexOptions("embedding")
_ADD = EMBEDDING_INDEX._replace(reduce=ScatterReduce.ADD)


class SparseCOOTensor(SparseBase):
    """A matrix whose row `index[i]` is `values[i]`. Values for the same row add up."""

    is_sparse, layout = True, Layout.sparse_coo
    _storage: Any = property(lambda self: self._rows._storage)

    def __init__(self, index: Tensor, values: Tensor, height: int) -> None:
        self._index, self._rows, self._shape = index, values, Size((height, values.shape[1]))

    def _with(self, values: Tensor) -> SparseCOOTensor:
        return SparseCOOTensor(self._index, values, len(self))

    def indices(self) -> Tensor:
        return self._index.unsqueeze(0)

    def values(self) -> Tensor:
        return self._rows

    _indices, _values = indices, values

    @property
    def data(self) -> Tensor:
        return self._with(self._rows.detach())

    @data.setter
    def data(self, other: Any) -> None:
        vars(self).update(vars(other))

    def clone(self, *, memory_format: object = None) -> Tensor:
        return SparseCOOTensor(self._index.clone(), self._rows.clone(), len(self))

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        values = self._rows.to(*args, **kwargs)
        return SparseCOOTensor(self._index.to(values.device), values, len(self))

    def to_dense(self) -> Tensor:
        return self._add_to(self._rows.new_zeros(self._shape))

    def _for_the_tape(self) -> Partial:
        return Partial(self._add_to, self)

    def _add_to(self, dense: Tensor) -> Tensor:
        return put(dense, 0, self._index, self._rows.to(dense.dtype), _ADD)

    def is_coalesced(self) -> bool:
        return bool((self._index[1:] > self._index[:-1]).all())

    def coalesce(self) -> SparseCOOTensor:
        """List each row once, in order. This reads the indices, so it cannot be compiled."""
        index, slots = unique(self._index, return_inverse=True)
        return SparseCOOTensor(
            index, SparseCOOTensor(slots, self._rows, len(index)).to_dense(), len(self)
        )

    def _merged(self) -> tuple[Tensor, Tensor]:
        """Coalesce at a fixed size. Return the sums, and for each entry the slot of its row's sum.

        One entry of each row holds the sum, and the others hold zeros.

        The entries write their numbers into a table, and for each row one of them stays.
        """
        count, owners = len(self._index), self._index.new_empty(len(self))
        put(owners, 0, self._index, iota(count, self.device), EMBEDDING_INDEX)
        slots = take(owners, 0, self._index, EMBEDDING_INDEX)
        return SparseCOOTensor(slots, self._rows.to(self.dtype.compute), count).to_dense(), slots

    def norm(self, p: float | str = 2) -> Tensor:  # type: ignore[override]
        return self._merged()[0].norm(p).to(self.dtype)

    def sum(self) -> Tensor:  # type: ignore[override]
        return self._rows.sum()

    def detach_(self) -> Tensor:
        self._rows = self._rows.detach()
        return self

    def zero_(self) -> Tensor:
        self._index, self._rows = self._index.new_empty(0), self._rows.new_empty(0, self.shape[1])
        return self

    def mul_(self, other: Any) -> Tensor:  # type: ignore[override]
        self._rows.copy_((self * other).values())
        return self

    def div_(self, other: Any) -> Tensor:  # type: ignore[override]
        self._rows.copy_((self / other).values())
        return self

    __imul__, __itruediv__ = mul_, div_

    def _dispatch(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        """Add, subtract, or scale by a number. The result is dense only if a term is."""
        in_place = into is not None
        scales = op.name in ("neg", "mul") or (op.name == "div" and inputs[0] is self)
        if scales and not in_place and sum(x.ndim for x in inputs) == self.ndim:
            return self._with(apply(op, [self._rows if x is self else x for x in inputs]))
        if op.name not in ("add", "sub"):
            dense_only(op.name + "_" * in_place)
        a, b = inputs[0], -inputs[1] if op.name == "sub" else inputs[1]
        if a.shape != b.shape:
            raise ShapeError(
                f"{op}: a sparse tensor does not broadcast, but got {tuple(a.shape)} and "
                f"{tuple(b.shape)}."
            )
        if a.is_sparse and b.is_sparse:
            return SparseCOOTensor(cat([a._index, b._index]), cat([a._rows, b._rows]), len(self))
        dense, sparse = (b, a) if a.is_sparse else (a, b)
        result: Tensor = sparse._add_to(dense if in_place else dense.clone())
        return result


# A compiled program passes dense tensors only. These take any gradient apart, and put it together.

Form = Spec | tuple[int, Spec, Spec] | None


def form_of(grad: Tensor | None) -> Form:
    if isinstance(grad, SparseCOOTensor):
        return len(grad), grad._index._spec, grad._rows._spec
    return None if grad is None else grad._spec


def parts_of(grad: Tensor | None) -> list[Tensor]:
    return (
        [grad._index, grad._rows]
        if isinstance(grad, SparseCOOTensor)
        else []
        if grad is None
        else [grad]
    )


def from_parts(form: Form, parts: Iterator[Tensor]) -> Tensor | None:
    if isinstance(form, tuple):
        return SparseCOOTensor(next(parts), next(parts), form[0])
    return None if form is None else next(parts)
