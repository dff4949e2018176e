"""Summary statistics of a tensor's values."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.modes import is_tracing, unobserved
from nnframe.core.tensor import Tensor
from nnframe.errors import TraceError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.shape.join import stack


class Description(NamedTuple):
    """The range, mean and deviation are those of the finite values, and NaN if there are none."""

    what: str
    min: float
    max: float
    mean: float
    std: float
    nan: int
    inf: int
    zero: int
    positive: int
    negative: int

    def __repr__(self) -> str:
        counts = zip(("NaN", "infinite", "zero", "positive", "negative"), self[5:])
        return (
            f"{self.what}: from {self.min:.4g} to {self.max:.4g}, mean {self.mean:.4g}, "
            f"std {self.std:.4g}" + "".join(f", {n:,} {kind}" for kind, n in counts if n)
        )


def describe(tensor: Tensor) -> Description:
    """Return a tensor's statistics, which are computed on its device."""
    if not isinstance(tensor, Tensor):
        raise not_a_tensor("describe", tensor)
    if is_tracing():
        raise TraceError("describe: a traced function has no values. Describe what it returns.")
    if tensor._is_wrapper:
        return describe(tensor.values())._replace(what="the stored values")
    if not tensor.numel():
        return Description(str(tensor._spec), math.nan, math.nan, math.nan, math.nan, *[0] * 5)
    with unobserved():
        x = tensor.detach().double()
        finite = x.isfinite()
        count = finite.sum()
        mean = where(finite, x, 0).sum() / count
        std = (where(finite, x - mean, 0).square().sum() / (count - 1).clamp(min=0)).sqrt()
        ends = where(finite, x, math.inf).min(), where(finite, x, -math.inf).max()
        counts = (kind.sum().double() for kind in (x.isnan(), x.isinf(), x == 0, x > 0, x < 0))
        low, high, *rest = stack([*ends, mean, std, *counts]).tolist()
    low, high = (low, high) if low <= high else (math.nan, math.nan)
    return Description(str(tensor._spec), low, high, rest[0], rest[1], *map(int, rest[2:]))
