"""Numbers and dates as people write them. A column is read by one convention throughout."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from dateutil import parser

T = TypeVar("T")
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
_GROUPS = {
    decimal: re.compile(
        rf"[+-]?[1-9]\d{{0,2}}([{other}'\u2019\s])\d{{3}}(\1\d{{3}})*(\{decimal}\d*)?"
    )
    for decimal, other in (".,", ",.")
}
CURRENCIES = "$€£¥₹"
_UNIT = re.compile(  # a currency before the number, or a currency or % after it
    rf"([+-]?)(?:([{CURRENCIES}])\s?)?([+-]?[\d.,'\u2019\s]{{1,40}}?)(?(2)|\s?([{CURRENCIES}%]))"
)
LONGEST_DATE = 64  # characters
_YEAR_FIRST = re.compile(r"\d{4}")
_NUMBERED = re.compile(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+\d")


class BadCell(Exception):
    """Its arguments are the cell's row, and the rest of a sentence that begins with the cell."""


def number(cell: str, decimal: str) -> float | None:
    """NaN for a value that is missing, and None for what is no number."""
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            return float(cell.replace(decimal, "."))
        except ValueError:
            pass
    if cell.startswith("\N{MINUS SIGN}"):
        return number(f"-{cell[1:]}", decimal)
    if unit := _UNIT.fullmatch(cell):
        value = number(unit[1] + unit[3], decimal) if unit[3][-1].isdigit() else None
        return value and value / (100 if unit[4] == "%" else 1)
    if grouped := _GROUPS[decimal].fullmatch(cell):
        return number(cell.replace(grouped[1], ""), decimal)
    return math.nan if is_gap(cell) else None


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def marks_of(cell: str) -> str:
    """The decimal marks with which the cell is a number."""
    return "".join(m for m in ".," if not is_gap(cell) and number(cell.strip(), m) is not None)


def is_text(cell: str) -> bool:
    return not is_gap(cell) and not marks_of(cell)


def date(cell: str, dayfirst: bool) -> datetime | None:
    """A time with a zone is given in UTC. None for what is no date."""
    if len(cell) > LONGEST_DATE:
        return None
    if (numbered := _NUMBERED.match(cell)) and int(numbered[2 if dayfirst else 1]) > 12:
        return None  # dateutil would swap day and month for this cell alone
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        dayfirst = dayfirst and not _YEAR_FIRST.match(cell)
        try:
            moment = parser.parse(cell, default=datetime(1, 1, 1), dayfirst=dayfirst)
        except (ValueError, OverflowError):
            return None
    if moment.year < 1000:  # it names no year
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def read_column(
    cells: Sequence[str], readers: Mapping[str, Callable[[str], T | None]], kind: str, ranked: bool
) -> list[T]:
    """The values by a reader that understands every cell. The keys are the readers' options.

    Where two do, they must agree, unless they are `ranked`.
    """
    readings: dict[str, list[T]] = {}
    furthest = 0
    for option, read in readers.items():
        values: list[T] = []
        for cell in cells:
            if (value := read(cell)) is None:
                furthest = max(furthest, len(values))
                break
            values.append(value)
        else:
            if ranked:
                return values
            readings[option] = values
    if not readings:
        raise BadCell(furthest, f"is not {kind}{' like those above it' * bool(furthest)}.")
    first, *others = readings.values()
    for row, (one, other) in enumerate(zip(first, *others) if others else ()):
        if one != other and one == one:
            raise BadCell(row, f"can be {one} or {other}. Pass {' or '.join(readings)}.")
    return first
