"""Writing CSV files in which text stays text."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnframe._utils.atomic_files import PathLike, replacing
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.io.interop import values

_FORMULA_STARTS = tuple("=+-@")


def _listed(data: Any) -> Any:
    """Return the values as Python's own. A float32 keeps its shortest digits."""
    data = values("write_csv", data) if isinstance(data, Tensor) else data
    if not isinstance(data, np.ndarray | np.generic):
        return data
    if data.dtype.kind in "fM":
        data = data.astype(str).astype(float) if data.dtype.kind == "f" else data.astype(str)
    return data.tolist()


def _cell(value: Any) -> Any:
    value = value if type(value) is float else _listed(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    if isinstance(value, list | tuple | Mapping):
        raise ShapeError("write_csv: a cell holds several values. Reshape the data to 2 dims.")
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_csv(path: PathLike, data: Any, header: Sequence[str] | None = None) -> None:
    """Write a vector, a matrix, a list of rows or a dict of columns, whole or not at all.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    if isinstance(data, Mapping):
        columns = [_column(column) for column in data.values()]
        if len(lengths := {len(column) for column in columns}) > 1:
            raise ShapeError(f"write_csv: the columns have different lengths, {sorted(lengths)}.")
        header, data = header or list(data), list(zip(*columns))
    rows = [x if isinstance(x, list | tuple) else [x] for x in map(_listed, _column(data))]
    rows = rows if header is None else [list(header), *rows]
    if len(widths := {len(row) for row in rows}) > 1:
        raise ShapeError(f"write_csv: rows and header must be of one length, not {sorted(widths)}.")
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)
    with replacing(path) as file:  # Excel needs the mark to take a file for UTF-8
        file.write(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def _column(data: Any) -> Sequence[Any]:
    if not isinstance(data := _listed(data), Sequence) or isinstance(data, str | bytes):
        raise DTypeError(f"write_csv: expected a tensor, array or list, not {type(data).__name__}.")
    return data
