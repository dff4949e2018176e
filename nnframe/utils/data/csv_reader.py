"""Finding the table in a CSV file: its delimiter, its header and its decimal mark."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from nnframe.core.files import PathLike
from nnframe.errors import ArgumentError, FileError
from nnframe.utils.data.cells import is_text, marks_of
from nnframe.utils.data.columns import SAMPLE, Columns
from nnframe.utils.data.text import read_text

DELIMITERS = "\t;|,"  # of two that fit equally well, the first is the less likely within a cell
MAX_TITLE = 20  # rows, where they are as wide as the table


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Without the empty cells that spreadsheets add to the end."""
        return next((i for i in range(len(self.cells), 1, -1) if self.cells[i - 1].strip()), 1)

    def has_numbers(self) -> bool:
        return any(map(marks_of, self.cells))

    def heads(self, below: Row) -> bool:
        return any(is_text(a) and marks_of(b) for a, b in zip(self.cells, below.cells))


def _rows(path: PathLike, lines: list[str], delimiter: str, skip: int) -> Iterator[Row]:
    """Those that are not empty. A line of two quotation marks is a gap in a single column."""
    reader = csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True, strict=True)
    start = skip
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or lines[start].rstrip() == '""':
                yield Row(start + 1, cells)
            start = skip + reader.line_num
    except csv.Error as error:
        raise FileError(f"{path}, line {start + 1}: {error}. Check the quotation marks.") from None


def _delimiter(path: PathLike, lines: list[str], skip: int) -> str:
    """The one that splits most rows into one number of cells."""

    def fit(delimiter: str) -> int:
        widths = Counter[int]()
        with suppress(FileError):
            for row in islice(_rows(path, lines, delimiter, skip), SAMPLE):
                widths[len(row.cells)] += 1
        return max((count for width, count in widths.items() if width > 1), default=0)

    return max(DELIMITERS, key=fit) if any(map(fit, DELIMITERS)) else ","


def _title_rows(rows: list[Row]) -> int:
    """A title is narrower than the table, or a comment, or set off by an empty line."""
    usual = Counter(row.width for row in reversed(rows[:SAMPLE])).most_common(1)[0][0]
    top = next(i for i, row in enumerate(rows) if row.width >= usual)
    data = next((i for i, row in enumerate(rows[:MAX_TITLE]) if i > top and row.has_numbers()), 0)
    if data > top + 1 and not rows[top].has_numbers():
        above, header = rows[data - 2 : data]
        apart = header.line > above.line + 1 or above.cells == [""]
        apart = apart or above.cells[0].startswith(("#", "sep="))
        if apart and header.width >= usual and header.heads(rows[data]):
            return data - 1
    return top


def _is_header(path: PathLike, first: Row, *below: Row) -> bool:
    if not first.has_numbers() or any(map(first.heads, below)):
        return True
    if first.cells[0].strip() and not any(map(is_text, first.cells)):
        return False
    raise FileError(
        f"{path}, line {first.line}: this may be a header or a row of data. "
        "Pass header=True or header=False."
    )


def _decimal_marks(rows: list[Row], delimiter: str) -> tuple[str, bool]:
    """Both marks, and whether the file shows that it uses the first."""
    sample = [(cell, marks_of(cell)) for row in rows[:SAMPLE] for cell in row.cells]
    shown = {marks for _, marks in sample if len(marks) == 1}
    if shown == {","}:
        return ",.", delimiter != ","
    commas = delimiter == ";" or any(marks and "," in cell for cell, marks in sample)
    return ".,", shown == {"."} or not commas


def read_csv(
    path: PathLike,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: int = 0,
    encoding: str = "utf-8-sig",
) -> Columns:
    """The table in a file, below any title. What is None is found out, or raises if in doubt.

    `skip` is a number of lines to pass over first.
    """
    if decimal not in (None, ".", ",") or skip < 0 or len(delimiter or ",") != 1:
        raise ArgumentError(
            'read_csv: delimiter is one character, decimal is "." or ",", and skip is not '
            f"negative, but they are {delimiter!r}, {decimal!r} and {skip}."
        )
    lines = io.StringIO(read_text(path, encoding)).readlines()
    delimiter = delimiter or _delimiter(path, lines, skip)
    if not (rows := list(_rows(path, lines, delimiter, skip))):
        raise FileError(f"{path} is empty.")
    rows = rows[(titles := _title_rows(rows)) :]
    first = rows[0]
    header = _is_header(path, *rows[:2]) if header is None else header
    if titles and not header:
        raise FileError(
            f"{path}, line {first.line}: the table seems to begin here, without a header. "
            "Pass the right `delimiter`, or the number of lines above the table as `skip`."
        )
    if header:
        names, rows = [cell.strip() for cell in first.cells[: first.width]], rows[1:]
    else:
        names = [str(i) for i in range(max(row.width for row in rows))]
    if not rows:
        raise FileError(f"{path} has a header, and no rows below it.")
    for row in rows:
        if len(row.cells) != len(names) and not row.width <= len(names) < len(row.cells):
            raise FileError(
                f"{path}, line {row.line}: expected {len(names)} cells, not {len(row.cells)}. Mend "
                "the row, or if a title is in the way, pass its number of lines as `skip`."
            )
    marks = (decimal, True) if decimal else _decimal_marks(rows, delimiter)
    return Columns(str(path), names, [x.cells for x in rows], [x.line for x in rows], *marks)
