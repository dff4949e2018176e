"""Switching mixed precision on for a block or a function."""

from __future__ import annotations

from contextlib import ContextDecorator
from copy import copy
from dataclasses import replace
from typing import Self

from nnframe.core import dtypes
from nnframe.core.casts import Casts
from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.core.mode import mode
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
        self._dtype: DType | None = dtypes.checked(dtype or get_autocast_dtype(self._device))
        if not enabled or self._dtype is dtypes.float32:
            self._dtype = None
        elif self._dtype not in dtypes.HALVES:
            raise DTypeError(f"autocast: the dtype must be bfloat16 or float16, not {dtype}.")
        self._outer: list[Casts | None] = []

    def _recreate_cm(self) -> Self:
        """Each call of a decorated function, in whichever thread, keeps its own outer state."""
        own = copy(self)
        own._outer = []
        return own

    def __enter__(self) -> Self:
        self._outer.append(mode.casts)
        casts = replace(mode.casts or Casts(), **{self._device: self._dtype})  # type: ignore[arg-type]
        mode.casts = casts if casts.cpu or casts.cuda else None
        return self

    def __exit__(self, *error: object) -> None:
        if self._outer[-1] is None and mode.casts is not None:
            mode.casts.weights.clear()  # a compiled function's cache may go on holding them
        mode.casts = self._outer.pop()


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return getattr(mode.casts, Device(device_type).type, None) is not None


def get_autocast_dtype(device_type: str) -> DType:
    kind = Device(device_type).type
    return getattr(mode.casts, kind, None) or _USUAL[kind]
