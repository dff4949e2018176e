"""The allocator of a GPU, on free lists and CuPy's pool. Both cache for each stream."""

from __future__ import annotations

from typing import Any

import cupy

from nnframe.backends.common.allocator import Allocator
from nnframe.backends.cuda import device_count
from nnframe.backends.cuda.runtime.device import (
    api,
    current_device,
    empty_cache,
    get_current_stream,
    on_device,
    properties,
    release_finished,
    synchronize,
)
from nnframe.backends.cuda.runtime.free_list import FreeList
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.backends.cuda.runtime.transfer import Pinned
from nnframe.core.device import CPU, Device
from nnframe.core.runtime.backend import Memory
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap


class CupyAllocator(FreeList, Allocator):
    """Calling it allocates by way of the free lists, and `allocate` without them."""

    take = staticmethod(cupy.cuda.alloc)  # on the current device
    failures = MemoryError, LibraryError, api.CUDARuntimeError

    def __init__(self, device: Device) -> None:
        FreeList.__init__(self, device.index if device_count() > 1 else None)
        Allocator.__init__(self, device)

    def allocate(self, nbytes: int) -> Memory:
        if current_device() == self.device.index:
            return Allocator.allocate(self, nbytes)
        with on_device(self.device.index):
            return self(nbytes)

    def _make_room(self, nbytes: int) -> Memory:
        had_blocks = self.cached
        self.pause()  # what is evicted has to reach the pool
        memory = self._try(nbytes) if had_blocks else None
        return super()._make_room(nbytes) if memory is None else memory

    def _pool(self, method: str, *args: int) -> Any:
        with on_device(self.device.index):
            return getattr(cupy.get_default_memory_pool(), method)(*args)

    def used(self) -> int:
        return int(self._pool("used_bytes")) - self.cached

    def reserved(self) -> int:
        return int(self._pool("total_bytes"))

    def total(self) -> int:
        return int(properties(self.device.index)["totalGlobalMem"])

    def free(self) -> int:
        with on_device(self.device.index):
            return int(api.memGetInfo()[0])

    def can_wait(self) -> bool:
        return not get_current_stream().is_capturing()

    def restrict(self, nbytes: int | None) -> None:
        self._pool("set_limit", nbytes or 0)

    def release(self) -> None:
        self.measure()  # the peak of what is reserved may be now
        with on_device(self.device.index):
            release_finished()
            self.flush()
            empty_cache()

    def wait(self) -> None:
        with on_device(self.device.index):
            synchronize()

    def to_host(self, x: Tensor) -> Tensor:
        """Copy into pinned memory, which is faster and is cached for the next step."""
        try:
            memory = Pinned(x.nbytes)
        except MemoryError:
            return super().to_host(x)
        api.memcpy(memory.ptr, x._storage.address, x.nbytes, api.memcpyDeviceToHost)
        return wrap(Storage(memory, memory.ptr, x.nbytes), x._spec.but(device=CPU))
