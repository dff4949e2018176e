"""Numbers and dates as people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from dateutil import parser

MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
CURRENCIES = "$€£¥₹"
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_UNIT = re.compile(rf"^([+-]?)[{CURRENCIES}]\s?(?=.*\d)|(?<=\d)\s?[{CURRENCIES}%]$")

# strptime's formats for a date's words. M%m is a month's name or a quarter, moved to the front.
PLAIN = ["%Y %m %d", "M%m %d %Y", "M%m %d %y", "M%m %Y %d", "M%m %Y", "%Y %m", "%m %Y", "%Y"]
DAY_FIRST, MONTH_FIRST = ["%d %m %Y", "%d %m %y"], ["%m %d %Y", "%m %d %y"]
ANY_ORDER = [*PLAIN, *DAY_FIRST, *MONTH_FIRST, "%y %m %d"]
CLOCK = re.compile(
    r"T?(?P<time>\d\d?:\d\d[\d:.]*(\s?[AaPp]\.?[Mm]\b)?)\s?"
    r"((?P<utc>Z|UTC|GMT)|(?P<zone>[A-Z]{2,5}))?\s?((?P<offset>[+-][\d:]+)( \(.*\))?)?"
)
_ENGLISH = parser.parserinfo()
_FILLERS = {x.lower() for day in _ENGLISH.WEEKDAYS for x in day} | {"at", "st", "nd", "rd", "th"}
_MONTHS = {name.lower(): f"M{i}" for i, names in enumerate(_ENGLISH.MONTHS, 1) for name in names}
_MONTHS |= {"q1": "M1", "q2": "M4", "q3": "M7", "q4": "M10"}


def number(cell: str, decimal: str) -> float | None:
    """Return NaN for a value that is missing, and None for what is no number."""
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            return float(cell.replace(decimal, "."))
        except ValueError:
            pass
    digits = _UNIT.sub(r"\1", cell.replace("\N{MINUS SIGN}", "-"), count=1)
    if (grouped := _GROUPED.fullmatch(digits)) and grouped[1] != decimal:
        digits = digits.replace(grouped[1], "")
    if digits != cell and not _UNIT.search(digits):
        value = number(digits, decimal)
        return value and value / (100 if cell.endswith("%") else 1)
    return math.nan if cell.lower() in MISSING else None


def marks_of(cell: str) -> str:
    """Return the decimal marks with which the cell is a number."""
    return "".join(m for m in ".," if cell.lower() not in MISSING and number(cell, m) is not None)


def date(cell: str, form: str) -> datetime | None:
    """Read a date by one of the formats above, with any separators, weekday and time of day."""
    if len(cell) > 80 or re.fullmatch(r"\d{9,}|\d{4}[.,]\d+", cell):  # a Unix time, or 2019.5
        return None
    if form == "%Y %m %d":
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
    words = re.findall(r"q[1-4]|\d+|[^\d\s,./-]+", CLOCK.sub(" ", cell, count=1).lower())
    words = sorted((x for x in words if x not in _FILLERS), key=lambda x: x not in _MONTHS)
    if len(words) == form.count("%"):
        with suppress(ValueError, OverflowError):
            day = datetime.strptime(" ".join(_MONTHS.get(x, x) for x in words), form)
            if not (clock := CLOCK.search(cell)):
                return day
            offset = clock["offset"] or ("+00" if clock["utc"] else "")
            return parser.parse(f"{clock['time']} {offset}", default=day)
    return None


def kind_of(cell: str) -> str:
    if marks_of(cell):
        return "number"
    return "date" if re.search(r"\d", cell) and any(date(cell, x) for x in ANY_ORDER) else "text"


def mostly(kind: str, cells: Sequence[str]) -> bool:
    kinds = [kind_of(cell) for cell in cells if cell.lower() not in MISSING]
    return 2 * kinds.count(kind) > len(kinds)
