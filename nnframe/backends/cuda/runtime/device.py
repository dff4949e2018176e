"""Devices, streams, events and the memory pool. They are CuPy's, so both libraries share them."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import cupy
from cupy.cuda import Event, Stream, get_current_stream, get_elapsed_time
from cupy.cuda import runtime as api

from nnframe.backends.cuda import device_count
from nnframe.backends.cuda.runtime import library

__all__ = ["Event", "Stream", "api", "get_current_stream", "get_elapsed_time"]

current_device = api.getDevice  # CUDA's own; the user's is `chosen_device`
capture_lock = threading.RLock()  # waiting for a whole device would break a capture in any thread
_held: deque[tuple[Event, object]] = deque()
_driver = library.find_driver()


class _Thread(threading.local):
    # Maps the current device to the user's, while that has no context and so is not made current.
    deferred: dict[int, int] = {}


_thread = _Thread()


class _ThreadContext(threading.local):
    """Calls of the driver need a context, which the runtime binds to a thread when it is used."""

    @cached_property
    def is_bound(self) -> bool:
        api.memGetInfo()
        return True


thread_context = _ThreadContext()


def has_context(index: int) -> bool:
    """Return whether this process has a context on a GPU, which takes hundreds of megabytes."""
    active = ctypes.c_int()
    _driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(ctypes.c_uint()), ctypes.byref(active))
    return bool(active.value)


def chosen_device() -> int:
    """Return the GPU that "cuda" means in this thread."""
    index: int = current_device()
    return _thread.deferred.get(index, index)


def set_device(index: int) -> None:
    api.setDevice(index)
    _thread.deferred = {}


# Under a launcher, "cuda" means the rank's own GPU from the start, so it leaves GPU 0 alone.
for _name in ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"):
    if _name in os.environ:
        set_device(int(os.environ[_name]) % device_count())
        break


def device_in_use() -> int:
    """Return a GPU for work that any can do: one that has a context, if there is such a one."""
    return next(filter(has_context, (chosen_device(), *range(device_count()))), chosen_device())


class on_device:
    """Makes a GPU the current one inside a `with` block.

    Switching back would create a context on the previous GPU. If that has none, the switch is
    deferred.
    """

    def __init__(self, index: int | None) -> None:
        self.index = index or 0

    def __enter__(self) -> None:
        self.before = chosen_device()
        set_device(self.index)

    def __exit__(self, *error: object) -> None:
        if self.before == self.index or has_context(self.before):
            set_device(self.before)
        else:
            _thread.deferred = {current_device(): self.before}


@cache
def properties(index: int) -> dict[str, Any]:
    return dict(api.getDeviceProperties(index))


def sm_count() -> int:
    """Return the current device's number of streaming multiprocessors (SMs)."""
    return int(properties(current_device())["multiProcessorCount"])


def capability() -> int:
    """Return the current device's compute capability, as in 90 for 9.0."""
    card = properties(current_device())
    return int(card["major"] * 10 + card["minor"])


def synchronize() -> None:
    with capture_lock:
        api.deviceSynchronize()


def record_event(stream: Stream) -> Event:
    """Record an event after the work that is now in a stream of the current device."""
    return stream.record(Event(disable_timing=True))


def keep_alive(memory: object, stream: Stream) -> None:
    """Keep memory from its allocator until the work that is now in `stream` is done."""
    release_finished()
    _held.append((record_event(stream), memory))


def release_finished() -> None:
    if not _held:
        return
    with suppress(IndexError):
        while (oldest := _held.popleft())[0].done:
            pass
        _held.appendleft(oldest)


class CrossStreamOwner:
    """Wraps the owner of memory that another stream uses, and frees it after that stream's work."""

    def __init__(self, owner: object, index: int, stream: Stream) -> None:
        self.owner, self.index, self.stream = owner, index, stream

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():
            with on_device(self.index):
                keep_alive(self.owner, self.stream)


def empty_cache() -> None:
    release_finished()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
