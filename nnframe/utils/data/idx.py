"""IDX files, the format of MNIST and Fashion-MNIST."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from nnframe._utils.atomic_files import PathLike
from nnframe.core.spec import MAX_DIMS
from nnframe.core.tensor import Tensor
from nnframe.errors import FileError
from nnframe.ops.io.interop import tensor

MAX_BYTES = 1 << 32  # of one array
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_idx(path: PathLike) -> Tensor:
    """Read the array in a plain or gzipped IDX file."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            zero, code, ndim = struct.unpack(">HBB", file.read(4))
            if zero or code not in _TYPES or not 0 < ndim <= MAX_DIMS:
                raise FileError(f"{path} is not an IDX file: it does not begin as one.")
            shape, dtype = struct.unpack(f">{ndim}I", file.read(4 * ndim)), np.dtype(_TYPES[code])
            if not 0 < (size := math.prod(shape) * dtype.itemsize) <= MAX_BYTES:
                raise FileError(f"{path} announces the shape {shape}; 1 byte to 4 GiB can be read.")
            data = file.read(size + 1)
    except struct.error:
        raise FileError(f"{path} is not an IDX file: it ends within its header.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(f"{path} cannot be read: {error}.") from None
    if len(data) != size:
        raise FileError(f"{path} is damaged: its length does not fit its shape, {shape}.")
    return tensor(np.frombuffer(data, dtype).reshape(shape))


def _find(folder: Path, split: str, kind: str) -> Path:
    """Find a file, whatever its separators and letter case, and in a subfolder too."""
    name = re.compile(rf"(.*[-_.])?({split})[-_.]{kind}[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)
    for pattern in ("*", "*/*"):
        found = [
            path
            for path in sorted(folder.glob(pattern))
            if name.fullmatch(path.name) and path.is_file()
        ]
        if len({re.sub(r"\W|_|gz$", "", str(path).lower()) for path in found}) > 1:
            raise FileError(f"{folder} holds several data sets: {', '.join(map(str, found))}.")
        if found:
            return found[0]
    usual = f"{split.split('|')[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
    raise FileError(f"there is no {usual} or {usual}.gz in {folder}.")


def read_idx_folder(folder: PathLike, train: bool = True) -> tuple[Tensor, Tensor]:
    """Read the images (N, H, W) and the int64 labels (N,) of the training or the test set."""
    if not Path(folder).is_dir():
        raise FileError(f"{folder} is not a folder.")
    split = "train" if train else "t10k|test"
    paths = [_find(Path(folder), split, kind) for kind in ("images", "labels")]
    images, labels = map(read_idx, paths)
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise FileError(
            f"{paths[0]} must hold (N, H, W) images and {paths[1]} N labels, "
            f"but their shapes are {tuple(images.shape)} and {tuple(labels.shape)}."
        )
    return images, labels.long()
