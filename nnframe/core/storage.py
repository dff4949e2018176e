"""The memory that a tensor and all its views share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nnframe.core import edits
from nnframe.core.spec import Spec

if TYPE_CHECKING:
    from weakref import WeakSet

    from numpy.typing import NDArray

    from nnframe.core.hidden import Mirror

    Array = NDArray[Any]
else:
    Array = np.ndarray

_tick = itertools.count(1).__next__


class Pager(Protocol):
    """Moves storages off a full device."""

    def page_in(self, storage: Storage) -> None:
        """Give the storage its address back, if it has been evicted."""


class Storage:
    """`address` is read afresh at each launch; nothing else keeps a pointer."""

    version = 0  # counts writes, so that the tape notices a change to what it saved
    born = 0  # the tape's serial number when it was made, where a checkpoint may need to know
    generation = 0  # counts changes to its tensors that a trace cannot follow
    trainable = False  # what requires_grad was last set to, on any of its tensors
    literal: bytes | None = None  # the values, if a traced function made it from Python's
    readonly = False  # borrowed from an array that may not be written
    shared = False  # exported or imported, so it can change behind our back
    addressed = False  # `data_ptr()` has given it away, so a write may leave `version` as it is
    page_locked = False  # host memory that a GPU can copy asynchronously
    claimed = False  # someone else may hold it, so backward must not hand it out as a `.grad`
    mirror: Mirror | None = None  # set if this is a copy that stands in for a view
    mirrors: WeakSet[Storage] | None = None  # the copies that stand in for views of this
    export: Storage | None = None  # the copy in logical order that other libraries were given

    pager: Pager | None = None  # set if it can be evicted
    pins = 0  # launches under way, and programs, that need it to stay where it is
    last_used: float = math.inf  # until then there is nothing to keep, and it is about to be filled
    is_saved = False  # for backward
    evicted: Storage | None = None  # its bytes, while they are on the host

    def __init__(self, owner: object, address: int, nbytes: int, spec: Spec | None = None) -> None:
        self.owner = owner
        self.resident_address = address  # 0 while it is evicted
        self.nbytes = nbytes
        self.spec = spec  # of the tensor that it was allocated for, which relates the two orders

    @property
    def address(self) -> int:
        while not (address := self.resident_address) and self.pager is not None:
            self.pager.page_in(self)
        return address

    def rebind(self) -> None:
        self.generation += 1
        edits.note()


def pin(storages: Iterable[Storage]) -> None:
    """Keep these from being evicted until `unpin`, and count that as a use."""
    now = _tick()
    for storage in storages:
        storage.pins += 1
        storage.last_used = now


def unpin(storages: Iterable[Storage]) -> None:
    for storage in storages:
        storage.pins -= 1


def host_array(owner: object, address: int, spec: Spec, readonly: bool = False) -> Array:
    """Host memory as a NumPy array that keeps `owner` alive."""
    if spec.numel == 0:
        return np.empty(spec.shape, spec.dtype.numpy)
    layout = {"data": (address, readonly), "shape": (spec.nbytes,), "typestr": "|u1", "version": 3}
    raw = np.asarray(SimpleNamespace(owner=owner, __array_interface__=layout))
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, raw, strides=strides)
