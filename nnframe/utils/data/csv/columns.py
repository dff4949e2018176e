"""The columns of a CSV file, converted when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import repeat, takewhile
from typing import Any

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, FileError
from nnframe.ops.io.interop import tensor
from nnframe.utils.data.csv import cells as formats

Key = str | int  # a name in any letter case, or a position
SAMPLE = 200  # rows by which a file's layout is judged


@dataclass
class Columns:
    """What `read_csv` gives. An error names the file, the line, the column and the cell."""

    path: str
    names: list[str]
    _rows: list[list[str]] = field(repr=False)
    _lines: list[int] = field(repr=False)
    _marks: str = field(repr=False)  # the decimal marks that the file may use

    def __len__(self) -> int:
        return len(self._rows)

    def _position(self, key: Key) -> int:
        if not isinstance(key, str | int):
            raise DTypeError(f"{key!r} is no column's name or position. Unpack a list with *.")
        if isinstance(key, int):
            found = [key] if -len(self.names) <= key < len(self.names) else []
        else:
            fold = str if key in self.names else str.casefold
            found = [i for i, name in enumerate(self.names) if fold(name) == fold(key.strip())]
        if len(found) != 1:
            count = "several columns" if found else "no column"
            raise FileError(f"{self.path} has {count} {key!r}. Its columns are {self.names}.")
        return found[0]

    def _fault(self, key: Key, row: Any, words: str) -> FileError:
        i = self._position(key)
        where = f"{self.path}, line {self._lines[row]}, column {self.names[i]!r}"
        return FileError(f"{where}: {self._rows[row][i][:80]!r} {words}.")

    def _read(
        self, key: Key, read: Callable[[str, str], Any], forms: Sequence[str], kind: str, way: str
    ) -> tuple[list[Any], str]:
        """Return the values, and a format that fits every cell. All that fit must agree."""
        readings: dict[str, list[Any]] = {form: [] for form in forms}
        cells = self.text(key)
        for form, values in readings.items():
            with suppress(ValueError):
                values += takewhile(lambda x: x is not None, map(read, cells, repeat(form)))
        values = readings.pop(form := max(forms, key=lambda form: len(readings[form])))
        if (row := len(values)) < len(cells):
            like = " like those above it" if row else ""
            raise self._fault(key, row, f"is not {kind}{like}. Pass {way}, or mend it")
        for others in (x for x in readings.values() if len(x) == len(cells)):
            for row, (one, other) in enumerate(zip(values, others)):
                if one != other and one == one:
                    raise self._fault(key, row, f"can be {one} or {other}. Pass {way}")
        return values, form

    def text(self, key: Key) -> list[str]:
        """Return a column's cells, without the spaces around them."""
        i = self._position(key)
        return [row[i] for row in self._rows]

    def _mostly(self, kind: str) -> list[str]:
        sample = zip(*self._rows[:: len(self) // SAMPLE + 1])
        return [name for name, cells in zip(self.names, sample) if formats.mostly(kind, cells)]

    def numeric(self) -> list[str]:
        """The names of the columns that hold mostly numbers."""
        return self._mostly("number")

    def dated(self) -> list[str]:
        """The names of the columns that hold mostly dates, other than bare numbers."""
        return self._mostly("date")

    def _numbers(self, key: Key, dtype: DType, missing: float | None) -> Array:
        text = "".join(cells := self.text(key))
        if (signs := sorted((x for x in formats.CURRENCIES if x in text), key=text.index))[1:]:
            row = next(i for i, cell in enumerate(cells) if signs[1] in cell)
            raise self._fault(key, row, f"is in another currency than {signs[0]}")
        way = 'decimal="." or decimal=","'
        values = np.array(self._read(key, formats.number, self._marks, "a number", way)[0])
        bare = (i for i, x in enumerate(cells) if "%" not in x and abs(values[i]) > 1)
        if "%" in text and (odd := next(bare, None)) is not None:
            raise self._fault(key, odd, "lacks the % that others in its column have")
        if (gaps := np.isnan(values)).any() and missing is None:
            raise self._fault(key, gaps.argmax(), "is a gap. Fill it, or pass a value as `missing`")
        values[gaps] = missing
        with np.errstate(all="ignore"):
            result = values.astype(dtype.numpy)
        exact = (result == values) & (abs(values) < 2**53)
        lost = np.isinf(result) & np.isfinite(values) if dtype.is_floating_point else ~exact
        if lost.any():
            raise self._fault(key, lost.argmax(), f"cannot be read exactly as {dtype.name}")
        return result

    def tensor(
        self,
        *keys: Key,
        dtype: DType | None = None,
        device: DeviceLike | None = None,
        missing: float | None = None,
    ) -> Tensor:
        """Return these columns, or all, as (rows, columns). Gaps raise, or become `missing`."""
        dtype = dtypes.checked(dtype or settings.current.default_dtype)
        columns = [self._numbers(key, dtype, missing) for key in keys or range(len(self.names))]
        return tensor(np.stack(columns, 1), device=device)

    def labels(self, key: Key) -> tuple[Tensor, list[str]]:
        """Return each row's class as a number, and the classes' names, sorted."""
        if "" in (cells := self.text(key)):
            raise self._fault(key, cells.index(""), "is a gap, where a label is needed")
        classes = sorted(set(cells))
        classes.sort(key=int if all(map(str.isdecimal, classes)) else str)
        numbers = {name: i for i, name in enumerate(classes)}
        return tensor([numbers[cell] for cell in cells]), classes

    def dates(
        self, key: Key, dayfirst: bool | None = None, format: str = "", first_year: int = 0
    ) -> Array:
        """Return a datetime64 array, read by the one format that fits the column, or by strptime's.

        `dayfirst` settles 01/02/2024. Years of two digits lie in the hundred from `first_year` on.
        """
        order = formats.DAY_FIRST if dayfirst else formats.MONTH_FIRST
        forms = formats.ANY_ORDER if dayfirst is None else formats.PLAIN + order
        read, forms = (datetime.strptime, [format]) if format else (formats.date, forms)
        times, form = self._read(key, read, forms, "a date", "`dayfirst` or `format`")
        zoned = any(time.tzinfo for time in times)
        for row, (cell, time) in enumerate(zip(self.text(key), times)):
            clock = None if format else formats.CLOCK.search(cell)
            if clock and (clock["zone"] or (zoned and not time.tzinfo)):
                raise self._fault(key, row, "needs its zone as an offset, such as -05:00")
            if "%y" in form and first_year:
                time = time.replace(year=first_year + (time.year - first_year) % 100)
            elif "%y" in form and time.year >= 2030:  # spreadsheets and strptime differ from here
                raise self._fault(key, row, "leaves its century in doubt. Pass `first_year`")
            times[row] = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
        return np.array(times, "datetime64[us]")
