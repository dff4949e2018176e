"""PyTorch's older spellings of `amp`, which imply the GPU."""

from functools import partial

from nnframe import amp
from nnframe.core.dtypes import DType

__all__ = ["GradScaler", "autocast"]

GradScaler = partial(amp.GradScaler, "cuda")


def autocast(
    enabled: bool = True, dtype: DType | None = None, cache_enabled: bool = True
) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled)
