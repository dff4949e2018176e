"""Memory planning: temporaries whose live ranges do not overlap share bytes of one arena."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nnframe.core.storage import Array

ARENA_ALIGNMENT = 256  # bytes; what cuDNN and cuBLASLt ask of a workspace


class LiveRange(NamedTuple):
    """The instructions during which a temporary or a workspace must keep its bytes."""

    key: Hashable
    nbytes: int
    first: int  # the positions of the first and the last of those instructions
    last: int


def _lowest_gap(starts: Array, stops: Array, size: int) -> int:
    """Return the lowest offset at which `size` bytes overlap none of these intervals."""
    order = starts.argsort()
    free = np.concatenate([[0], np.maximum.accumulate(stops[order])])  # before each interval
    fits = np.append(free[:-1] + size <= starts[order], True)
    return int(free[fits.argmax()])


class Arena:
    """An offset for each temporary. Largest first, each takes the lowest gap that it fits."""

    def __init__(self, ranges: Sequence[LiveRange]) -> None:
        self.keys = [live.key for live in ranges]
        sizes, self.first, self.last = np.array([live[1:] for live in ranges]).reshape(-1, 3).T
        sizes = -(-sizes // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
        self.start, self.stop = np.zeros((2, len(ranges)), np.int64)
        for i in np.argsort(-sizes, kind="stable"):
            beside = (self.first <= self.last[i]) & (self.last >= self.first[i]) & (self.stop > 0)
            start = _lowest_gap(self.start[beside], self.stop[beside], sizes[i])
            self.start[i], self.stop[i] = start, start + sizes[i]
        self.offsets: dict[Hashable, int] = dict(zip(self.keys, self.start.tolist()))
        self.nbytes = int(self.stop.max(initial=0))

    def previous_occupants(self) -> dict[Hashable, list[Hashable]]:
        """Return, for each temporary, those that last held some of its bytes."""
        edges = np.unique([*self.start, *self.stop])
        holder, result = np.full(len(edges), -1), {}
        for i in np.argsort(self.first, kind="stable"):
            span = slice(*np.searchsorted(edges, (self.start[i], self.stop[i])))
            result[self.keys[i]] = [self.keys[j] for j in np.unique(holder[span]) if j >= 0]
            holder[span] = i
        return result
