"""The Laplace distribution."""

from __future__ import annotations

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in
from nnframe.ops.elementwise.binary import where


@computed_in(float32)
class Laplace(LocationScale):
    support, rsample = constraints.real, Distribution._sample_by_inversion

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        tail = where(z < 0, z, -z).exp() / 2
        return where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        z = (2 * where(value < 0.5, value, 1 - value)).log()
        return self.loc + self.scale * where(value < 0.5, z, -z)
