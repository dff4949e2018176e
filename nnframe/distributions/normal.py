"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import validate
from nnframe.distributions.distribution import Distribution, parameters
from nnframe.ops.random import randn_like


class Normal(Distribution):
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = self.mean, self.stddev = parameters(loc, scale)
        self.mode, self.batch_shape = self.loc, self.loc.shape
        valid = (self.scale > 0) & (self.loc == self.loc)
        validate(validate_args, valid, "Normal: loc must be a number and scale positive")

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * randn_like(
            self.loc.expand(self._extended_shape(sample_shape))
        )

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -z * z / 2 - self.scale.log() - math.log(2 * math.pi) / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + math.log(2 * math.pi * math.e) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def __repr__(self) -> str:
        return f"Normal(loc: {self.loc.shape}, scale: {self.scale.shape})"
