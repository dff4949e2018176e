"""The allocator of a GPU, on CuPy's memory pool. That caches for each stream, so reuse is safe."""

from __future__ import annotations

from typing import Any

import cupy

from nnframe.backends.common.allocator import Allocator
from nnframe.backends.cuda.runtime.device import (
    api,
    empty_cache,
    get_current_stream,
    on_device,
    properties,
    synchronize,
)
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.backends.cuda.runtime.transfer import Pinned
from nnframe.core.device import CPU
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap


class CupyAllocator(Allocator):
    take = staticmethod(cupy.cuda.alloc)  # on the current device
    failures = MemoryError, LibraryError, api.CUDARuntimeError

    def _pool(self, method: str, *args: int) -> Any:
        with on_device(self.device.index):
            return getattr(cupy.get_default_memory_pool(), method)(*args)

    def used(self) -> int:
        return int(self._pool("used_bytes"))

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
        with on_device(self.device.index):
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
