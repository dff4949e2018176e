"""Moving storages from a full device to the host, and back when they are used."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

from nnframe.core import dtypes
from nnframe.core.device import CPU, Device
from nnframe.core.dispatch import transfer
from nnframe.core.modes import unobserved
from nnframe.core.spec import dense
from nnframe.core.storage import Pager, Storage
from nnframe.core.tensor import Tensor, wrap

lock = threading.RLock()


def _turn(storage: Storage) -> tuple[bool, float]:
    """Return the eviction order: saved activations first, and then the least recently used."""
    return not storage.is_saved or storage.trainable, storage.last_used


class Evictor(Pager):
    """The registry of a device's storages, which evicts them and pages them back in."""

    def __init__(self, device: Device, to_host: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.device, self.to_host = device, to_host

    def live(self) -> list[Storage]:
        return [storage for ref in list(self.registry) if (storage := ref()) and storage.nbytes]

    def evictions(self) -> Iterator[int]:
        """Move out one storage after another, and yield each one's size.

        The caller holds the lock, and the device is idle.
        """
        for storage in sorted(self.live(), key=_turn):
            if storage.resident_address and self._evict(storage):
                yield storage.nbytes

    def _evict(self, storage: Storage) -> bool:
        """Move a storage to the host unless it is pinned. Its users wait for the lock."""
        address, storage.resident_address = storage.resident_address, 0
        try:
            if not (storage.pins or storage.shared or storage.addressed):
                spec = dense((storage.nbytes,), dtypes.uint8, self.device)
                with unobserved():
                    bare = Storage(storage.owner, address, storage.nbytes)
                    storage.evicted = self.to_host(wrap(bare, spec))._storage
                storage.owner = None
        finally:
            if storage.evicted is None:
                storage.resident_address = address
        return storage.evicted is not None

    def page_in(self, storage: Storage) -> None:
        with lock, unobserved():
            if (host := storage.evicted) is not None:
                spec = dense((storage.nbytes,), dtypes.uint8, CPU)
                back = transfer(wrap(host, spec), self.device)._storage
                storage.owner, storage.resident_address = back.owner, back.address
                storage.evicted = None
