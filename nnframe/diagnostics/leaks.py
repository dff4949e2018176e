"""The leak report: live tensors, grouped by the line that made them."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nnframe._utils.tables import Report, table
from nnframe.backends.common.memory_report import size_text
from nnframe.core.modes import LaunchEvent, Observer
from nnframe.core.scope import Origin
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage

MAX_ROWS = 10


class _Entry(NamedTuple):
    spec: Spec
    origin: Origin


_Entries = WeakKeyDictionary[Storage, _Entry]


def _snapshot(entries: _Entries) -> list[tuple[Storage, _Entry]]:
    """Return a copy of the entries that other threads cannot change."""
    alive = (storage for ref in entries.keyrefs() if (storage := ref()))
    return [(storage, entry) for storage in alive if (entry := entries.get(storage))]


class _AllocationTracker(Observer):
    """This observer records each storage that a launch fills, and keeps none alive."""

    def __init__(self) -> None:
        self.entries: _Entries = WeakKeyDictionary()

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        launch()
        for x in event.outputs:
            is_new = all(x._storage is not source._storage for source in event.inputs)
            if is_new and x._storage.nbytes:
                self.entries.setdefault(x._storage, _Entry(x._spec, event.origin))


def _by_line(kinds: Counter[_Entry]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for entry, nbytes in kinds.items():
        sizes[entry.origin.line] += nbytes
    return sizes


class track_tensors(_AllocationTracker, Report):
    """Track the tensors made in a `with` block. Printing it lists those that are still alive.

    After `mark()` it also says what has grown since, and lists that first.
    """

    def __init__(self) -> None:
        super().__init__()
        self._marked: Counter[_Entry] = Counter()

    def _bytes_by_entry(self) -> Counter[_Entry]:
        gc.collect()
        sizes: Counter[_Entry] = Counter()
        for storage, entry in _snapshot(self.entries):
            sizes[entry] += storage.nbytes
        return sizes

    def live(self) -> Counter[str]:
        """Return the bytes that are alive, by the line that made them."""
        return _by_line(self._bytes_by_entry())

    def mark(self) -> None:
        self._marked = self._bytes_by_entry()

    def growth(self) -> Counter[str]:
        """Return the bytes that each line has gained since `mark()`, or since the block began."""
        return self.live() - _by_line(self._marked)

    def __str__(self) -> str:
        sizes = _by_line(kinds := self._bytes_by_entry())
        growth = sizes - _by_line(self._marked)
        counts = Counter(entry.origin.line for _, entry in _snapshot(self.entries))
        ranked = sorted(kinds, key=lambda kind: (self._marked[kind] - kinds[kind], -kinds[kind]))
        rows = []
        for line in sorted(sizes, key=lambda line: (-growth[line], -sizes[line]))[:MAX_ROWS]:
            spec, origin = next(kind for kind in ranked if kind.origin.line == line)
            most = ", ".join(filter(None, [str(spec), origin.maker, origin.layer]))
            grown = f"+{size_text(growth[line])}" * (growth[line] > 0)
            rows.append([grown, size_text(sizes[line]), counts[line], line, most])
        return table([">grew by", ">alive", ">tensors", "made at", "most of it"], rows)
