"""The gamma distribution, its reciprocal and the chi-squared distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import LOG_2PI, digamma_gap, lgamma_remainder, log_gamma_density
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import PowerTransform, Transform
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import log_standard_gamma
from nnframe.ops.special_functions.incomplete_gamma import igamma, igammac


class _ConcentrationRate(Distribution):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: RealOperand, rate: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, concentration=concentration, rate=rate)

    def _draw_log_gamma(self, sample_shape: Sequence[int]) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        return log_standard_gamma(concentration) - self.rate.log()


@computed_in(float64)
class Gamma(_ConcentrationRate, ExponentialFamily):
    support = constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).relu() / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw_log_gamma(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return log_gamma_density(self.concentration, self.rate * value) + self.rate.log()

    def entropy(self) -> Tensor:
        a = self.concentration
        standard = lgamma_remainder(a) + (LOG_2PI + a.log()) / 2 + (a - 1) * digamma_gap(a)
        return standard - self.rate.log()

    def cdf(self, value: Tensor) -> Tensor:
        return igamma(self.concentration, self.rate * value)


class Chi2(Gamma):
    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: RealOperand, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


@computed_in(float64)
class InverseGamma(_ConcentrationRate, TransformedFamily):
    """The distribution whose reciprocal is `Gamma(concentration, rate)`."""

    support = constraints.positive

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        return Gamma(self.concentration, self.rate, validate_args=False), [PowerTransform(-1)]

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).relu()

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.concentration - 2).relu()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (-self._draw_log_gamma(sample_shape)).exp()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + 2 * (self.rate.log() - self.concentration.digamma())

    def cdf(self, value: Tensor) -> Tensor:
        return igammac(self.concentration, self.rate / value)
