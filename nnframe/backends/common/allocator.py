"""A device's allocator: statistics, a limit and eviction on top of a back end's memory pool."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from nnframe.backends.common import eviction
from nnframe.backends.common.memory_report import describe_storages, size_text
from nnframe.core.device import Device
from nnframe.core.runtime.backend import Memory
from nnframe.core.tensor import Tensor
from nnframe.errors import OutOfMemoryError

ROUNDING = 512  # bytes that a pool may add to a request
HEADROOM = 512 << 20  # bytes, or a sixteenth of a small device, for what lives outside the pool
LISTED = 5  # tensors in an error


class Allocator(ABC):
    """The base of a device's allocator. A back end implements the abstract methods on its pool."""

    failures: tuple[type[Exception], ...] = ()  # what its libraries raise if they lack memory

    def __init__(self, device: Device) -> None:
        self.device = device
        self.limit: int | None = None
        self.caching = True
        self.peak = self.peak_reserved = 0
        self.counts = {"num_ooms": 0, "num_evictions": 0, "evicted_bytes": 0}
        self.below_peak = 0  # `used` is at least so far under `peak`, so it need seldom be asked
        self.evictor, self._warned = eviction.Evictor(device, self.to_host), False

    @abstractmethod
    def take(self, nbytes: int) -> Memory:
        """Allocate from the pool, or raise MemoryError if freeing its cache does not make room."""

    @abstractmethod
    def used(self) -> int: ...

    @abstractmethod
    def reserved(self) -> int:
        """Return the bytes that are used or cached."""

    @abstractmethod
    def total(self) -> int:
        """Return the size of the device's memory."""

    def free(self) -> int:
        """Return the bytes of the device that neither the pool nor anything else has taken."""
        return self.total()

    def can_wait(self) -> bool:
        """Return whether `wait` may be called now."""
        return True

    @abstractmethod
    def restrict(self, nbytes: int | None) -> None:
        """Bound what the pool reserves."""

    @abstractmethod
    def release(self) -> None:
        """Give the cache back to the device."""

    @abstractmethod
    def wait(self) -> None:
        """Block until the work of all streams is done."""

    def to_host(self, x: Tensor) -> Tensor:
        """Copy evicted bytes to the host. The copy is complete on return."""
        return x.cpu()

    def allocate(self, nbytes: int) -> Memory:
        if self._is_hopeless(nbytes) or (memory := self._try(nbytes)) is None:
            memory = self._make_room(nbytes)
        self.below_peak -= nbytes + ROUNDING
        if self.below_peak < 0:
            self.measure()
        return memory if self.caching else _Uncached(memory, self)

    def measure(self) -> None:
        self.peak = max(self.peak, used := self.used())
        self.below_peak = self.peak - used
        self.peak_reserved = max(self.peak_reserved, self.reserved())

    def set_limit(self, nbytes: int | None) -> None:
        self.limit = nbytes
        self.restrict(nbytes)
        self.measure()
        self.release()

    @property
    def capacity(self) -> int:
        return min(self.limit or self.total(), self.total())

    def _make_room(self, nbytes: int) -> Memory:
        with eviction.lock:
            if nbytes <= self.capacity and (memory := self._evict_for(nbytes)) is not None:
                self._warn_once()
                return memory
        raise self._failure(f"{nbytes:,} bytes ({size_text(nbytes)}) were asked for")

    @contextmanager
    def headroom(self) -> Iterator[None]:
        """Make room for a block that may take memory outside the pool.

        Kernels' code, libraries' handles and graphs live there. The room is made beforehand, as a
        library that runs out does not always say so, and may not recover.
        """
        wanted = min(HEADROOM, self.total() // 16)
        is_short = self.free() < wanted and self.can_wait() and not self._clear(wanted)
        try:
            yield
        except self.failures as error:
            if not is_short or isinstance(error, OutOfMemoryError):
                raise
            left = size_text(self.free())
            raise self._failure(f"the {left} that are free do not hold a new kernel") from error

    def _clear(self, nbytes: int) -> bool:
        """Free the cache, and then evict, until the device has so many bytes free."""

        def has_room() -> bool:
            self.release()
            return self.free() >= nbytes

        with eviction.lock:
            is_clear = has_room() or any(has_room() for _ in self._evict(nbytes - self.free()))
        self._warn_once()
        return is_clear

    def _evict(self, portion: int) -> Iterator[None]:
        """Move tensors out, and pause after each `portion` of bytes and at the end."""
        self.wait()
        freed = 0
        for size in self.evictor.evictions():
            self.counts["num_evictions"] += 1
            self.counts["evicted_bytes"] += size
            if (freed := freed + size) >= portion:
                yield
                freed = 0
        yield

    def _evict_for(self, nbytes: int) -> Memory | None:
        """Evict until an allocation succeeds, in large portions, as a pool is slow to refuse."""
        for _ in self._evict(max(nbytes, self.capacity // 16)):
            if (memory := self._try(nbytes)) is not None:
                return memory
        return None

    def _is_hopeless(self, nbytes: int) -> bool:
        """Return whether the pool is sure to refuse, which would cost it a garbage collection."""
        is_full = self.limit and self.counts["num_evictions"]
        return bool(is_full and self.used() + nbytes > self.capacity)

    def _try(self, nbytes: int) -> Memory | None:
        try:
            return self.take(nbytes)
        except MemoryError:
            return None

    def _warn_once(self) -> None:
        if self.counts["num_evictions"] and not self._warned:
            self._warned = True
            warnings.warn(
                f"{self.device} is full, so tensors move to the host and back, which is slow. "
                "A smaller batch, autocast or nnframe.utils.checkpoint needs less memory.",
                RuntimeWarning,
                stacklevel=2,
            )

    def require(self, nbytes: int) -> None:
        """Refuse a compiled program that cannot fit even if all else is moved out."""
        if nbytes > self.capacity:
            raise OutOfMemoryError(
                f"{self.device} is too small for a program that needs {size_text(nbytes)} at once."
            )

    def _failure(self, need: str) -> Exception:
        self.counts["num_ooms"] += 1
        lines = [
            f"{self.device} is out of memory: {need}. The limit is {size_text(self.capacity)}, "
            f"of which {size_text(self.used())} are in use. Use a smaller batch or model. "
            "The largest live tensors:"
        ]
        largest = sorted(self.evictor.live(), key=lambda storage: -storage.nbytes)[:LISTED]
        lines += describe_storages(largest)
        return OutOfMemoryError("\n".join(lines) + " none." * (not largest))


class _Uncached:
    """Memory that goes back to the device with its last tensor."""

    def __init__(self, memory: Memory, allocator: Allocator) -> None:
        self.ptr, self._memory, self._allocator = memory.ptr, memory, allocator

    def __del__(self) -> None:
        del self._memory
        self._allocator.release()
