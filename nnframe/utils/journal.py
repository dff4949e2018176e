"""An undo log of what a block of code does to the tensors and modules that are older than it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from nnframe.core.dispatch import apply
from nnframe.core.modes import Interceptor, RebindListener, Recorder, thread, using
from nnframe.core.node import Edge, next_serial
from nnframe.core.op import Op
from nnframe.core.primitives import COPY
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor


class _Snapshot(NamedTuple):
    owner: Tensor
    region: Tensor  # the owner's memory, which stays the same if its `.data` is set
    values: Tensor
    edge: Edge | None
    version: int


def _storages(values: Sequence[Any]) -> list[Storage]:
    """Return the storages of the dense tensors among the values."""
    return [
        x._storage for x in values if isinstance(x, Tensor) and not (x.is_sparse or x.is_sparse_csr)
    ]


def _entries(owner: Any) -> dict[str, Any]:
    return owner if isinstance(owner, dict) else vars(owner)


class Journal(RebindListener):
    """What the block reads and writes, and the state before it. `ignored` storages are left out."""

    def __init__(self, ignored: Collection[Storage] = ()) -> None:
        self.began, self.recorder, self.ignored = next_serial(), thread.recorder, ignored
        self.read: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()  # with their versions
        self.written: set[Storage] = set()
        self.snapshots: dict[tuple[Storage, object, int], _Snapshot] = {}
        self.rebound: set[int] = set()  # the ids of tensors, modules and registries that are set
        self.bindings: dict[int, tuple[ref[Any], Any]] = {}  # each of those, with what it held

    @contextmanager
    def recording(self) -> Iterator[None]:
        with using(Interceptor(self._intercept), self):
            yield

    def rebinding(self, owner: Any) -> None:
        self.rebound.add(id(owner))
        self._keep_binding(owner)

    def _follows(self, storage: Storage) -> bool:
        return storage.born < self.began and storage.nbytes > 0 and storage not in self.ignored

    def _intercept(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        if op.offset is not None:  # a view neither reads nor writes
            return apply(op, inputs, attrs, into)
        storages = _storages(inputs)
        for storage in storages:
            if self._follows(storage):
                self.read.setdefault(storage, storage.version)
        if into is not None and self._follows(into._storage):
            base = into._base
            owner = base if base is not None and base._storage is into._storage else into
            self.written.add(into._storage)
            self._keep_values(owner, owner.detach())
        result = apply(op, inputs, attrs, into)
        for storage in _storages([result] if isinstance(result, Tensor) else result):
            if into is None and storage not in storages:
                storage.born = next_serial()
        return result

    def _keep_values(self, owner: Tensor, region: Tensor) -> None:
        storage = region._storage
        if (key := (storage, region._spec, region._offset)) not in self.snapshots:
            is_in_scan = thread.recorder is not self.recorder  # copy once, and not in each step
            with using(self.recorder, without=Recorder) if is_in_scan else using():
                values = region.clone()
            self.snapshots[key] = _Snapshot(owner, region, values, owner._edge, storage.version)

    def _keep_binding(self, owner: Any) -> None:
        if id(owner) not in self.bindings or self.bindings[id(owner)][0]() is None:
            held = owner.detach() if isinstance(owner, Tensor) else dict(_entries(owner))
            self.bindings[id(owner)] = (ref(owner), held)

    def forget_unrepeated(self, again: Journal) -> bool:
        """Drop the changes that a second run did not make, and return whether there were any."""
        writes = [key for key in self.snapshots if key[0] not in again.written]
        for key in writes:
            del self.snapshots[key]
        alive = [i for i, (owner, _) in self.bindings.items() if owner() is not None]
        self.bindings = {i: self.bindings[i] for i in alive if i in again.rebound}
        return bool(writes) or len(self.bindings) < len(alive)

    def restore(self, undo: Journal | None = None) -> None:
        """Put back the state before the block. `undo` gets the state that this replaces."""
        with using(without=RebindListener, grad=False):
            for owner, region, values, edge, version in reversed(self.snapshots.values()):
                if undo:
                    undo._keep_values(owner, region)
                apply(COPY, (values,), (region.dtype, None), region)
                owner._edge, region._storage.version = edge, version
            for reference, held in self.bindings.values():
                if (holder := reference()) is None:
                    continue
                if undo:
                    undo._keep_binding(holder)
                if isinstance(holder, Tensor):
                    holder.data = held
                else:
                    _entries(holder).clear()
                    _entries(holder).update(held)
