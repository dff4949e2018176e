"""The Gumbel distribution."""

from __future__ import annotations

import math

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.continuous.exponential import Exponential
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import EULER
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import AffineTransform, ExpTransform, Transform


@computed_in(float32)
class Gumbel(LocationScale, TransformedFamily):
    support, rsample = constraints.real, Distribution._sample_by_inversion

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        base = Exponential(self.loc.new_ones(self.batch_shape), validate_args=False)
        return base, [ExpTransform().inv, AffineTransform(self.loc, -self.scale)]

    @property
    def mean(self) -> Tensor:
        return self.loc + EULER * self.scale

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return -z - (-z).exp() - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + EULER)

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardized(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()
