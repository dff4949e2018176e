"""The Weibull distribution."""

from __future__ import annotations

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.continuous.exponential import Exponential
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import EULER
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import AffineTransform, PowerTransform, Transform
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.registry import RealOperand


@computed_in(float64)
class Weibull(TransformedFamily):
    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support, rsample = constraints.positive, Distribution._sample_by_inversion
    scale: Tensor
    concentration: Tensor

    def __init__(
        self, scale: RealOperand, concentration: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, scale=scale, concentration=concentration)

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        base = Exponential(self.scale.new_ones(self.batch_shape), validate_args=False)
        return base, [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).relu() ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        k = self.concentration
        return self.mean.square() * ((1 + 2 / k).lgamma() - 2 * (1 + 1 / k).lgamma()).expm1()

    def log_prob(self, value: Tensor) -> Tensor:
        k, z = self.concentration, value / self.scale
        return (k / self.scale).log() + xlogy(k - 1, z) - z**k

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
