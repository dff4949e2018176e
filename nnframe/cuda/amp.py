"""PyTorch's older spellings of `amp`, which imply the GPU."""

from functools import partial

from nnframe import amp
from nnframe.core.dtypes import DType

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

GradScaler = partial(amp.GradScaler, "cuda")
custom_fwd = partial(amp.custom_fwd, device_type="cuda")
custom_bwd = partial(amp.custom_bwd, device_type="cuda")


def autocast(
    enabled: bool = True, dtype: DType | None = None, cache_enabled: bool = True
) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled)
