"""Devices, streams, events and the memory pool. They are CuPy's, so both libraries share them."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import cupy
from cupy.cuda import Device as on_device
from cupy.cuda import Event, Stream, get_current_stream, get_elapsed_time
from cupy.cuda import runtime as api

__all__ = ["Event", "Stream", "api", "get_current_stream", "get_elapsed_time", "on_device"]

current_device = api.getDevice
capture_lock = threading.RLock()  # waiting for a whole device would break a capture in any thread
_held: deque[tuple[Event, object]] = deque()


@cache
def properties(index: int) -> dict[str, Any]:
    return dict(api.getDeviceProperties(index))


def processors() -> int:
    """The current device's number of multiprocessors."""
    return int(properties(current_device())["multiProcessorCount"])


def capability() -> int:
    """The current device's compute capability, as in 90 for 9.0."""
    card = properties(current_device())
    return int(card["major"] * 10 + card["minor"])


def synchronize() -> None:
    with capture_lock:
        api.deviceSynchronize()


def mark(stream: Stream) -> Event:
    """An event after the work that is now in a stream of the current device."""
    return stream.record(Event(disable_timing=True))


def hold(memory: object, stream: Stream) -> None:
    """Keep memory from its allocator until the work that is now in `stream` is done."""
    release_finished()
    _held.append((mark(stream), memory))


def release_finished() -> None:
    with suppress(IndexError):
        while (oldest := _held.popleft())[0].done:
            pass
        _held.appendleft(oldest)


class Lent:
    """Stands in for the owner of device memory that another stream uses too."""

    def __init__(self, owner: object, index: int, stream: Stream) -> None:
        self.owner, self.index, self.stream = owner, index, stream

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():
            with on_device(self.index):
                hold(self.owner, self.stream)


def empty_cache() -> None:
    release_finished()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
