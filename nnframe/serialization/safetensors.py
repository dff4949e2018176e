"""The safetensors format, streamed: a length, a JSON header, then each tensor in C order.

The `safetensors` package holds a whole file in memory beside its tensors, so it is not used.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.spec import dense_strides
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, FileError
from nnframe.serialization.storages import (
    MoveStorage,
    StorageBuffer,
    TensorLayout,
    Views,
    read_into,
    write_from,
)

MAX_HEADER = 100_000_000  # bytes, as the format prescribes
METADATA = "__metadata__"
ELEMENTS = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"}
ELEMENTS["C128"] = "complex128"  # our own code: the format has none
ELEMENTS |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
ELEMENTS |= {
    f"{t[0].upper()}{bits}": f"{t}{bits}" for t in ("int", "uint") for bits in (8, 16, 32, 64)
}
_CODES = {name: code for code, name in ELEMENTS.items()}

Entries = dict[str, tuple[StorageBuffer, TensorLayout]]


def has_signature(head: bytes) -> bool:
    """Return whether a file that begins with these bytes is in this format."""
    return head[7:9] == b"\0{"


def write(file: IO[bytes], values: Mapping[str, Tensor | Array], metadata: dict[str, str]) -> None:
    """Write the widest elements first, which aligns every tensor."""
    order = sorted(values, key=lambda name: -values[name].itemsize)
    header: dict[str, Any] = {METADATA: metadata, **dict.fromkeys(values)}
    end = 0
    for name in order:
        x, start = values[name], end
        end += x.nbytes
        header[name] = {
            "dtype": _CODES[x.dtype.name],
            "shape": x.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER:
        raise ArgumentError(
            f"save: the names and plain values take {len(text):,} bytes, and {MAX_HEADER:,} is "
            "the limit. Put long lists of numbers in tensors."
        )
    file.write(len(text).to_bytes(8, "little") + text)
    for name in order:
        write_from(values[name], file)


class Reader:
    """A reader parses the header at once, and the values on request. `size` bytes are left."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, MAX_HEADER):
            raise ValueError(f"its header claims {length:,} bytes")
        self._file, self._room = file, size - 8 - length
        self._header = json.loads(file.read(length))
        self.metadata: dict[str, str] = self._header.pop(METADATA, None) or {}

    def read(self, buffers: Sequence[Views], move: MoveStorage) -> Entries:
        """Read each tensor to its place on one of `buffers`, or else onto a buffer of its own."""
        order = sorted(self._header, key=lambda name: self._header[name]["data_offsets"])
        layouts, end = {}, 0
        for name in order:
            layouts[name], start = self._layout(name), end
            end += math.prod(layouts[name].shape) * layouts[name].element.itemsize
            if self._header[name]["data_offsets"] != [start, end] or end > self._room:
                raise ValueError(f"the values of {name} are not where its header says")
        entries: Entries = {}
        for views in buffers:
            moved = {k: TensorLayout(*layouts[k][:2], *view) for k, view in views.items()}
            buffer = StorageBuffer(max(map(TensorLayout.end, moved.values())), move)
            entries |= {name: (buffer, layout) for name, layout in moved.items()}
        for name in order:
            if name not in entries:
                entries[name] = StorageBuffer(layouts[name].end(), move), layouts[name]
            buffer, layout = entries[name]
            read_into(buffer.array(layout), self._file)
        return {name: entries[name] for name in self._header}

    def _layout(self, name: str) -> TensorLayout:
        code, shape = self._header[name]["dtype"], tuple(self._header[name]["shape"])
        if code not in ELEMENTS:
            raise FileError(
                f"holds {name} as {code}, a type that nnframe lacks. "
                "Convert it where the file was written, or get the model in another precision."
            )
        element = dtypes.bfloat16.numpy if code == "BF16" else np.dtype(ELEMENTS[code])
        return TensorLayout(element, shape, 0, dense_strides(shape))
