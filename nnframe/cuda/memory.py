"""Statistics and limits of a GPU's memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnframe.core.device import Device, DeviceLike, resolve
from nnframe.core.runtime.backend import backend_of, backends
from nnframe.errors import ArgumentError, DeviceError

if TYPE_CHECKING:
    from nnframe.backends.common.allocator import Allocator


def _allocator(device: DeviceLike | None) -> Allocator:
    place = resolve("cuda" if device is None else device)
    if (allocator := backend_of(place).allocator) is None:
        raise DeviceError(f'expected a GPU, such as "cuda" or "cuda:0", but got "{place}".')
    return allocator


def _is_unused(device: DeviceLike | None) -> bool:
    """Return whether no GPU is in use. Programs ask for statistics even if there is none."""
    wants_gpu = Device("cuda" if device is None else device).type == "cuda"
    return wants_gpu and not any(backend.allocator for backend in backends.values())


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Return the other functions' figures, and "num_ooms", "num_evictions" and "evicted_bytes"."""
    if _is_unused(device):
        return {}
    (allocator := _allocator(device)).measure()
    return allocator.counts | {
        "allocated_bytes.all.current": allocator.used(),
        "allocated_bytes.all.peak": allocator.peak,
        "reserved_bytes.all.current": allocator.reserved(),
        "reserved_bytes.all.peak": allocator.peak_reserved,
    }


def memory_allocated(device: DeviceLike | None = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: DeviceLike | None = None) -> int:
    """Return the bytes that are allocated or cached."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    if not _is_unused(device):
        allocator = _allocator(device)
        allocator.peak = allocator.peak_reserved = 0
        allocator.measure()


def reset_accumulated_memory_stats(device: DeviceLike | None = None) -> None:
    """Set the counts of failures and evictions to 0."""
    if not _is_unused(device):
        allocator = _allocator(device)
        allocator.counts = dict.fromkeys(allocator.counts, 0)


def set_memory_limit(nbytes: int | None, device: DeviceLike | None = None) -> None:
    """Reserve no more than this. Past it, tensors move to the host. None lifts the limit."""
    if nbytes is not None and not (isinstance(nbytes, int | float) and 1 <= nbytes < 2**63):
        raise ArgumentError(f"set_memory_limit: expected bytes above 0 or None, not {nbytes!r}.")
    _allocator(device).set_limit(nbytes and int(nbytes))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike | None = None) -> None:
    if not 0 < fraction <= 1:
        raise ArgumentError(f"the fraction must be above 0 and at most 1, not {fraction}.")
    set_memory_limit(int(fraction * _allocator(device).total()), device)


def set_memory_caching(enabled: bool, device: DeviceLike | None = None) -> None:
    """Without caching, a tensor's memory goes back to the driver at once. That is slow."""
    allocator = _allocator(device)
    allocator.caching = bool(enabled)
    allocator.release()
