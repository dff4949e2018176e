"""The normal distribution, its exponential and its absolute value."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import LOG_2PI
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import AbsTransform, ExpTransform, Transform
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.factories import randn_like
from nnframe.ops.special_functions.normal import ndtri


@computed_in(float32)
class Normal(LocationScale, ExponentialFamily):
    support = constraints.real

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * randn_like(self._empty(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return -z * z / 2 - self.scale.log() - LOG_2PI / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + LOG_2PI) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standardized(value) / -math.sqrt(2)).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ndtri(value)


@computed_in(float32)
class LogNormal(LocationScale, TransformedFamily):
    """The distribution whose logarithm is `Normal(loc, scale)`."""

    support = constraints.positive

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        return Normal(self.loc, self.scale, validate_args=False), [ExpTransform()]

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.scale.square().expm1()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


@computed_in(float32)
class HalfNormal(TransformedFamily):
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: RealOperand, validate_args: bool | None = None) -> None:
        self._store_scalars(validate_args, scale=scale)

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        return Normal(0, self.scale, validate_args=False), [AbsTransform()]

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def mode(self) -> Tensor:
        return self.scale.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)

    def log_prob(self, value: Tensor) -> Tensor:
        return where(value < 0, -math.inf, self.base_dist.log_prob(value) + math.log(2))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)

    def cdf(self, value: Tensor) -> Tensor:
        return (value / (self.scale * math.sqrt(2))).erf()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * value.erfinv()
