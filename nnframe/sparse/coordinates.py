"""Where the entries of a COO tensor lie, in any order and perhaps several at one place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.ops.indexing.search import unique
from nnframe.sparse.pattern import Pattern, ascends, from_keys, once_for


def ravel(indices: Sequence[Tensor], sizes: Ints, like: Tensor) -> Tensor:
    """Return the flat indices of these coordinates. `like` is a vector of as many indices."""
    keys = indices[0] if sizes else like.new_zeros(len(like))
    for index, size in zip(indices[1:], sizes[1:]):
        keys = keys * size + index
    return keys


class Coordinates:
    """An immutable list of places. Tensors share it, and it caches what is sorted or derived.

    `keys` are indices into the flattened sparse dims, which have these `sizes`.
    """

    def __init__(self, keys: Tensor, sizes: Ints, is_coalesced: bool = False) -> None:
        self.keys, self.sizes, self.is_coalesced = keys, sizes, is_coalesced
        self._projections: dict[Ints, Coordinates] = {}

    @cached_property
    def indices(self) -> list[Tensor]:
        """Each sparse dim's indices."""
        rest, later = self.keys, list[Tensor]()
        with once_for(self.keys):
            for size in self.sizes[:0:-1]:
                rest, later = rest // max(size, 1), [rest % max(size, 1), *later]
        return [rest, *later][: len(self.sizes)]

    @cached_property
    def merged(self) -> tuple[Coordinates, Tensor | None]:
        """The distinct places in order, and each entry's slot among them, if any entry moves."""
        with once_for(self.keys):
            if self.is_coalesced or ascends(self.keys):
                return Coordinates(self.keys, self.sizes, is_coalesced=True), None
            keys, slots = unique(self.keys, return_inverse=True)
        return Coordinates(keys, self.sizes, is_coalesced=True), slots

    @cached_property
    def pattern(self) -> Pattern:
        """The CSR pattern of coalesced places. All dims after the first form one row."""
        with once_for(self.keys):
            return from_keys(self.keys, self.sizes[0], math.prod(self.sizes[1:]))

    def projected(self, dims: Ints) -> Coordinates:
        """Return the same entries with just these dims, in this order."""
        if dims not in self._projections:
            sizes = tuple(self.sizes[dim] for dim in dims)
            with once_for(self.keys):
                keys = ravel([self.indices[dim] for dim in dims], sizes, self.keys)
            self._projections[dims] = Coordinates(keys, sizes)
        return self._projections[dims]
