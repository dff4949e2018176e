"""Checksums of all of the data on disk, of which a fingerprint's other parts read only a sample."""

from __future__ import annotations

import glob
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nnframe.core.storage import Array

BLOCK = 1 << 24  # bytes that are read at once
_MARKS = re.compile("sep|delim|decimal|punct|token|eos", re.IGNORECASE)  # whose "." is no folder
_NO_DATA = (".py", ".ipynb", ".log", ".out", ".err")  # in the folder that the script runs in


def progress(parts: Iterable[Any], unit: str) -> Iterable[Any]:
    """Show a bar on a terminal, if reading takes long."""
    return tqdm(parts, "checksums of the data", unit=unit, delay=2, leave=False, disable=None)


def table_code(table: Array) -> int:
    code, rows = 0, max(BLOCK // max(table[:1].nbytes, 1), 1)
    for start in progress(range(0, len(table), rows), "block"):
        code = zlib.crc32(table[start : start + rows].tobytes(), code)
    return code


def _is_pattern(text: str) -> bool:
    return "*" in text and bool(os.path.splitext(text)[1] or os.sep in text)


def locations_in(name: str, value: Any) -> list[str]:
    """Return the texts in a stream's attribute that may name a file, a folder or a pattern."""
    if isinstance(value, list | tuple):
        are_paths = all(
            isinstance(x, str | os.PathLike) and (_is_pattern(str(x)) or os.path.isdir(x))
            for x in value
        )
        return [text for x in value for text in locations_in(name, x)] if are_paths else []
    if not isinstance(value, str | os.PathLike) or not str(value).strip("/\\"):
        return []
    is_mark = isinstance(value, str) and not value.strip("./\\") and _MARKS.search(name)
    return [] if is_mark else [os.path.expanduser(str(value))]


def _files_in(folder: str, outputs: Collection[Path]) -> Iterator[str]:
    """Yield the files below a folder, without the run's outputs, and what is hidden or no data."""
    seen = {*outputs, Path(folder).resolve()}  # a link may lead back
    has_scripts = Path.cwd().is_relative_to(Path(folder).resolve())
    for parent, folders, names in os.walk(folder, followlinks=True):
        place, listed = Path(parent).resolve(), sorted(folders)
        folders.clear()
        for name in (x for x in listed if not x.startswith((".", "__pycache__"))):
            path = (place / name).resolve()
            if path not in seen and not os.path.exists(path / "pyvenv.cfg"):
                seen.add(path)
                folders.append(name)
        for name in sorted(names):
            is_data = not (name.startswith(".") or (has_scripts and name.endswith(_NO_DATA)))
            if is_data and place / name not in outputs:
                yield os.path.join(parent, name)


def files_named(locations: Iterable[str], outputs: Iterable[Path]) -> Iterator[str]:
    """Yield the files that these texts name, each as itself, as its folder or by a pattern."""
    left_out = {x.resolve() for x in outputs}
    for text in locations:
        for path in sorted(glob.glob(text, recursive=True)) if _is_pattern(text) else [text]:
            if os.path.isdir(path):
                yield from _files_in(path, left_out)
            elif os.path.isfile(path) and Path(path).resolve() not in left_out:
                yield path


def files_code(paths: Iterable[str]) -> int:
    """Return a checksum of the contents of those that are readable files, whatever their names."""
    code = 0
    for path in progress(list(dict.fromkeys(paths)), "file"):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                for block in iter(partial(file.read, BLOCK), b""):
                    code = zlib.crc32(block, code)
                code = zlib.crc32(b"%d" % file.tell(), code)
    return code
