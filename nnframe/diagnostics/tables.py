"""Rows as aligned text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A column whose head starts with ">" is set to the right."""
    cells = [[head.lstrip(">") for head in heads], *([str(x) for x in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    sides = [">" if head.startswith(">") else "<" for head in heads]
    lines = ("  ".join(f"{x:{s}{w}}" for x, s, w in zip(row, sides, widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def count_text(count: float) -> str:
    for unit, size in ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f}" if count else ""


class Report:
    """It shows as its text, in a notebook too."""

    def __repr__(self) -> str:
        return str(self)
