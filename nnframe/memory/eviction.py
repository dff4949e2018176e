"""Moving tensors from a full device to the host, and back when they are used."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.origin import landmarks
from nnframe.core.spec import dense
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.watching import Event, Watcher, unwatched, watchers
from nnframe.memory.ledger import Entries, Entry, census, listed
from nnframe.ops.transfer import transfer
from nnframe.recorder.executable import chained

CALM = 20_000  # after this many launches with room to spare, the order of use is no longer kept
lock = threading.RLock()


class Evicted(Storage):
    """What a storage becomes while it is on the host. Reading its address brings it back."""

    host: Tensor
    device: Device

    @property
    def address(self) -> int:  # type: ignore[override]
        with lock, unwatched():
            if isinstance(self, Evicted):
                back = transfer(self.host, self.device)._storage
                vars(self).update(owner=back.owner, address=back.address)
                self.__class__ = Storage  # type: ignore[assignment]
                del self.host, self.device
        return self.address


def _in_use() -> set[Storage]:
    """The operands of launches under way in any thread, and what compiled programs hold."""
    found = {storage for program in list(chained) for storage in program.captured}
    stacks = (mark for frame in sys._current_frames().values() for mark in landmarks(frame))
    for value in [x for role, names in stacks if role == "launch" for x in list(names.values())]:
        for x in value if isinstance(value, list | tuple) else [value]:
            if isinstance(x, Tensor | Storage):
                found.add(x._storage if isinstance(x, Tensor) else x)
    return found


class Pressure(Watcher):
    """Keeps a device's tensors in their order of use, while its memory is short."""

    splits = False

    def __init__(self, device: Device, to_host: Callable[[Tensor], Tensor]) -> None:
        self.device, self.to_host, self.calm = device, to_host, 0
        self.saved: Entries = WeakKeyDictionary()  # activations, which backward will need
        self.others: Entries = WeakKeyDictionary()

    def begin(self) -> None:
        self.calm = 0
        if self not in watchers:
            self.take_census()
            self.__enter__()

    def take_census(self) -> None:
        for storage, entry, is_saved in census():
            is_new = storage not in self.saved and storage not in self.others
            if is_new and entry.spec.device is self.device:
                (self.saved if is_saved else self.others)[storage] = entry

    def see(self, event: Event, launch: Callable[[], object]) -> None:
        launch()
        with lock:
            for x in (*event.inputs, *event.outputs):
                if x._spec.device is self.device and (storage := x._storage).nbytes:
                    queue = self.saved if storage in self.saved else self.others
                    queue[storage] = queue.pop(storage, Entry(x._spec, event.origin))
            self.calm += 1
            if self.calm == CALM:
                self.__exit__()

    def taped(self, node: OpNode) -> None:
        with lock:
            for storage, *_ in (node.saved or {}).values():
                if not storage.trainable and (entry := self.others.pop(storage, None)):
                    self.saved[storage] = entry

    def live(self) -> list[tuple[Storage, Entry]]:
        return listed(self.saved) + listed(self.others)

    def evictions(self) -> Iterator[int]:
        """Move out one storage after another, and give each one's size. The device must be idle."""
        held = _in_use()
        for storage, _ in self.live():
            if type(storage) is Storage and not storage.shared and storage not in held:
                yield self._evict(storage)

    def _evict(self, storage: Storage) -> int:
        """A thread that wants it from now on waits for the lock. One that has it, keeps it."""
        stand_in = Storage(storage.owner, storage.address, storage.nbytes)
        storage.__class__ = Evicted
        try:
            if storage.shared or (threading.active_count() > 1 and storage in _in_use()):
                return 0
            with unwatched():
                spec = dense((storage.nbytes,), dtypes.uint8, self.device)
                host = self.to_host(wrap(stand_in, spec))
            vars(storage).update(host=host, device=self.device, owner=None)
            return storage.nbytes
        finally:
            if "host" not in vars(storage):
                storage.__class__ = Storage
