"""Values sent between processes. A tensor's bytes go through a socket straight to their new home.

No shared memory is used: a container has little of it, and a killed process would leak it.
"""

from __future__ import annotations

import io
import pickle
import socket
import struct
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import empty
from nnframe.ops.io.interop import from_numpy


def _restored(data: Any, dtype: str, shape: tuple[int, ...]) -> Tensor:
    return from_numpy(np.frombuffer(data, dtypes.by_name(dtype).numpy).reshape(shape))


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if type(x) is not Tensor or x.is_cuda or x.requires_grad or not x.numel():
            return NotImplemented
        data = np.ascontiguousarray(x.numpy()).reshape(-1).view(np.uint8)
        return _restored, (pickle.PickleBuffer(data.data), x.dtype.name, tuple(x.shape))


def packed(value: Any) -> list[memoryview]:
    """Return the value's pickle, and the out-of-band buffers that it refers to."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(file, 5, buffer_callback=buffers.append).dump(value)
    return [file.getbuffer(), *(buffer.raw() for buffer in buffers)]


def unpacked(parts: list[Array]) -> Any:
    return pickle.loads(parts[0].data, buffers=parts[1:])


def send(connection: socket.socket, parts: list[memoryview]) -> None:
    connection.sendall(struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts)))
    for part in filter(len, parts):
        connection.sendall(part)


def receive(connection: socket.socket) -> list[Array]:
    def read(size: int) -> Array:
        rest = whole = empty(size, dtype=dtypes.uint8, device="cpu").numpy()
        while len(rest):  # as a rule one call, so a reading thread seldom has to wait for the GIL
            if not (count := connection.recv_into(rest.data, 0, socket.MSG_WAITALL)):
                raise ConnectionResetError("the other process has closed the socket")
            rest = rest[count:]
        return whole

    sizes = read(8 * read(8).view(np.int64).item()).view(np.int64)
    return [read(size) for size in sizes.tolist()]
