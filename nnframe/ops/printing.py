"""Tensors as text."""

from __future__ import annotations

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.mode import mode
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.interop import values


def _numbers(array: Array) -> str:
    """All floats of a tensor share one style: whole, with four decimals, or scientific."""
    pattern = "{}"
    if array.dtype.kind == "f":
        sizes = np.abs(array[np.isfinite(array) & (array != 0)], dtype=np.float64)
        high, low = sizes.max(initial=0), sizes.min(initial=np.inf)
        if high > 1e8 or low < 1e-4 or high > 1e3 * low:
            pattern = "{:.4e}"
        else:
            pattern = "{:.4f}" if (sizes % 1).any() else "{:#.0f}"
    lengths: list[int] = []

    def measure(value: object) -> str:
        lengths.append(len(pattern.format(value)))
        return "0"

    np.array2string(array, formatter={"all": measure})
    width = max(lengths, default=0)
    return np.array2string(
        array,
        80,
        separator=", ",
        prefix="tensor(",
        formatter={"all": lambda v: pattern.format(v).rjust(width)},
    )


def as_text(self: Tensor) -> str:
    parts = ["..." if mode.recorder is not None else _numbers(values("repr", self))]
    if mode.recorder is not None or (not self.numel() and self.ndim > 1):
        parts.append(f"size={tuple(self.shape)}")
    if self.is_cuda:
        parts.append(f"device='{self.device}'")
    if self.dtype not in (settings.current.default_dtype, dtypes.int64, dtypes.bool_):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


def formatted(self: Tensor, format_spec: str) -> str:
    one_value = self.ndim == 0 or (format_spec and self.numel() == 1)
    return format(self.item() if one_value else str(self), format_spec)
