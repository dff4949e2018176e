"""The memory plan: temporaries whose lives do not overlap share a place in one arena."""

from __future__ import annotations

from bisect import insort
from collections.abc import Hashable, Iterable
from typing import NamedTuple

ALIGNMENT = 256  # bytes; what cuDNN and cuBLASLt ask of a workspace


class Life(NamedTuple):
    key: Hashable
    nbytes: int
    first: int  # the first and the last instruction that touch it
    last: int


def place(lives: Iterable[Life]) -> tuple[dict[Hashable, int], int]:
    """Each temporary's offset, and the arena's size. The largest choose first, the lowest gap."""
    placed: list[tuple[int, int, int, int]] = []  # start, end, first, last; by start
    offsets = {}
    for key, nbytes, first, last in sorted(lives, key=lambda life: -life.nbytes):
        start, size = 0, -(-nbytes // ALIGNMENT) * ALIGNMENT
        for other_start, other_end, other_first, other_last in placed:
            if other_first <= last and first <= other_last:
                if start + size <= other_start:
                    break
                start = max(start, other_end)
        insort(placed, (start, start + size, first, last))
        offsets[key] = start
    return offsets, max((end for _, end, _, _ in placed), default=0)
