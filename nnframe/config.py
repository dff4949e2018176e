"""Process-wide settings, and the numerical limits of dtypes."""

from __future__ import annotations

import math
from importlib import import_module
from typing import NamedTuple

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.device import cpu_package
from nnframe.core.dtypes import DType
from nnframe.core.layout import MemoryFormat
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError

MAX_THREADS = 1024


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def get_default_dtype() -> DType:
    return settings.current.default_dtype


def set_default_dtype(d: DType) -> None:
    if not dtypes.checked(d).is_floating_point:
        raise DTypeError(f"set_default_dtype: expected a floating-point dtype, not {d}.")
    settings.change(default_dtype=dtypes.checked(d))


def get_num_threads() -> int:
    return settings.current.threads or cpu_package().default_threads()


def set_num_threads(count: int) -> None:
    """Set how many threads one CPU op may use."""
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"set_num_threads: expected 1 to {MAX_THREADS} threads, not {count!r}.")
    settings.change(threads=count)


def set_tf32(enabled: bool | None) -> None:
    """Allow or forbid TF32 on the GPU. None is the default: in convolutions and RNNs only."""
    if enabled not in (True, False, None):
        raise ArgumentError(f"set_tf32: expected True, False or None, not {enabled!r}.")
    settings.change(tf32_matmul=bool(enabled), tf32_cudnn=enabled is None or bool(enabled))


def set_float32_matmul_precision(precision: str) -> None:
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(
            f'the precision must be "highest", "high" or "medium", not {precision!r}.'
        )
    settings.change(tf32_matmul=precision != "highest")


def get_float32_matmul_precision() -> str:
    return "high" if settings.current.tf32_matmul else "highest"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make a GPU give the same bits at each run, as the CPU always does. No op is refused."""
    settings.change(deterministic=bool(mode))


def are_deterministic_algorithms_enabled() -> bool:
    return settings.current.deterministic


contiguous_format, channels_last, preserve_format, channels_last_3d = MemoryFormat


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    tiny: float

    @property
    def smallest_normal(self) -> float:
        return self.tiny

    @property
    def resolution(self) -> float:
        return 10.0 ** math.ceil(math.log10(self.eps))


class IntInfo(NamedTuple):
    bits: int
    max: int
    min: int


def finfo(type: DType | None = None) -> FloatInfo:
    info = import_module("ml_dtypes").finfo(dtypes.checked(type or get_default_dtype()).numpy)
    return FloatInfo(info.bits, *map(float, (info.eps, info.max, info.min, info.tiny)))


def iinfo(type: DType) -> IntInfo:
    info = np.iinfo(dtypes.checked(type).numpy)
    return IntInfo(info.bits, info.max, info.min)
