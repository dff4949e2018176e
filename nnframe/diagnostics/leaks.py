"""Live tensors by the line that made them."""

from __future__ import annotations

import gc
from collections import Counter

from nnframe.backends.common.memory_report import Entry, Ledger, listed, size_text
from nnframe.diagnostics.tables import Report, table

LISTED = 10


def _by_line(kinds: Counter[Entry]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for entry, nbytes in kinds.items():
        sizes[entry.origin.line] += nbytes
    return sizes


class track_tensors(Ledger, Report):
    """Notes the tensors that its block makes. Printed, it lists those that are still alive.

    After `mark()` it also says what has grown since, and lists that first.
    """

    def __init__(self) -> None:
        super().__init__()
        self._marked: Counter[Entry] = Counter()

    def _kinds(self) -> Counter[Entry]:
        gc.collect()
        sizes: Counter[Entry] = Counter()
        for storage, entry in listed(self.entries):
            sizes[entry] += storage.nbytes
        return sizes

    def live(self) -> Counter[str]:
        """The bytes that are alive, by the line that made them."""
        return _by_line(self._kinds())

    def mark(self) -> None:
        self._marked = self._kinds()

    def growth(self) -> Counter[str]:
        """The bytes that each line has gained since `mark()`, or since the block began."""
        return self.live() - _by_line(self._marked)

    def __str__(self) -> str:
        sizes = _by_line(kinds := self._kinds())
        growth = sizes - _by_line(self._marked)
        counts = Counter(entry.origin.line for _, entry in listed(self.entries))
        ranked = sorted(kinds, key=lambda kind: (self._marked[kind] - kinds[kind], -kinds[kind]))
        rows = []
        for line in sorted(sizes, key=lambda line: (-growth[line], -sizes[line]))[:LISTED]:
            spec, origin = next(kind for kind in ranked if kind.origin.line == line)
            most = ", ".join(filter(None, [str(spec), origin.maker, origin.layer]))
            grown = f"+{size_text(growth[line])}" * (growth[line] > 0)
            rows.append([grown, size_text(sizes[line]), counts[line], line, most])
        return table([">grew by", ">alive", ">tensors", "made at", "most of it"], rows)
