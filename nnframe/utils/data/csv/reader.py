"""Finding the table in a CSV file: its delimiter, its header and its decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise

from nnframe._utils.atomic_files import PathLike
from nnframe.errors import ArgumentError, FileError
from nnframe.utils.data.csv.cells import MISSING, kind_of, marks_of, mostly, number
from nnframe.utils.data.csv.columns import SAMPLE, Columns
from nnframe.utils.data.text import read_text

Row = list[str]
_DIGIT = re.compile(r"\d")
_TOTAL = re.compile(r"(grand |sub)?totals?\b.*|sum:?", re.IGNORECASE)


def _rows(path: PathLike, text: list[str], delimiter: str, skip: int) -> Iterator[tuple[int, Row]]:
    """Yield the rows that are not empty, with their lines. A line of just "" is a gap."""
    reader = csv.reader(text[skip:], delimiter=delimiter, skipinitialspace=True, strict=True)
    start = skip
    try:
        for cells in reader:
            if any(row := [cell.strip() for cell in cells]) or text[start].rstrip() == '""':
                yield start + 1, row
            start = skip + reader.line_num
    except csv.Error as error:
        raise FileError(f"{path}, line {start + 1}: {error}. Check the quotation marks.") from None


def _width(row: Row) -> int:
    """Count the cells, without the empty ones that spreadsheets add to the end."""
    return next((i for i in range(len(row), 1, -1) if row[i - 1]), 1)


def _delimiter(path: PathLike, text: list[str], skip: int) -> str:
    """Return the one delimiter that splits most rows into the same number of cells."""
    fits, top = {}, "".join(text[skip : skip + SAMPLE])
    for delimiter in ",;\t|":
        widths = Counter[int]()
        with suppress(FileError):
            widths.update(len(row) for _, row in islice(_rows(path, text, delimiter, skip), SAMPLE))
        fits[delimiter] = max((n for width, n in widths.items() if width > 1), default=0)
    best = [x for x in fits if fits[x] == max(fits.values())]
    if not any(fits.values()):
        best = [",", " "] if all(" " in x.strip() for x in top.strip().split("\n")[:2]) else [","]
    elif len(best) > 1 and not re.search(r"\D,|,\D", top):  # all commas lie within numbers
        best = [x for x in best if x != ","]
    if len(best) > 1:
        raise FileError(f"{path} can be split at any of {best}. Pass one as `delimiter`.")
    return best[0]


def _title_rows(lines: list[int], rows: list[Row]) -> int:
    """A title is narrower than the table, or a comment, or set off by an empty line."""
    usual = Counter(map(_width, reversed(rows))).most_common(1)[0][0]
    widths = [len(row) if marks_of(row[0]) else _width(row) for row in rows]  # data can end in gaps
    top = next(i for i, width in enumerate(widths) if width >= usual)
    header = next((i - 1 for i in range(top, len(rows)) if any(map(marks_of, rows[i]))), top)
    if header > top and widths[header] >= usual and _is_header(*rows[header:]):
        above = rows[header - 1]
        if lines[header] > lines[header - 1] + 1 or re.match(r"#|sep=|$", "".join(above)):
            return header
    return top


def _is_header(first: Row, *below: Row) -> bool | None:
    """Compare each cell of the first row with its column. Return None where both readings fit."""
    pairs = zip(first, *(row for row in below if len(row) >= _width(first)))
    columns = [(x, kind_of(x), cells) for x, *cells in pairs if x.lower() not in MISSING]
    words = [(x, kind, cells) for x, kind, cells in columns if kind != "number"]
    unlike = any(mostly(x, cells) for _, kind, cells in words for x in {"number", "date"} - {kind})
    alike = any(x in cells or (kind == "date" and mostly(kind, cells)) for x, kind, cells in words)
    if not (numbers := [number(x, marks_of(x)[0]) or 0 for x in first if marks_of(x)]):
        # A name stands out from a few classes that repeat, and from codes such as img7.png.
        classes = any(3 * len(set(cells)) <= len(cells) for _, _, cells in words)
        codes = any(x.isalpha() and all(map(_DIGIT.search, cells)) for x, _, cells in words)
        return unlike or ((classes or codes) and not alike) or None
    # Numbers in order can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes.
    whole, rising = all(x.isdecimal() for x in first if marks_of(x)), sorted(set(numbers))
    named = numbers == rising or (whole and numbers == rising[::-1])
    if first[0] and not words:
        fractions = below and not any(x.isdecimal() for row in below for x in row)
        apart = len(numbers) > 1 and (fractions or 1900 <= rising[0] <= rising[-1] < 2100)
        named = named and whole and (numbers == list(range(len(first))) or bool(apart))
    if unlike:
        return (named and whole and not alike) or None
    return None if named and not alike else False


def _decimal_marks(rows: list[Row], delimiter: str) -> str:
    """Return the mark that the file shows, or both if each column has to show its own."""
    numbers = {cell: marks for row in rows for cell in row if (marks := marks_of(cell))}
    if len(shown := set(numbers.values()) - {".,"}) == 1 and delimiter not in shown:
        return shown.pop()
    return ".," if delimiter == ";" or "," in "".join(numbers) else "."


def _with_gaps(lines: list[int], rows: list[Row]) -> tuple[list[int], list[Row]]:
    """In a lone column of numbers an empty line is a gap, unless there is one after each row."""
    if len(lines) > 2 and all(b - a == 2 for a, b in pairwise(lines)):
        return lines, rows
    found, every = dict(zip(lines, rows)), list(range(lines[0], lines[-1] + 1))
    return every, [found.get(line, [""]) for line in every]


def read_csv(
    path: PathLike,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip: int = 0,
    footer: int | None = None,
    encoding: str = "utf-8-sig",
) -> Columns:
    """Read the table in a file, below any title. An option left as None is detected, or raises.

    `skip` is a number of lines to pass over first, and `footer` of rows to leave off the end.
    """
    if decimal not in (None, ".", ",") or min(skip, footer or 0) < 0 or len(delimiter or ",") != 1:
        raise ArgumentError(
            'read_csv: delimiter is one character, decimal is "." or ",", and skip and footer are '
            f"not negative, but they are {delimiter!r}, {decimal!r}, {skip} and {footer}."
        )
    text = io.StringIO(read_text(path, encoding)).readlines()
    delimiter = delimiter or _delimiter(path, text, skip)
    if not (found := list(_rows(path, text, delimiter, skip))[: -footer if footer else None]):
        raise FileError(f"{path} is empty.")
    lines, rows = [line for line, _ in found], [row for _, row in found]

    def fault(row: int, words: str) -> FileError:
        return FileError(f"{path}, line {lines[row]}: {words}.")

    top = _title_rows(lines, rows[:SAMPLE])
    if header is None and (header := _is_header(*rows[top : top + SAMPLE])) is None:
        raise fault(top, "this may be a header or a row of data. Pass header=True or header=False")
    if not header and top:
        raise fault(top, "a table without a header seems to begin here. Pass `delimiter` or `skip`")
    names = rows[top][: _width(rows[top])] if header else [*map(str, range(max(map(_width, rows))))]
    lines, rows = lines[top + header :], rows[top + header :]
    if not rows:
        raise FileError(f"{path} has a header, and no rows below it.")
    for i, row in enumerate(rows):
        if len(row) != len(names) and not _width(row) <= len(names) < len(row):
            way = "Mend the row, or pass `delimiter`, `skip` for a title, or `footer` for a note"
            raise fault(i, f"expected {len(names)} cells, not {len(row)}. {way}")
        if header and len(names) > 1 and row[: len(names)] == names and not marks_of(row[-1]):
            raise fault(i, "the header is repeated, as in files that were joined. Remove this line")
    label = next(filter(None, rows[-1]), "")
    if footer is None and _TOTAL.fullmatch(label) and sum(label in row for row in rows) == 1:
        raise fault(-1, "this may be a row of totals. Pass footer=1 to drop it, or else footer=0")
    if len(names) == 1 and mostly("number", [row[0] for row in rows[:SAMPLE]]):
        lines, rows = _with_gaps(lines, rows)
    marks = decimal or _decimal_marks(rows[:SAMPLE], delimiter)
    return Columns(str(path), names, rows, lines, marks)
