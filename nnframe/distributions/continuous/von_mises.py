"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import LOG_2PI
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import von_mises
from nnframe.ops.special_functions.bessel import i0e, i1e


@computed_in(float64)
class VonMises(Distribution):
    """A distribution of angles. Samples lie from -π to π, and the variance is the circular one."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(
        self, loc: RealOperand, concentration: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        k = self.concentration
        large = k.clamp(min=1e6)
        return where(k > 1e6, (1 + 0.25 / large) / (2 * large), 1 - i1e(k) / i0e(k))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        angle = self.loc.detach() + von_mises(concentration)
        return angle - 2 * math.pi * (angle / (2 * math.pi)).round()

    def log_prob(self, value: Tensor) -> Tensor:
        k = self.concentration
        return -2 * k * ((value - self.loc) / 2).sin().square() - i0e(k).log() - LOG_2PI
