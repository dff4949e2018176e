"""Names of devices."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from nnframe.errors import DeviceError


class Device:
    """Where a tensor lives: "cpu", "cuda", "cuda:1", or "auto" for the GPU if there is one.

    Equal devices are the same object.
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
            name = "cuda" if backend_module("cuda").device_count() else "cpu"
        if name not in _DEVICES:
            match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", name)
            if match is None:
                raise DeviceError(
                    f'there is no device {name!r}. Use "cpu", "cuda", "cuda:N", '
                    'or "auto" for the GPU if there is one.'
                )
            device = _DEVICES[name] = object.__new__(cls)
            device.type, device.index = match[1], int(match[2]) if match[2] else None
        return _DEVICES[name]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


DeviceLike = Device | str | int
_DEVICES: dict[str, Device] = {}
CPU = Device("cpu")


def backend_module(type: str) -> Any:
    """The package that drives a type of device, imported at first use."""
    return import_module(f"nnframe.backends.{type}")


def resolve(device: DeviceLike | None) -> Device:
    """The device that a tensor would really be on: the CPU, or a GPU with its index."""
    device = CPU if device is None else Device(device)
    if device.type == "cpu":
        return CPU
    if device.index is None:
        return Device("cuda", backend_module("cuda").current_device())
    return device
