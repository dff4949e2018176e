"""Checksums of all of the data on disk, of which a fingerprint's other parts read only a sample."""

from __future__ import annotations

import glob
import os
import random
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from nnframe.core.storage import Array
from nnframe.ops.random import manual_seed

BLOCK = 1 << 24  # bytes that are read at once


def progress(parts: Iterable[Any], unit: str) -> Iterable[Any]:
    """Show a bar on a terminal, if reading takes long."""
    return tqdm(parts, "checksums of the data", unit=unit, delay=2, leave=False, disable=None)


def reseed(seed: int) -> None:
    for seeder in manual_seed, np.random.seed, random.seed:
        seeder(seed)


def table_code(table: Array) -> int:
    code, rows = 0, max(BLOCK // max(table[:1].nbytes, 1), 1)
    for start in progress(range(0, len(table), rows), "block"):
        code = zlib.crc32(table[start : start + rows].tobytes(), code)
    return code


def _files_in(folder: str, left_out: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(x for x in folders if not x.startswith((".", "__pycache__")))
        if not Path(parent).resolve().is_relative_to(left_out):
            yield from (os.path.join(parent, x) for x in sorted(names) if not x.startswith("."))


def files_named(settings: Iterable[str], left_out: Path) -> Iterator[str]:
    """Yield the files that these texts name, each as itself, as its folder or by a pattern."""
    for text in (x for x in settings if x.strip("./\\")):  # "/" and "." are also separators
        is_pattern = "*" in text and bool(os.path.splitext(text)[1] or os.sep in text)
        for path in sorted(glob.glob(text, recursive=True)) if is_pattern else [text]:
            yield from _files_in(path, left_out.resolve()) if os.path.isdir(path) else [path]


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
