"""The GPU, without naming its kind."""

from __future__ import annotations

from nnframe.core.device import Device
from nnframe.cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> Device | None:
    return Device("cuda") if is_available() else None
