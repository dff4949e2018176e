"""The exponential distribution."""

from __future__ import annotations

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.precision import computed_in
from nnframe.ops.registry import RealOperand


@computed_in(float32)
class Exponential(ExponentialFamily):
    arg_constraints = {"rate": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    rsample = Distribution._sample_by_inversion
    rate: Tensor

    def __init__(self, rate: RealOperand, validate_args: bool | None = None) -> None:
        self._store_scalars(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    stddev = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * value

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate
