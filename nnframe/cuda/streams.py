"""Streams and events."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

from nnframe.backends.cuda import runtime
from nnframe.core.device import Device, DeviceLike
from nnframe.core.modes import BackwardListener, current_thread, flush_deferred
from nnframe.core.node import next_serial
from nnframe.core.tensor import Tensor
from nnframe.cuda.devices import check_device_asserts, device, gpu_index, set_device
from nnframe.errors import ArgumentError, DeviceError, refuse

POOLED_STREAMS = 32  # for each device and priority


def _flush() -> None:
    flush_deferred("a stream or an event is used")


@cache
def _pooled(index: int, priority: int, slot: int) -> Any:
    """Return a pooled stream. None is destroyed, as the allocator caches memory for each."""
    with device(index):
        return runtime.device.Stream(non_blocking=True, priority=priority)


_slots = count()


class Stream:
    """A queue of work on one GPU. Inside `with stream:`, ops go to it."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        index = gpu_index(device)
        self._wrap(index, _pooled(index, priority, next(_slots) % POOLED_STREAMS))

    def _wrap(self, index: int, queue: Any) -> Stream:
        self.device, self.device_index = Device("cuda", index), index
        self.cuda_stream: int = queue.ptr
        self._queue = queue
        self._entered: list[Any] = []
        return self

    def query(self) -> bool:
        _flush()
        with device(self.device):
            return bool(self._queue.done)

    def synchronize(self) -> None:
        _flush()
        with device(self.device):
            self._queue.synchronize()
        check_device_asserts(self.device_index)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def __enter__(self) -> Stream:
        self._entered.append(stream(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.pop().__exit__(*error)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream):
            return NotImplemented
        return (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<nnframe.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A point in a stream. Until it is recorded, it counts as reached."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        refuse("Event", interprocess=interprocess)
        self._timing, self._blocking = enable_timing, blocking
        self._event: Any = None
        self.device: Device | None = None

    def record(self, stream: Stream | None = None) -> None:
        _flush()
        stream = stream or current_stream()
        with device(stream.device):
            if self.device is not stream.device:
                self._event = runtime.device.Event(self._blocking, not self._timing)
                self.device = stream.device
            stream._queue.record(self._event)

    def wait(self, stream: Stream | None = None) -> None:
        """Make a stream's later work wait for this event."""
        stream = stream or current_stream()
        if self.device is not None:
            with device(stream.device):
                stream._queue.wait_event(self._event)

    def query(self) -> bool:
        return self.device is None or bool(self._event.done)

    def synchronize(self) -> None:
        if self.device is not None:
            self._event.synchronize()
            check_device_asserts(gpu_index(self.device))

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to another."""
        if not all(e._timing and e.device is not None and e.query() for e in (self, end_event)):
            raise ArgumentError(
                "elapsed_time: both events need enable_timing=True, and must have been recorded "
                "and reached. Call synchronize() on the later one first."
            )
        return float(runtime.device.get_elapsed_time(self._event, end_event._event))


def current_stream(device: DeviceLike | None = None) -> Stream:
    index = gpu_index(device)
    return object.__new__(Stream)._wrap(index, runtime.device.get_current_stream(index))


def default_stream(device: DeviceLike | None = None) -> Stream:
    return object.__new__(Stream)._wrap(gpu_index(device), runtime.device.Stream.null)


class _ForwardStreams(BackwardListener):
    """Orders a backward pass with the streams on which a forward pass may have run.

    The tape does not note a node's stream. Its serial numbers tell whether it grew while a stream
    was current, so a stream that only copies batches is never waited for.
    """

    def __init__(self) -> None:
        self.streams: set[Stream] = set()
        self.current: dict[tuple[int, Device], tuple[Stream, int]] = {}  # by thread; since when

    def switch(self, stream: Stream) -> None:
        _flush()
        key, serial = (threading.get_ident(), stream.device), next_serial()
        before, since = self.current.get(key) or (default_stream(stream.device), -1)
        if serial > since + 1:
            self.streams.add(before)
        self.current[key] = stream, serial
        stream._queue.use()
        if self not in self.active:
            self.__enter__()

    def fence(self) -> None:
        """Make the current stream and the forward pass's streams wait for each other.

        Deferred launches come after this, so their segment repeats it once they have been made.
        """
        deferral = current_thread().deferral
        if deferral is not None and deferral.segment is not None:
            deferral.segment.afterwards = (self.fence,)
        for other in self.streams.union(stream for stream, _ in list(self.current.values())):
            own = current_stream(other.device)
            if own != other and not own._queue.is_capturing():
                with device(own.device):
                    own._queue.wait_event(runtime.device.record_event(other._queue))
                    other._queue.wait_event(runtime.device.record_event(own._queue))


_forward_streams = _ForwardStreams()


def set_stream(stream: Stream) -> None:
    """Make a stream and its GPU the current ones in this thread."""
    set_device(stream.device)
    _forward_streams.switch(stream)


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Make a stream and its GPU the current ones inside a `with` block. None does nothing."""
    if stream is None:
        yield
        return
    with device(stream.device):
        before = current_stream()
        _forward_streams.switch(stream)
        try:
            yield
        finally:
            set_stream(before)


def record_stream(self: Tensor, stream: Stream) -> None:
    """Say that `stream` uses this tensor, so that its memory is not reused before that is over."""
    if not self.is_cuda:
        raise DeviceError("record_stream: this tensor is on the CPU, which has no streams.")
    _flush()
    _ = self._storage.address  # a placeholder gets its memory now
    storage, wrapper = self._storage, runtime.device.CrossStreamOwner
    owner = storage.owner
    while isinstance(owner, wrapper):
        if (owner.index, owner.stream) == (stream.device_index, stream._queue):
            return
        owner = owner.owner
    storage.owner = wrapper(storage.owner, stream.device_index, stream._queue)
