"""An undo log of what a block of code does to the tensors and modules that are older than it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from nnframe.core.dispatch import apply, intercepting
from nnframe.core.mode import mode, using
from nnframe.core.node import Edge, next_serial
from nnframe.core.op import Op
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.ops.copy import COPY


class _Snapshot(NamedTuple):
    owner: Tensor
    region: Tensor  # the owner's memory, which stays the same if its `.data` is set
    values: Tensor
    edge: Edge | None
    version: int


def _storages(values: Sequence[Any]) -> list[Storage]:
    tensors = (x for x in values if isinstance(x, Tensor))
    return [x._storage for x in tensors if not (x.is_sparse or x.is_sparse_csr)]


class Journal:
    """What the block reads and writes, and the state before it. `ignored` storages are left out."""

    def __init__(self, ignored: Collection[Storage] = ()) -> None:
        self.began, self.recorder, self.ignored = next_serial(), mode.recorder, ignored
        self.read: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()  # with their versions
        self.written: set[Storage] = set()
        self.snapshots: dict[tuple[Storage, object, int], _Snapshot] = {}
        self.bindings: dict[int, tuple[Any, Any]] = {}  # tensors and dicts, with what they held

    @contextmanager
    def recording(self) -> Iterator[None]:
        outer = mode.rebinding

        def rebinding(*owners: Any) -> None:
            self._keep_bindings(*owners)
            if outer:
                outer(*owners)

        with intercepting(self._intercept), using(rebinding=rebinding):
            yield

    def _follows(self, storage: Storage) -> bool:
        return storage.born < self.began and storage.nbytes > 0 and storage not in self.ignored

    def _intercept(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        if op.offset is not None:  # a view neither reads nor writes
            return apply(op, inputs, attrs, into)
        storages = _storages(inputs)
        for storage in filter(self._follows, storages):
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
            with using(recorder=self.recorder):  # once, and not in each step of a scan
                values = region.clone()
            self.snapshots[key] = _Snapshot(owner, region, values, owner._edge, storage.version)

    def _keep_bindings(self, *owners: Any) -> None:
        for owner in owners:
            if id(owner) not in self.bindings:
                held = owner.detach() if isinstance(owner, Tensor) else owner.copy()
                self.bindings[id(owner)] = (owner, held)

    def restore(self, undo: Journal | None = None) -> None:
        """Put back the state before the block. `undo` gets the state that this replaces."""
        with using(grad=False, rebinding=None):
            for owner, region, values, edge, version in reversed(self.snapshots.values()):
                if undo:
                    undo._keep_values(owner, region)
                apply(COPY, (values,), (region.dtype, None), region)
                owner._edge, region._storage.version = edge, version
            for owner, held in self.bindings.values():
                if undo:
                    undo._keep_bindings(owner)
                if isinstance(owner, Tensor):
                    owner.data = held
                else:
                    owner.clear()
                    owner.update(held)
