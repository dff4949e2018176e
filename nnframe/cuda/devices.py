"""Finding, choosing, seeding and waiting for GPUs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnframe.backends import cuda
from nnframe.backends.cuda import runtime
from nnframe.core.device import Device, DeviceLike, resolve
from nnframe.core.modes import flush_deferred
from nnframe.core.runtime.backend import backends
from nnframe.core.tensor import Tensor
from nnframe.errors import DeviceError
from nnframe.ops.random import default_generator, seed_devices


def gpu_index(device: DeviceLike | None) -> int:
    place = resolve("cuda" if device is None else device)
    if place.index is None:
        raise DeviceError(f'expected a GPU, such as "cuda" or "cuda:0", but got "{place}".')
    cuda.require(place.index)
    return place.index


def check_device_asserts(index: int) -> None:
    runtime.device_assert.check(index)


def device_count() -> int:
    return cuda.device_count()


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return gpu_index(None)


def set_device(device: DeviceLike) -> None:
    """Choose what "cuda" means in this thread. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        runtime.device.set_device(gpu_index(device))


@contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """Make a GPU the current one inside a `with` block. None or a negative index does nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
    else:
        with runtime.device.on_device(gpu_index(device)):
            yield


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all streams of a GPU, and raise its pending device-side error, if any."""
    index = gpu_index(device)
    flush_deferred("the GPU is synchronised")
    if runtime.device.has_context(index):
        with runtime.device.on_device(index):
            runtime.device.synchronize()
        check_device_asserts(index)


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike | None = None) -> DeviceProperties:
    card = runtime.device.properties(gpu_index(device))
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
    """Return a GPU's free and total bytes. What the allocator has cached does not count as free."""
    with runtime.device.on_device(gpu_index(device)):
        free, total = runtime.device.api.memGetInfo()
    return free, total


def empty_cache() -> None:
    """Give the GPUs' unused cached memory back to the driver."""
    for index in range(device_count()):
        if (backend := backends.get(Device("cuda", index))) and backend.allocator:
            backend.allocator.release()
        elif runtime.device.has_context(index):
            with runtime.device.on_device(index):
                runtime.device.empty_cache()


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator, if there is a GPU."""
    if is_available():
        default_generator(resolve("cuda")).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    seed_devices("cuda", seed)


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    return default_generator(Device("cuda", gpu_index(device))).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    default_generator(Device("cuda", gpu_index(device))).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
