"""GPUs, streams and events, with PyTorch's meanings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from nnframe.core.device import Device, DeviceLike, backend_module, resolve
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DeviceError, refuse
from nnframe.ops.random import default_generator, seed_devices

POOLED_STREAMS = 32  # for each device and priority


def _runtime() -> Any:
    return backend_module("cuda").part("runtime")


def _index(device: DeviceLike | None) -> int:
    place = resolve("cuda" if device is None else device)
    if place.index is None:
        raise DeviceError(f'expected a GPU, such as "cuda" or "cuda:0", but got "{place}".')
    backend_module("cuda").require(place.index)
    return place.index


def _raise_bad_index(index: int) -> None:
    backend_module("cuda").part("faults").check(index)


def device_count() -> int:
    return int(backend_module("cuda").device_count())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return _index(None)


def set_device(device: DeviceLike) -> None:
    """Choose what "cuda" means in this thread. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _runtime().api.setDevice(_index(device))


@contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """Make a GPU the current one inside a `with` block. None or a negative index does nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
    else:
        with _runtime().on_device(_index(device)):
            yield


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all streams of a GPU, and raise a bad index that it has met."""
    index = _index(device)
    with _runtime().on_device(index):
        _runtime().synchronize()
    _raise_bad_index(index)


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike | None = None) -> DeviceProperties:
    card = _runtime().properties(_index(device))
    numbers = (card[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return DeviceProperties(card["name"].decode(), *numbers)


def get_device_name(device: DeviceLike | None = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    card = get_device_properties(device)
    return card.major, card.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and (including_emulation or get_device_properties().major >= 8)


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """A GPU's free and total bytes. What our allocator has cached does not count as free."""
    with _runtime().on_device(_index(device)):
        free, total = _runtime().api.memGetInfo()
    return free, total


def empty_cache() -> None:
    """Give the current GPU's unused cached memory back to the driver."""
    if is_available():
        _runtime().empty_cache()


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator, if there is a GPU."""
    if is_available():
        default_generator(resolve("cuda")).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    seed_devices("cuda", seed)


@cache
def _pooled(index: int, priority: int, slot: int) -> Any:
    """Streams are never destroyed, as the allocator caches memory for each of them."""
    with device(index):
        return _runtime().Stream(non_blocking=True, priority=priority)


_slots = count()


class Stream:
    """A queue of work on one GPU. Inside `with stream:`, ops go to it."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        index = _index(device)
        self._stand_for(index, _pooled(index, priority, next(_slots) % POOLED_STREAMS))

    def _stand_for(self, index: int, queue: Any) -> Stream:
        self.device, self.device_index = Device("cuda", index), index
        self.cuda_stream: int = queue.ptr
        self._queue = queue
        self._entered: list[Any] = []
        return self

    def query(self) -> bool:
        with device(self.device):
            return bool(self._queue.done)

    def synchronize(self) -> None:
        with device(self.device):
            self._queue.synchronize()
        _raise_bad_index(self.device_index)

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
        stream = stream or current_stream()
        with device(stream.device):
            if self.device is not stream.device:
                self._event = _runtime().Event(self._blocking, not self._timing)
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
            _raise_bad_index(_index(self.device))

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to another."""
        if not all(e._timing and e.device is not None and e.query() for e in (self, end_event)):
            raise ArgumentError(
                "elapsed_time: both events need enable_timing=True, and must have been recorded "
                "and reached. Call synchronize() on the later one first."
            )
        return float(_runtime().get_elapsed_time(self._event, end_event._event))


def current_stream(device: DeviceLike | None = None) -> Stream:
    index = _index(device)
    return object.__new__(Stream)._stand_for(index, _runtime().get_current_stream(index))


def default_stream(device: DeviceLike | None = None) -> Stream:
    return object.__new__(Stream)._stand_for(_index(device), _runtime().Stream.null)


def set_stream(stream: Stream) -> None:
    """Make a stream and its GPU the current ones in this thread."""
    set_device(stream.device)
    stream._queue.use()


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Make a stream and its GPU the current ones inside a `with` block. None does nothing."""
    if stream is None:
        yield
        return
    with device(stream.device):
        before = current_stream()
        stream._queue.use()
        try:
            yield
        finally:
            set_stream(before)


def record_stream(self: Tensor, stream: Stream) -> None:
    """Say that `stream` uses this tensor, so that its memory is not reused before that is over."""
    if not self.is_cuda:
        raise DeviceError("record_stream: this tensor is on the CPU, which has no streams.")
    storage, lent = self._storage, _runtime().Lent
    owner = storage.owner
    while isinstance(owner, lent):
        if (owner.index, owner.stream) == (stream.device_index, stream._queue):
            return
        owner = owner.owner
    storage.owner = lent(storage.owner, stream.device_index, stream._queue)
