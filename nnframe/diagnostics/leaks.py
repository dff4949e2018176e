"""Live tensors by the line that made them."""

from __future__ import annotations

import gc
from collections import Counter

from nnframe.diagnostics.tables import Report, table
from nnframe.memory.ledger import Ledger, listed, size_text

LISTED = 10


class track_tensors(Ledger, Report):
    """Notes the tensors that its block makes. Printed, it lists those that are still alive.

    After `mark()` it also says what has grown since, and lists that first.
    """

    def __init__(self) -> None:
        super().__init__()
        self._marked: Counter[str] | None = None

    def live(self) -> Counter[str]:
        """The bytes that are alive, by the line that made them."""
        gc.collect()
        sizes: Counter[str] = Counter()
        for storage, entry in listed(self.entries):
            sizes[entry.origin.line] += storage.nbytes
        return sizes

    def mark(self) -> None:
        self._marked = self.live()

    def growth(self) -> Counter[str]:
        """The bytes that each line has gained since `mark()`, or since the block began."""
        return self.live() - (self._marked or Counter())

    def __str__(self) -> str:
        sizes, growth = self.live(), self.growth()
        alive = sorted(listed(self.entries), key=lambda pair: -pair[0].nbytes)
        rows = []
        for line in sorted(sizes, key=lambda line: (-growth[line], -sizes[line]))[:LISTED]:
            entries = [entry for _, entry in alive if entry.origin.line == line]
            spec, origin = entries[0]
            largest = ", ".join(filter(None, [str(spec), origin.maker, origin.layer]))
            grown = f"+{size_text(growth[line])}" * (growth[line] > 0)
            rows.append([grown, size_text(sizes[line]), len(entries), line, largest])
        return table([">grew by", ">alive", ">tensors", "made at", "the largest"], rows)
