"""The beta distribution, and Kumaraswamy's, which resembles it and has a quantile function."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.multivariate.dirichlet import Dirichlet
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import EULER, digamma_gap, log1mexp, log_beta, weighted
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import PowerTransform, Transform
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import log_standard_gamma
from nnframe.ops.shape.join import stack
from nnframe.ops.special_functions.entropy import xlog1py


class _TwoConcentrations(Distribution):
    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support, has_rsample = constraints.unit_interval, True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: RealOperand,
        concentration0: RealOperand,
        validate_args: bool | None = None,
    ) -> None:
        self._store_scalars(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )


@computed_in(float64)
class Beta(_TwoConcentrations, ExponentialFamily):
    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        both = stack([self.concentration1, self.concentration0], -1)
        return Dirichlet(both, validate_args=False).mode[..., 0]

    @property
    def variance(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return a * b / ((a + b).square() * (a + b + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        both = stack([self.concentration1.expand(shape), self.concentration0.expand(shape)])
        first, second = log_standard_gamma(both).unbind()
        return (first - second).sigmoid()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, value) + xlog1py(b - 1, -value) - log_beta(a, b)

    def _mean_logs(self) -> tuple[Tensor, Tensor]:
        """Return the means of log x and of log(1 - x)."""
        a, b = self.concentration1, self.concentration0
        gap = digamma_gap(a + b)
        return gap - digamma_gap(a) - (b / a).log1p(), gap - digamma_gap(b) - (a / b).log1p()

    def entropy(self) -> Tensor:
        a, b, (log_x, log_rest) = self.concentration1, self.concentration0, self._mean_logs()
        return log_beta(a, b) - (a - 1) * log_x - (b - 1) * log_rest


@computed_in(float64)
class Kumaraswamy(_TwoConcentrations, TransformedFamily):
    rsample = Distribution._sample_by_inversion

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        one = self.concentration0.new_ones(self.batch_shape)
        base = Beta(one, self.concentration0, validate_args=False)
        return base, [PowerTransform(1 / self.concentration1)]

    def _log_moment(self, order: int) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return b.log() + log_beta(1 + order / a, b)

    @property
    def mean(self) -> Tensor:
        return self._log_moment(1).exp()

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return where((a < 1) | (b < 1), math.nan, ((a - 1) / (a * b - 1)) ** (1 / a))

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * (self._log_moment(2) - 2 * self._log_moment(1)).expm1()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + xlogy(a - 1, value) + weighted(b - 1, log1mexp(a * value.log()))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - (a * b).log()

    def cdf(self, value: Tensor) -> Tensor:
        return -(self.concentration0 * log1mexp(self.concentration1 * value.log())).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (log1mexp((-value).log1p() / self.concentration0) / self.concentration1).exp()
