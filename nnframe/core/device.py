"""Names of devices."""

from __future__ import annotations

import re
import threading
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from nnframe.core.modes import depending_on
from nnframe.errors import DeviceError

if TYPE_CHECKING:
    from nnframe.backends import cpu, cuda
    from nnframe.core.runtime.backend import Backend, Memory
    from nnframe.core.spec import Spec


def no_such_device(name: str) -> DeviceError:
    return DeviceError(
        f'there is no device {name!r}. Use "cpu", "cuda", "cuda:N", "meta", '
        'or "auto" for the GPU if there is one.'
    )


class Device:
    """Where a tensor lives: "cpu", "cuda", "cuda:1", or "auto" for the GPU if there is one.

    On "meta" it has a shape and no values. Equal devices are the same object. Inside a `with` block
    a device is the default one. Other makers' devices, such as "mps", can be named but not used.
    """

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __new__(cls, type: DeviceLike, index: int | None = None) -> Device:
        if isinstance(type, Device):
            return type
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        if index is not None:
            name += f":{index}"
        if name == "auto":
            name = "cuda" if cuda_package().device_count() else "cpu"
        if name not in _DEVICES:
            match = re.fullmatch(r"(cpu|cuda|meta|mps|xpu|xla|hpu)(?::(\d+))?", name)
            if match is None:
                raise no_such_device(name)
            device = _DEVICES[name] = object.__new__(cls)
            device.type, device.index = match[1], int(match[2]) if match[2] else None
        return _DEVICES[name]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __enter__(self) -> Device:
        _chosen.devices.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _chosen.devices.pop()

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


DeviceLike = Device | str | int
_DEVICES: dict[str, Device] = {}
CPU, META = Device("cpu"), Device("meta")


class _Chosen(threading.local):
    def __init__(self) -> None:
        self.devices = [CPU]  # the default, and then those of `with` blocks


_chosen = _Chosen()


def _default() -> Device:
    return _chosen.devices[-1]


def get_default_device() -> Device:
    return resolve(None)


def set_default_device(device: DeviceLike | None) -> None:
    """Choose where this thread's new tensors go, unless they name a device. None is the CPU."""
    _chosen.devices[0] = CPU if device is None else Device(device)


class CpuPackage(Protocol):
    """The functions of `nnframe.backends.cpu`, for the layers below it, which cannot import it."""

    def load(self, device: Device) -> Backend: ...
    def default_threads(self) -> int: ...


class CudaPackage(Protocol):
    """The functions of `nnframe.backends.cuda`, for the layers below it, which cannot import it."""

    def load(self, device: Device) -> Backend: ...
    def device_count(self) -> int: ...
    def current_device(self) -> int: ...
    def allocate_pinned(self, nbytes: int) -> Memory: ...
    def as_cupy(self, owner: object, address: int, spec: Spec) -> Any: ...
    def borrow(self, array: object) -> tuple[object, int, Spec]: ...


@cache
def cpu_package() -> CpuPackage:
    if TYPE_CHECKING:  # so that mypy compares the package with the protocol
        return cpu
    return import_module("nnframe.backends.cpu")


@cache
def cuda_package() -> CudaPackage:
    if TYPE_CHECKING:
        return cuda
    return import_module("nnframe.backends.cuda")


def _current_gpu() -> int:
    cuda = cuda_package()
    return depending_on(cuda.current_device) if cuda.device_count() > 1 else cuda.current_device()


def resolve(device: DeviceLike | None) -> Device:
    """Return the device that a tensor would really be on: a GPU has its index."""
    device = depending_on(_default) if device is None else Device(device)
    if device.type != "cuda":
        if device.type not in ("cpu", "meta"):
            raise no_such_device(str(device))
        return CPU if device.type == "cpu" else META
    if device.index is None:
        return Device("cuda", _current_gpu())
    return device
