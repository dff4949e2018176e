"""Tensors as views of storages: finding those that share memory, and restoring that sharing.

This is the only serialization module that looks inside a tensor. Files hold the strides that
`stride()` reports, never the layout that a back end has chosen.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.hidden import is_hidden, logical_place, logical_spec, whole
from nnframe.core.layout import MemoryFormat
from nnframe.core.modes import is_tracing
from nnframe.core.spec import ALIGNMENT, dense, dense_strides, strided
from nnframe.core.storage import Array, Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import TraceError
from nnframe.ops.io.interop import from_numpy, host_values

CHUNK = 1 << 22  # bytes that are read or written at a time

MoveStorage = Callable[[Tensor, str], Tensor]  # moves a buffer that was saved from that device
Named = dict[str, Tensor]
Views = dict[str, tuple[int, Sequence[int]]]  # the offset and strides of each tensor on a buffer


class TensorLayout(NamedTuple):
    """A layout places a tensor in its buffer. The offset and the strides count elements."""

    element: np.dtype[Any]
    shape: Sequence[int]
    offset: int
    strides: Sequence[int]

    def end(self) -> int:
        """Return the number of bytes that the buffer must have."""
        numbers = [*map(operator.index, (*self.shape, self.offset, *self.strides))]
        if min(numbers) < 0 or len(self.shape) != len(self.strides):
            raise ValueError("a tensor has an impossible layout")
        last = self.offset + sum((n - 1) * step for n, step in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else (last + 1) * self.element.itemsize


class StorageBuffer:
    """A storage's bytes, read from a file. Its tensors share memory, on any device."""

    def __init__(self, nbytes: int, move: MoveStorage) -> None:
        self.bytes, self._move = np.zeros(nbytes, np.uint8), move
        self._moved: Tensor | None = None

    def array(self, layout: TensorLayout) -> Array:
        size = layout.element.itemsize
        strides = [step * size for step in layout.strides]
        offset = layout.offset * size if layout.end() else 0
        return np.ndarray(layout.shape, layout.element, self.bytes, offset, strides)

    def tensor(self, layout: TensorLayout, device: str) -> Tensor:
        """Return a tensor on the buffer."""
        if layout.end() > len(self.bytes):
            raise ValueError("a tensor lies outside its storage")
        if self._moved is None:
            self._moved = self._move(from_numpy(self.bytes), device)
        base, strides = self._moved, tuple(layout.strides)
        dtype = dtypes.by_name(layout.element.name)
        offset = layout.offset * dtype.itemsize if layout.end() else 0
        aligned = base._spec.aligned and offset % ALIGNMENT == 0
        spec = strided(tuple(layout.shape), strides, strides, dtype, base.device, aligned)
        return wrap(base._storage, spec, base._offset + offset)


def _chunks(x: Any) -> Iterator[Any]:
    """Cut a tensor or an array into views of at most CHUNK bytes, in C order."""
    if x.nbytes <= CHUNK:
        yield x
    else:
        for part in [x[0]] if len(x) == 1 else [x[: len(x) // 2], x[len(x) // 2 :]]:
            yield from _chunks(part)


def read_into(array: Array, file: IO[bytes]) -> None:
    """Fill an array of any layout with the elements that follow in the file, in C order."""
    for chunk in _chunks(array):
        if len(data := file.read(chunk.nbytes)) != chunk.nbytes:
            raise ValueError("a tensor's values end early")
        chunk[...] = np.frombuffer(data, chunk.dtype).reshape(chunk.shape)


def write_from(x: Tensor | Array, file: IO[bytes]) -> None:
    """Write the elements in C order. A tensor is not exported, which could cost a copy."""
    if is_tracing():
        raise TraceError("save: a traced function cannot write tensors. Save them outside it.")
    for chunk in _chunks(x.detach() if isinstance(x, Tensor) else x):
        if isinstance(chunk, Tensor):
            chunk = host_values("save", chunk)
        file.write(chunk.astype(chunk.dtype.newbyteorder("="), copy=False).tobytes())


def _origin(x: Tensor) -> tuple[Storage, int]:
    """Return the storage and the byte at which `x` starts, in the order that users see."""
    return logical_place(x) or (Storage(None, 0, 0), 0)


def placed(x: Tensor) -> tuple[Tensor, Storage, int]:
    """Return `x`, its storage and its first byte there. One that PyTorch cannot place is copied."""
    if (place := logical_place(x)) is None or place[1] % x.itemsize:
        return placed(x.detach().clone(memory_format=MemoryFormat.CONTIGUOUS))
    return x, *place


def contents_of(storage: Storage, device: Device) -> Tensor:
    """Return a tensor whose elements, in C order, are the storage as users see it."""
    if storage.spec is not None and is_hidden(storage.spec):
        return whole(storage).detach().permute(logical_spec(storage.spec, 0).order)
    nbytes = storage.nbytes if storage.spec is None else storage.spec.nbytes
    return wrap(storage, dense((nbytes,), dtypes.uint8, device))


def _by_storage(tensors: Named) -> Iterable[Named]:
    groups: defaultdict[Storage, Named] = defaultdict(dict)
    for name, x in tensors.items():
        groups[_origin(x)[0]][name] = x
    return groups.values()


def _overlapping(group: Named) -> Iterator[dict[str, int]]:
    """Split the tensors of a storage into runs whose extents overlap, each with its first byte."""
    run: dict[str, int] = {}
    reach = 0
    for start, name in sorted((_origin(x)[1], name) for name, x in group.items()):
        if run and start >= reach:
            yield run
            run = {}
        x, run[name] = group[name], start
        reach = max(
            reach, start + TensorLayout(x.dtype.numpy, x.shape, 0, x._spec.logical_strides).end()
        )
    yield run


def views_of(tensors: Named) -> list[Views]:
    """Return the buffers that the tensors lie on, except those that hold one row-major tensor."""
    buffers = []
    for run in (run for group in _by_storage(tensors) for run in _overlapping(group)):
        first = min(run.values())
        first -= first % max(tensors[name].itemsize for name in run)
        views: Views = {
            name: ((start - first) // tensors[name].itemsize, tensors[name]._spec.logical_strides)
            for name, start in run.items()
        }
        if len(run) > 1 or any(views[k][1] != dense_strides(tensors[k].shape) for k in run):
            buffers.append(views)
    return buffers
