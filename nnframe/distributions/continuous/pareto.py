"""The Pareto distribution and the generalised Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.continuous.exponential import Exponential
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in, widened
from nnframe.distributions.special import log1mexp, weighted
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import AffineTransform, ExpTransform, Transform
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand


@computed_in(float64)
class Pareto(TransformedFamily):
    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    rsample = Distribution._sample_by_inversion
    scale: Tensor
    alpha: Tensor

    def __init__(
        self, scale: RealOperand, alpha: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, scale=scale, alpha=alpha)

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        base = Exponential(self.alpha, validate_args=False)
        return base, [ExpTransform(), AffineTransform(0, self.scale)]

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.alpha * self.scale / (self.alpha - 1).relu()

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).relu())

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


@computed_in(float64)
class GeneralizedPareto(LocationScale):
    """The exponential distribution at concentration 0, heavy-tailed above it and bounded below."""

    arg_constraints = {**LocationScale.arg_constraints, "concentration": constraints.real}
    rsample = Distribution._sample_by_inversion
    concentration: Tensor

    def __init__(
        self,
        loc: RealOperand,
        scale: RealOperand,
        concentration: RealOperand,
        validate_args: bool | None = None,
    ) -> None:
        self._store_scalars(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.loc, self._end())

    @widened
    def _end(self) -> Tensor:
        return where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)

    def _into_support(self, sample: Tensor) -> Tensor:
        return sample.clamp(max=self._end().detach())

    @property
    def mean(self) -> Tensor:
        xi = self.concentration
        return where(xi < 1, self.loc + self.scale / (1 - xi), math.nan)

    @property
    def mode(self) -> Tensor:
        return where(self.concentration < -1, self._end(), self.loc)

    @property
    def variance(self) -> Tensor:
        xi = self.concentration
        return where(xi < 0.5, (self.scale / (1 - xi)).square() / (1 - 2 * xi), math.nan)

    def _deformed(self, f: Callable[[Tensor], Tensor], curvature: int, x: Tensor) -> Tensor:
        """Return f(ξx) / ξ, also at ξ = 0, for an f that starts as t + curvature t² / 2."""
        t = weighted(self.concentration, x)
        is_small = t.abs() < 1e-8
        quotient = f(t) / where(is_small, 1, self.concentration)
        return where(is_small, x * (1 + curvature * t / 2), quotient)

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return self._deformed(lambda t: t.clamp(min=-1).log1p(), -1, z)

    def log_prob(self, value: Tensor) -> Tensor:
        return -weighted(1 + self.concentration, self._cumulative_hazard(value)) - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    def log_survival_function(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return -widened(GeneralizedPareto._cumulative_hazard)(self, value)

    def log_cdf(self, value: Tensor) -> Tensor:
        return log1mexp(self.log_survival_function(value))

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self._cumulative_hazard(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._deformed(Tensor.expm1, 1, -(-value).log1p())
