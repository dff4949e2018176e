"""A reader for folders of IDX files, the format of MNIST and Fashion-MNIST."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
MAX_BYTES = 1 << 32  # of one array


def read_idx(path: Path, ndim: int) -> Bytes:
    """An array of unsigned bytes, from a plain or gzipped file."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            header = file.read(4 + 4 * ndim)
            if len(header) < 4 + 4 * ndim or header[:4] != bytes([0, 0, 8, ndim]):
                raise ValueError(f"{path} is not an IDX file of bytes in {ndim} dimensions.")
            shape = struct.unpack(f">{ndim}I", header[4:])
            if not 0 < (size := math.prod(shape)) <= MAX_BYTES:
                raise ValueError(
                    f"{path} announces the shape {shape}; 1 byte to 4 GiB can be read."
                )
            data = file.read(size + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    if len(data) != size:
        raise ValueError(f"{path} is damaged: its length does not fit its shape, {shape}.")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _find(folder: Path, split: str, kind: str) -> Path:
    """Copies of these data sets differ in separators, in letter case, and in a subfolder."""
    name = re.compile(rf"(.*[-_.])?({split})[-_.]{kind}[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)
    for pattern in ("*", "*/*"):
        found = [
            path
            for path in sorted(folder.glob(pattern))
            if name.fullmatch(path.name) and path.is_file()
        ]
        if len({re.sub(r"\W|_|gz$", "", str(path).lower()) for path in found}) > 1:
            raise ValueError(f"{folder} holds several data sets: {', '.join(map(str, found))}.")
        if found:
            return found[0]
    usual = f"{split.split('|')[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
    raise ValueError(f"there is no {usual} or {usual}.gz in {folder}.")


def read_split(folder: Path, train: bool) -> tuple[Bytes, Bytes]:
    """The images (N, H, W) and the labels (N,) of the training or the test set."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder.")
    split = "train" if train else "t10k|test"
    paths = _find(folder, split, "images"), _find(folder, split, "labels")
    images, labels = read_idx(paths[0], 3), read_idx(paths[1], 1)
    if len(images) != len(labels):
        raise ValueError(
            f"{paths[0]} has {len(images)} images but {paths[1]} has {len(labels)} labels."
        )
    return images, labels
