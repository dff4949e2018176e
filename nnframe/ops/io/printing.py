"""Tensors as text."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.modes import is_tracing
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.io.interop import values
from nnframe.ops.registry import export

_DEFAULT = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES: dict[str, dict[str, int]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": sys.maxsize},
}
_options: dict[str, Any] = dict(_DEFAULT)


@export
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Options that are left out stay as they are, or as the profile has them."""
    if profile is not None:
        if profile not in _PROFILES:
            raise ArgumentError(
                f"set_printoptions: the profiles are {list(_PROFILES)}, not {profile!r}."
            )
        _options.update(_DEFAULT, **_PROFILES[profile])
    given = zip(_DEFAULT, (precision, threshold, edgeitems, linewidth))
    _options.update({name: x for name, x in given if x is not None}, sci_mode=sci_mode)


def _numbers(array: Array) -> str:
    """Format an array. All its floats share one style: whole, decimal or scientific."""
    pattern, digits, scientific = "{}", _options["precision"], _options["sci_mode"]
    shown = {name: _options[name] for name in ("threshold", "edgeitems")}
    if array.dtype.kind in "fc":
        parts = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
        sizes = np.abs(parts[np.isfinite(parts) & (parts != 0)], dtype=np.float64)
        high, low = sizes.max(initial=0), sizes.min(initial=np.inf)
        if (high > 1e8 or low < 1e-4 or high > 1e3 * low) if scientific is None else scientific:
            pattern = f"{{:.{digits}e}}"
        else:
            pattern = f"{{:.{digits}f}}" if (sizes % 1).any() else "{:#.0f}"
    if array.dtype.kind == "c":
        style = pattern[2:-1]
        pattern = f"{{0.real:{style}}}{{0.imag:+{style}}}j"
    lengths: list[int] = []

    def measure(value: object) -> str:
        lengths.append(len(pattern.format(value)))
        return "0"

    np.array2string(array, formatter={"all": measure}, **shown)
    width = max(lengths, default=0)
    return np.array2string(
        array,
        _options["linewidth"],
        separator=", ",
        prefix="tensor(",
        formatter={"all": lambda v: pattern.format(v).rjust(width)},
        **shown,
    )


def as_text(self: Tensor) -> str:
    pager = self._storage.pager
    is_unknown = is_tracing() or self.is_meta or (pager is not None and not pager.has_values)
    parts = ["..." if is_unknown else _numbers(values("repr", self))]
    if is_unknown or (not self.numel() and self.ndim > 1):
        parts.append(f"size={tuple(self.shape)}")
    if not self.is_cpu:
        parts.append(f"device='{self.device}'")
    default = settings.current.default_dtype
    if self.dtype not in (default, default.to_complex(), dtypes.int64, dtypes.bool_):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


def formatted(self: Tensor, format_spec: str) -> str:
    one_value = self.ndim == 0 or (format_spec and self.numel() == 1)
    return format(self.item() if one_value else str(self), format_spec)
