"""The uniform distribution on an interval."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import computed_in
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.factories import rand_like


@computed_in(float32)
class Uniform(Distribution):
    """Samples lie in `[low, high)`."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(
        self, low: RealOperand, high: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, low=low, high=high)

    def _validate_parameters(self) -> None:
        self._require(self.low < self.high, "low must be below high")

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.low.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(rand_like(self._empty(sample_shape)))

    def _into_support(self, sample: Tensor) -> Tensor:
        """Wrap `high` round to `low`, which rounding left with half a share."""
        return where(sample < self.high, sample, self.low.detach() + (sample - sample.detach()))

    def log_prob(self, value: Tensor) -> Tensor:
        return where((self.low <= value) & (value < self.high), -self.entropy(), -math.inf)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)
