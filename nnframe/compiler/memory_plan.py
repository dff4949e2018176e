"""The memory plan: temporaries whose lives do not overlap share a place in one arena."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

ALIGNMENT = 256  # bytes; what cuDNN and cuBLASLt ask of a workspace


class Life(NamedTuple):
    key: Hashable
    nbytes: int
    first: int  # the first and the last step during which it is held
    last: int


class Arena:
    """The largest temporaries choose first, each the lowest gap that is free all its life."""

    def __init__(self, lives: Sequence[Life]) -> None:
        self.keys = [life.key for life in lives]
        sizes, self.first, self.last = np.array([life[1:] for life in lives]).reshape(-1, 3).T
        sizes = -(-sizes // ALIGNMENT) * ALIGNMENT
        self.start, self.stop = np.zeros((2, len(lives)), np.int64)
        for i in np.argsort(-sizes, kind="stable"):
            beside = (self.first <= self.last[i]) & (self.last >= self.first[i]) & (self.stop > 0)
            start = 0
            for low, high in sorted(zip(self.start[beside].tolist(), self.stop[beside].tolist())):
                if start + sizes[i] <= low:
                    break
                start = max(start, high)
            self.start[i], self.stop[i] = start, start + sizes[i]
        self.offsets: dict[Hashable, int] = dict(zip(self.keys, self.start.tolist()))
        self.nbytes = int(self.stop.max(initial=0))

    def tenants(self) -> dict[Hashable, list[Hashable]]:
        """For each temporary, those that held some of its bytes last before it."""
        edges = np.unique([*self.start, *self.stop])
        holder, result = np.full(len(edges), -1), {}
        for i in np.argsort(self.first, kind="stable"):
            span = slice(*np.searchsorted(edges, (self.start[i], self.stop[i])))
            result[self.keys[i]] = [self.keys[j] for j in np.unique(holder[span]) if j >= 0]
            holder[span] = i
        return result
