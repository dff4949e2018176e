"""The uniform distribution on an interval."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import validate
from nnframe.distributions.distribution import Distribution, parameters
from nnframe.ops.elementwise.binary import where
from nnframe.ops.random import rand_like


class Uniform(Distribution):
    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = parameters(low, high)
        super().__init__(self.low.shape)
        validate(validate_args, self.low < self.high, "Uniform: low must be below high")

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(rand_like(self.low.expand(self._extended_shape(sample_shape))))

    def log_prob(self, value: Tensor) -> Tensor:
        return where((self.low <= value) & (value < self.high), -self.entropy(), -math.inf)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)
