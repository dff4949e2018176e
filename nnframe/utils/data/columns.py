"""The columns of a CSV file, converted when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, FileError
from nnframe.ops.interop import tensor
from nnframe.utils.data.cells import (
    CURRENCIES,
    BadCell,
    date,
    is_gap,
    is_text,
    marks_of,
    number,
    read_column,
)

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
    _ranked: bool = field(repr=False)  # whether the first of them decides what 1.234 is

    def __len__(self) -> int:
        return len(self._rows)

    def _position(self, key: Key) -> int:
        if not isinstance(key, str | int):
            raise DTypeError(
                f"a column is a name or a position, not {key!r}. Unpack a list with *."
            )
        if isinstance(key, int):
            found = [key] if -len(self.names) <= key < len(self.names) else []
        else:
            found = [i for i, name in enumerate(self.names) if name == key] or [
                i for i, name in enumerate(self.names) if name.casefold() == key.strip().casefold()
            ]
        if len(found) != 1:
            count = "several columns" if found else "no column"
            raise FileError(f"{self.path} has {count} {key!r}. Its columns are {self.names}.")
        return found[0]

    @contextmanager
    def _reading(self, key: Key) -> Iterator[list[str]]:
        cells = self.text(key)
        try:
            yield cells
        except BadCell as error:
            row, fault = error.args
            where = f"line {self._lines[row]}, column {self.names[self._position(key)]!r}"
            raise FileError(f"{self.path}, {where}: {cells[row][:80]!r} {fault}") from None

    def text(self, key: Key) -> list[str]:
        """A column's cells, without the spaces around them."""
        i = self._position(key)
        return [row[i].strip() for row in self._rows]

    def _mostly(self, test: Callable[[str], object]) -> list[str]:
        def passes(cells: Sequence[str]) -> bool:
            filled = [cell.strip() for cell in cells if not is_gap(cell)]
            return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)

        sample = zip(*self._rows[:: len(self) // SAMPLE + 1])
        return [name for name, cells in zip(self.names, sample) if passes(cells)]

    def numeric(self) -> list[str]:
        """The names of the columns that hold mostly numbers."""
        return self._mostly(marks_of)

    def dated(self) -> list[str]:
        """The names of the columns that hold mostly dates, other than bare numbers."""
        return self._mostly(lambda x: is_text(x) and (date(x, True) or date(x, False)))

    def _numbers(self, key: Key, dtype: DType, missing: float | None) -> Array:
        readers = {f'decimal="{mark}"': partial(number, decimal=mark) for mark in self._marks}
        with self._reading(key) as cells:
            text = "".join(cells)
            if (signs := sorted((x for x in CURRENCIES if x in text), key=text.index))[1:]:
                row = next(i for i, cell in enumerate(cells) if signs[1] in cell)
                raise BadCell(row, f"is in another currency than {signs[0]}.")
            values = np.array(read_column(cells, readers, "a number", self._ranked))
            if (gaps := np.isnan(values)).any():
                if missing is None:
                    raise BadCell(gaps.argmax(), "is a gap. Fill it, or pass a value as `missing`.")
                values[gaps] = missing
            with np.errstate(all="ignore"):
                result = values.astype(dtype.numpy)
            if dtype.is_floating_point:
                lost = np.isinf(result) & np.isfinite(values)
            else:
                lost = (result != values) | (abs(values) >= 2**53)
            if lost.any():
                raise BadCell(lost.argmax(), f"cannot be read exactly as {dtype.name}.")
            return result

    def tensor(
        self,
        *keys: Key,
        dtype: DType | None = None,
        device: DeviceLike | None = None,
        missing: float | None = None,
    ) -> Tensor:
        """These columns, or else all, as (rows, columns). Gaps are errors, or become `missing`."""
        dtype = dtypes.checked(dtype or settings.current.default_dtype)
        columns = [self._numbers(key, dtype, missing) for key in keys or range(len(self.names))]
        return tensor(np.stack(columns, 1), device=device)

    def labels(self, key: Key) -> tuple[Tensor, list[str]]:
        """Each row's class as a number, and the classes' names, sorted."""
        with self._reading(key) as cells:
            if "" in cells:
                raise BadCell(cells.index(""), "is a gap, where a label is needed.")
        classes = sorted(set(cells))
        if all(name.isdecimal() for name in classes):
            classes.sort(key=int)
        numbers = {name: i for i, name in enumerate(classes)}
        return tensor([numbers[cell] for cell in cells]), classes

    def dates(self, key: Key, dayfirst: bool | None = None) -> Array:
        """A NumPy array of datetime64. `dayfirst` settles 01/02/2024, if the column does not."""
        orders = (True, False) if dayfirst is None else (dayfirst,)
        readers = {f"dayfirst={order}": partial(date, dayfirst=order) for order in orders}
        with self._reading(key) as cells:
            return np.array(read_column(cells, readers, "a date", False), "datetime64[us]")
