"""The memory that a tensor and all its views share."""

from __future__ import annotations

import weakref
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnframe.core.modes import uncacheable
from nnframe.core.spec import Spec

if TYPE_CHECKING:
    from weakref import WeakSet

    from numpy.typing import NDArray

    from nnframe.core.hidden import Mirror
    from nnframe.core.runtime.segment import Segment

    Array = NDArray[Any]
else:
    Array = np.ndarray

_clock = 0  # counts pins, which orders storages for LRU eviction
_searches = 0
_UNUSED = (1 << 63) - 1  # a storage that is about to be filled is the last to be evicted


class Pager:
    """The registry of a device's storages. A subclass evicts them to the host and back."""

    has_values = True  # False if a storage stands for many, as under `vmap`

    def __init__(self) -> None:
        self.registry: set[weakref.ref[Storage]] = set()
        self.forget = self.registry.discard

    def page_in(self, storage: Storage) -> None:
        """Give the storage its address back, if it has been evicted."""
        raise NotImplementedError


class Storage:
    """One allocation. It can be evicted and move, so each launch reads its address afresh."""

    def __init__(self, owner: object, address: int, nbytes: int, spec: Spec | None = None) -> None:
        self._bind(owner, address, nbytes, spec)

    def _bind(self, owner: object, address: int, nbytes: int, spec: Spec | None) -> None:
        self.owner = owner
        self.resident_address = address  # 0 while it is evicted
        self.nbytes = nbytes
        self.spec = spec  # of its first tensor, which maps the physical layout to the logical

        self.version = 0  # counts writes, so that the tape notices a change to what it saved
        self.born = 0  # the tape's serial number at allocation, for activation checkpointing
        self.generation = 0  # counts new `.data` and new arrays on it, which `version` misses
        self.trainable = False  # what requires_grad was last set to, on any of its tensors
        self.literal: bytes | None = None  # the values, if a traced function made it from Python's
        self.readonly = False  # borrowed from an array that may not be written
        self.shared = False  # exported or imported, so it can change behind our back
        self.leases = 0  # the arrays on it, if it is shared only while one of them lives
        self.addressed = False  # `data_ptr()` has given it away, so `version` may miss a write
        self.page_locked = False  # host memory that a GPU can copy asynchronously
        self.claimed = False  # someone else may hold it, so backward must not make it a `.grad`

        self.mirror: Mirror | None = None  # set if this is a copy that stands in for a view
        self.mirrors: WeakSet[Storage] | None = None  # the copies that stand in for views of this
        self.export: Storage | None = None  # the copy in logical order for other libraries

        self.pager: Pager | None = None  # set if it can be evicted
        self.pins = 0  # launches under way, and programs, that need it to stay where it is
        self.last_used = _UNUSED
        self.is_saved = False  # the tape has saved it for backward
        self.evicted: Storage | None = None  # its bytes, while they are on the host

        self.segment: Segment | None = None  # set while deferred launches use it
        self.slot = self.slot_offset = 0  # its number in that segment, and where that slot starts
        self.visit = 0  # the last search for repeated storages that has met it
        self.listed_at = 0  # its place in the last inventory that has listed it

    @property
    def address(self) -> int:
        uncacheable()  # its caller reads or writes the memory by itself
        if self.segment is not None:
            self.segment.flush()
        while not self.resident_address and self.pager is not None:
            self.pager.page_in(self)
        return self.resident_address


class Lease:
    """The owner of an array on a storage's memory. The storage is shared while any lease lives."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.is_counted = storage, storage.leases > 0 or not storage.shared
        storage.leases += self.is_counted
        storage.generation += 1
        storage.shared = True

    def __del__(self) -> None:
        storage = self.storage
        if self.is_counted:
            storage.leases -= 1
            storage.shared = storage.leases > 0 or storage.export is not None


def new_storage(owner: object, address: int, nbytes: int, spec: Spec | None) -> Storage:
    """Do what `Storage(...)` does, without the cost of calling a class."""
    storage = Storage.__new__(Storage)
    storage._bind(owner, address, nbytes, spec)
    return storage


def next_search() -> int:
    """Return the `visit` for a new search. A storage with that or a later one may be a repeat."""
    global _searches
    _searches += 1
    return _searches


def register(storage: Storage, pager: Pager | None) -> Storage:
    """Make a new storage a candidate for eviction, if its device has a pager."""
    if pager is not None:
        storage.pager = pager
        pager.registry.add(weakref.ref(storage, pager.forget))
    return storage


def pin(storage: Storage) -> None:
    """Keep a storage from being evicted until `unpin`, and mark it as recently used."""
    global _clock
    _clock += 1
    storage.pins += 1
    storage.last_used = _clock


def unpin(storages: list[Storage]) -> None:
    for storage in storages:
        storage.pins -= 1


def pinned(storages: list[Storage]) -> list[Storage]:
    for storage in storages:
        pin(storage)
    return storages


def host_array(owner: object, address: int, spec: Spec, readonly: bool = False) -> Array:
    """Return host memory as a NumPy array that keeps `owner` alive."""
    if spec.numel == 0:
        return np.empty(spec.shape, spec.dtype.numpy)
    layout = {"data": (address, readonly), "shape": (spec.nbytes,), "typestr": "|u1", "version": 3}
    raw = np.asarray(SimpleNamespace(owner=owner, __array_interface__=layout))
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, raw, strides=strides)
