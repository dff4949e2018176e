"""Switching mixed precision on for a block or a function."""

from __future__ import annotations

from contextlib import ContextDecorator
from dataclasses import replace
from typing import Self

from nnframe.core import dtypes
from nnframe.core.device import Device, no_such_device
from nnframe.core.dtypes import DType
from nnframe.core.modes import Autocast, thread
from nnframe.errors import DTypeError

_USUAL = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}


class autocast(ContextDecorator):
    """Run products, convolutions and recurrent layers in half precision, and losses in float32.

    The weights stay float32, and so do their gradients.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device = Device(device_type).type
        if self._device not in _USUAL:
            raise no_such_device(device_type)
        self._dtype: DType | None = dtypes.checked(dtype or get_autocast_dtype(self._device))
        if not enabled or self._dtype is dtypes.float32:
            self._dtype = None
        elif self._dtype not in dtypes.HALVES:
            raise DTypeError(f"autocast: the dtype must be bfloat16 or float16, not {dtype}.")

    def __enter__(self) -> Self:
        mode = replace(thread.autocast or Autocast(), **{self._device: self._dtype})  # type: ignore[arg-type]
        thread.set_stack((*thread.stack, mode))
        return self

    def __exit__(self, *error: object) -> None:
        *outer, mode = (mode for mode in thread.stack if isinstance(mode, Autocast))
        thread.set_stack(tuple(other for other in thread.stack if other is not mode))
        if not outer:
            mode.weights.clear()  # a compiled function's cache may go on holding them


def is_autocast_available(device_type: str) -> bool:
    return device_type in _USUAL


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return getattr(thread.autocast, Device(device_type).type, None) is not None


def get_autocast_dtype(device_type: str) -> DType:
    kind = Device(device_type).type
    return getattr(thread.autocast, kind, None) or _USUAL[kind]
