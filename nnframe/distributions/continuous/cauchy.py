"""The Cauchy distribution and its absolute value."""

from __future__ import annotations

import math

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import AbsTransform, Transform
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand


@computed_in(float64)
class Cauchy(LocationScale):
    support, rsample = constraints.real, Distribution._sample_by_inversion

    @property
    def mean(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).square().log1p() - (math.pi * self.scale).log()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self.scale.atan2(self.loc - value) / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale / (math.pi * value).tan()


@computed_in(float64)
class HalfCauchy(TransformedFamily):
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: RealOperand, validate_args: bool | None = None) -> None:
        self._store_scalars(validate_args, scale=scale)

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        return Cauchy(0, self.scale, validate_args=False), [AbsTransform()]

    @property
    def mean(self) -> Tensor:
        return self.scale.new_full(self.batch_shape, math.inf)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.scale.new_zeros(self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return where(value < 0, -math.inf, self.base_dist.log_prob(value) + math.log(2))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)

    def cdf(self, value: Tensor) -> Tensor:
        return value.atan2(self.scale) * (2 / math.pi)

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (value * (math.pi / 2)).tan()
