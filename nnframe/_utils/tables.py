"""Plain-text tables for the reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format rows as aligned text. A column whose header starts with ">" is right-aligned."""
    cells = [[header.lstrip(">") for header in headers], *([str(x) for x in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    sides = [">" if header.startswith(">") else "<" for header in headers]
    lines = ("  ".join(f"{x:{s}{w}}" for x, s, w in zip(row, sides, widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def count_text(count: float) -> str:
    for unit, size in ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f}" if count else ""


class Report:
    """A report's repr is its text, so that a notebook shows it too."""

    def __repr__(self) -> str:
        return str(self)
