"""The sparsity pattern of a CSR matrix, with sorted columns and no duplicates."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from nnframe.compiler.ir import Symbolic
from nnframe.core.modes import Recorder, using
from nnframe.core.runtime.segment import UNBORN
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.search import searchsorted, unique
from nnframe.ops.shape.join import cat


def is_pending(x: Tensor) -> bool:
    """Tell whether a compiled or traced function has yet to compute `x`, or `vmap` maps it."""
    pager = x._storage.pager
    is_mapped = pager is not None and not pager.has_values
    return isinstance(x._storage, Symbolic) or pager is UNBORN or is_mapped


def once_for(indices: Tensor) -> AbstractContextManager[Any]:
    """Keep work on indices that already have values out of a compiled function, as it is cached."""
    return nullcontext() if is_pending(indices) else using(without=Recorder)


class Pattern:
    """An immutable sparsity pattern. Tensors share it, and it caches its transpose."""

    def __init__(self, rows: Tensor, columns: Tensor, height: int, width: int) -> None:
        self.rows, self.columns, self.height, self.width = rows, columns, height, width
        self.starts = searchsorted(rows, iota(height + 1, rows.device))
        self._transposed: tuple[Pattern, Tensor] | None = None

    @property
    def keys(self) -> Tensor:
        """Each entry's index in the flattened matrix."""
        return self.rows * self.width + self.columns

    def transposed(self) -> tuple[Pattern, Tensor]:
        """Return the transposed pattern, and the permutation from these entries to its own."""
        if self._transposed is None:
            with once_for(self.starts):
                order = self.columns.argsort()
                other = Pattern(self.columns[order], self.rows[order], self.width, self.height)
            self._transposed = other, order
        return self._transposed


class CSRMatrix(NamedTuple):
    pattern: Pattern
    values: Tensor

    def t(self) -> CSRMatrix:
        pattern, order = self.pattern.transposed()
        return CSRMatrix(pattern, self.values[order])

    def dense(self) -> Tensor:
        pattern, values = self
        flat = values.new_zeros(pattern.height * pattern.width).index_copy_(0, pattern.keys, values)
        return flat.view(pattern.height, pattern.width)


def from_keys(keys: Tensor, height: int, width: int) -> Pattern:
    """Build a pattern from ascending indices into the flattened matrix."""
    if height * width >= 1 << 63:
        raise ShapeError(f"a sparse tensor has fewer than 2**63 places, not {height} * {width}.")
    return Pattern(keys // max(width, 1), keys % max(width, 1), height, width)


def ascends(keys: Tensor) -> Tensor:
    return (keys[1:] > keys[:-1]).all()


def looked_up(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Return the values of the wanted keys, and zeros for those not among the ascending `keys`."""
    slots = searchsorted(keys, wanted)
    found = cat([keys, keys.new_full((1,), -1)])[slots] == wanted
    padded = cat([values, values.new_zeros(1, *values.shape[1:])])
    return padded[where(found, slots, len(keys))]


def coalesced(keys: Tensor, values: Tensor, height: int, width: int) -> CSRMatrix:
    """Build a matrix from entries in any order. Duplicates add up."""
    if ascends(keys):
        return CSRMatrix(from_keys(keys, height, width), values)
    places, slots = unique(keys, return_inverse=True)
    return CSRMatrix(
        from_keys(places, height, width), values.new_zeros(len(places)).index_add(0, slots, values)
    )
