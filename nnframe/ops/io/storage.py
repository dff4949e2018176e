"""`UntypedStorage` and `TypedStorage`: a tensor's whole memory, in the order of `stride()`."""

from __future__ import annotations

import mmap
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from nnframe.core import dtypes, hidden, settings
from nnframe.core.device import Device, DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.modes import is_tracing, thread, uncacheable
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.segment import give_memory, vacate
from nnframe.core.spec import ALIGNMENT, Ints, dense_strides, strided
from nnframe.core.storage import Pager, Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DTypeError,
    FileError,
    ShapeError,
    TraceError,
)
from nnframe.ops.creation import empty, finish
from nnframe.ops.io.interop import as_tensor, from_numpy, tensor
from nnframe.ops.registry import export
from nnframe.ops.shape.views import ints

_by_memory: WeakValueDictionary[int, UntypedStorage] = WeakValueDictionary()
_resized: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()  # their sizes as users see them


class _StorageBase:
    """A vector of elements. Its methods are those of a tensor that covers the memory."""

    _dtype: DType

    def untyped(self) -> UntypedStorage:
        raise NotImplementedError

    def _like(self, storage: UntypedStorage) -> Self:
        """Return `storage` with this one's class and elements."""
        raise NotImplementedError

    def _vector(self, dtype: DType | None = None) -> Tensor:
        storage, dtype = self.untyped(), dtype or self._dtype
        return _view(storage, dtype, 0, (storage._nbytes // dtype.itemsize,), (1,))

    def _converted(self, vector: Tensor) -> Self:
        storage = untyped_storage(vector)
        return self if storage is self.untyped() else self._like(storage)

    @property
    def device(self) -> Device:
        return self.untyped()._device

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def _cdata(self) -> int:
        return id(self.untyped()._memory)

    def nbytes(self) -> int:
        return self.untyped()._nbytes

    def element_size(self) -> int:
        return self._dtype.itemsize

    def size(self) -> int:
        return self.nbytes() // self.element_size()

    __len__ = size

    def data_ptr(self) -> int:
        storage = self.untyped()
        if not storage._nbytes:
            return 0
        is_hidden = hidden.is_hidden(storage._memory.spec)
        return (hidden.whole(storage._memory) if is_hidden else self._vector()).data_ptr()

    def __getitem__(self, index: int | slice) -> Any:
        """Return an element, or a storage that borrows a range of this one's memory."""
        if not isinstance(index, slice):
            return self._vector()[operator.index(index)].item()
        if index.step not in (None, 1):
            raise ArgumentError(f"a slice of a storage has the step 1, not {index.step}.")
        part = self._vector()[index]
        if part.is_meta or not len(part):
            return self._converted(part.clone())
        return self._converted(as_tensor(part.cupy() if part.is_cuda else part.numpy()))

    def __setitem__(self, index: int | slice, value: complex) -> None:
        self._vector()[index] = value

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist()

    def tolist(self) -> Any:
        return self._vector().tolist()

    def fill_(self, value: complex) -> Self:
        self._vector().fill_(value)
        return self

    def copy_(self, source: _StorageBase, non_blocking: bool = False) -> Self:
        """Copy the bytes of a storage of the same size."""
        if not isinstance(source, _StorageBase):
            raise DTypeError(f"copy_: expected a storage, not {type(source).__name__}.")
        if source.nbytes() != self.nbytes():
            raise ShapeError(
                f"copy_: a storage of {self.nbytes()} bytes cannot take {source.nbytes()}."
            )
        self._vector(dtypes.uint8).copy_(source._vector(dtypes.uint8), non_blocking)
        return self

    def clone(self) -> Self:
        return self._converted(self._vector().clone())

    __copy__ = clone

    def to(self, *, device: DeviceLike, non_blocking: bool = False) -> Self:
        return self._converted(self._vector().to(device, non_blocking=non_blocking))

    def cpu(self) -> Self:
        return self.to(device="cpu")

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Self:
        return self._converted(self._vector().cuda(device, non_blocking))

    def pin_memory(self) -> Self:
        return self._converted(self._vector().pin_memory())

    def is_pinned(self) -> bool:
        return self.untyped()._memory.page_locked

    def resizable(self) -> bool:
        memory = self.untyped()._memory
        return not (memory.shared or memory.readonly or memory.page_locked)

    def resize_(self, size: int) -> Self:
        """Keep the first `size` elements. Any more are uninitialised, and 0 frees the memory."""
        if operator.index(size) < 0:
            raise ArgumentError(f"resize_: a size cannot be negative, but is {size}.")
        if size * self.element_size() != self.nbytes():
            _resize(self.untyped(), size * self.element_size())
        return self

    def __repr__(self) -> str:
        return f"[nnframe.{type(self).__name__}(device={self.device}) of size {len(self)}]"


class UntypedStorage(_StorageBase):
    """The bytes that a tensor and its views share. It is made from a size or from bytes."""

    _dtype = dtypes.uint8
    _memory: Storage
    _device: Device

    def __new__(cls, data: int | Sequence[int] = 0, *, device: DeviceLike | None = None) -> Any:
        make = empty if isinstance(data, int | np.integer) else _from_bytes
        return untyped_storage(make(data, dtype=dtypes.uint8, device=device or "cpu"))

    @property
    def _nbytes(self) -> int:
        return _resized.get(self._memory, self._memory.nbytes)

    def untyped(self) -> UntypedStorage:
        return self

    def _like(self, storage: UntypedStorage) -> Any:
        return storage

    def __reduce__(self) -> tuple[Any, ...]:
        """Go as a tensor, so that other tensors in the same pickle or deep copy still share it."""
        return operator.methodcaller("untyped_storage"), (self._vector(),)

    @staticmethod
    def from_buffer(
        buffer: Any,
        byte_order: str | None = None,
        count: int = -1,
        offset: int = 0,
        *,
        dtype: DType,
    ) -> UntypedStorage:
        """Copy `count` elements from `offset` bytes on, into this machine's byte order."""
        dtype = dtypes.checked(dtype)
        if dtype.itemsize > 1 and byte_order not in ("big", "little", "native"):
            raise ArgumentError(
                f'from_buffer: byte_order must be "big", "little" or "native", not {byte_order!r}.'
            )
        words = np.frombuffer(buffer, dtype.numpy, count, offset).view(np.uint8).copy()
        if byte_order not in (None, "native", sys.byteorder):
            words.view(f"u{dtype.to_real().itemsize}").byteswap(inplace=True)
        return untyped_storage(from_numpy(words))

    @staticmethod
    def from_file(
        filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Map a file's first bytes. If `shared`, writes reach the file, which grows to fit."""
        with open(filename, "a+b" if shared else "rb") as file:
            if (size := file.seek(0, os.SEEK_END)) < nbytes:
                if not shared:
                    raise FileError(f"from_file: {filename} has {size} bytes, not {nbytes}.")
                file.truncate(nbytes)
            access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
            memory = mmap.mmap(file.fileno(), nbytes, access=access) if nbytes else bytearray()
        return untyped_storage(from_numpy(np.frombuffer(memory, np.uint8)))


class _Freed(Pager):
    """The pager of storages that were resized to nothing."""

    def page_in(self, storage: Storage) -> None:
        raise ShapeError(
            "this tensor has no memory, as its storage was resized to 0. Resize that again first."
        )


_FREED = _Freed()


def _resize(storage: UntypedStorage, nbytes: int) -> None:
    """The memory is freed or grows, but never shrinks, so that no older tensor reaches past it."""
    memory, backend = storage._memory, backend_of(storage.device)
    if thread.recorder is not None:
        raise TraceError("resize_: a storage cannot be resized under vmap, scan or an export.")
    if not storage.resizable():
        raise ShapeError("resize_: this memory is pinned, or shared with an array or a process.")
    if hidden.is_hidden(memory.spec) and nbytes not in (0, memory.nbytes):
        raise ShapeError(
            f"resize_: this storage is channels-last inside, and has 0 or {memory.nbytes} bytes."
        )
    if storage.device.type != "meta" and not 0 < nbytes <= memory.nbytes * bool(len(storage)):
        kept = storage._vector().clone() if nbytes and len(storage) else None
        vacate(memory, _FREED)
        memory.generation += 1
        if nbytes:
            _resized[memory], memory.nbytes = 0, max(nbytes, memory.nbytes)
            give_memory(memory, backend.allocation, backend.pager)
        if kept is not None:
            version = memory.version  # as no value changes
            wrap(memory, kept._spec).copy_(kept)
            memory.version = version
    _resized[memory] = nbytes


def _from_bytes(data: Any, **options: Any) -> Tensor:
    return tensor(list(data), **options).view(-1)


class TypedStorage(_StorageBase):
    """An `UntypedStorage` that counts and indexes elements of a dtype."""

    def __init__(
        self,
        data: int | Sequence[complex] = 0,
        *,
        dtype: DType | None = None,
        device: DeviceLike | None = None,
        wrap_storage: UntypedStorage | None = None,
    ) -> None:
        self._dtype = dtypes.checked(dtype or settings.current.default_dtype)
        if wrap_storage is None:
            make = empty if isinstance(data, int | np.integer) else tensor
            wrap_storage = untyped_storage(make(data, dtype=self._dtype, device=device or "cpu"))
        self._untyped_storage = wrap_storage

    @property
    def dtype(self) -> DType:
        return self._dtype

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    def _like(self, storage: UntypedStorage) -> Self:
        return type(self)(dtype=self._dtype, wrap_storage=storage)

    def copy_(self, source: _StorageBase, non_blocking: bool = False) -> Self:
        if isinstance(source, TypedStorage) and source.dtype is not self.dtype:
            raise DTypeError(
                f"copy_: a storage of {self.dtype.name} cannot take one of {source.dtype.name}. "
                "Copy tensors to convert values, or use untyped() to copy bytes."
            )
        return super().copy_(source, non_blocking)


def _view(storage: UntypedStorage, dtype: DType, offset: int, shape: Ints, steps: Ints) -> Tensor:
    """Return a tensor on the storage. A hidden layout is reached through a mirror."""
    uncacheable()
    memory, start = storage._memory, offset * dtype.itemsize
    if len(shape) != len(steps) or min((offset, *steps)) < 0:
        raise ArgumentError(
            "set_: each size needs a stride, and neither they nor the offset may be negative: "
            f"{shape}, {steps}, {offset}."
        )
    if hidden.is_hidden(memory.spec):
        root = hidden.whole(memory)
        order = hidden.logical_spec(root._spec, 0).order
        memory = root.permute(order).view(-1)._storage
    address = memory.resident_address + start
    spec = strided(shape, steps, steps, dtype, storage.device, address % ALIGNMENT == 0)
    if spec.numel and start + spec.nbytes > storage._nbytes:
        if not storage.resizable() or memory is not storage._memory:
            raise ShapeError(
                f"set_: {spec} with the strides {steps} and the offset {offset} needs "
                f"{start + spec.nbytes} bytes, but the storage has {len(storage)}, and cannot grow."
            )
        storage.resize_(start + spec.nbytes)
    if spec.numel and address % dtype.to_real().itemsize:  # kernels need whole elements aligned
        raw = _view(storage, dtypes.uint8, start, (spec.nbytes,), (1,)).clone()
        return wrap(raw._storage, spec.but(aligned=True))
    return wrap(memory, spec, start)


@export(only="Tensor", cached=False)
def untyped_storage(self: Tensor) -> UntypedStorage:
    """Return the memory that this tensor shares with its views."""
    uncacheable()
    if is_tracing() or ((pager := self._storage.pager) is not None and not pager.has_values):
        raise TraceError("a tensor has no storage under vmap, scan or an export.")
    memory = hidden.origin(self._storage)
    if (result := _by_memory.get(id(memory))) is None:
        result = _by_memory[id(memory)] = object.__new__(UntypedStorage)
        result._memory, result._device = memory, self.device
    return result


@export(only="Tensor", cached=False)
def storage(self: Tensor) -> TypedStorage:
    return TypedStorage(dtype=self.dtype, wrap_storage=untyped_storage(self))


@export(cached=False, out=False)
def is_storage(obj: object) -> bool:
    return isinstance(obj, _StorageBase)


@export(cached=False, out=False)
def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: DType | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a vector of `size` elements on a mapped file."""
    dtype = dtypes.checked(dtype or settings.current.default_dtype)
    mapped = UntypedStorage.from_file(filename, bool(shared), (size or 0) * dtype.itemsize)
    return finish(mapped._vector(dtype), requires_grad=requires_grad)


@export(only="Tensor", cached=False)
def set_(
    self: Tensor,
    source: Tensor | UntypedStorage | TypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Make this tensor a view of other memory: all of `source`, or a strided part of it."""
    source = self.new_empty(0) if source is None else source
    if not isinstance(source, Tensor | _StorageBase):
        raise DTypeError(f"set_: expected a tensor or a storage, not {type(source).__name__}.")
    if thread.grad and self.requires_grad and self.is_leaf:
        raise AutogradError("set_: this leaf requires grad. Use `with nnframe.no_grad():`.")
    if (dtype := getattr(source, "dtype", self.dtype)) is not self.dtype:
        raise DTypeError(f"set_: a {self.dtype.name} tensor cannot take {dtype.name} memory.")
    if source.device != self.device:
        raise DeviceError(f"set_: a tensor on {self.device} cannot take memory on {source.device}.")
    if size is None and (storage_offset or stride is not None):
        raise ArgumentError("set_: an offset or strides need a size.")
    is_taped = thread.grad and isinstance(source, Tensor) and source.requires_grad
    if size is None:
        view = source if isinstance(source, Tensor) else source._vector(dtype)
        view = view.expand(view.shape) if is_taped else view
    else:
        shape = ints("set_", size)
        steps = ints("set_", stride) if stride else dense_strides(shape)
        if not isinstance(source, Tensor):
            view = _view(source.untyped(), dtype, storage_offset, shape, steps)
        elif is_taped:
            view = source.as_strided(shape, steps, storage_offset + source.storage_offset())
        else:
            offset = storage_offset + source.storage_offset()
            view = _view(untyped_storage(source), dtype, offset, shape, steps)
    if is_taped and view._base is self:
        raise AutogradError("set_: a tensor cannot become a view of itself while it has a history.")
    self.data = view
    self._base, self._base_edge = (view._base, view._base_edge) if is_taped else (None, None)
    if thread.grad:
        self._edge = view._edge
    return self


@export(only="Tensor", cached=False)
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Tell whether both tensors are the same view of the same memory."""
    ours, theirs = (
        (untyped_storage(x), x.storage_offset(), x.shape, x.stride()) for x in (self, tensor)
    )
    return ours == theirs
