"""The F-distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log_beta
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import log_standard_gamma
from nnframe.ops.shape.join import stack


@computed_in(float64)
class FisherSnedecor(Distribution):
    """The ratio of two chi-squared variates, each divided by its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support, has_rsample = constraints.positive, True
    df1: Tensor
    df2: Tensor

    def __init__(
        self, df1: RealOperand, df2: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return where(self.df2 > 2, self.df2 / (self.df2 - 2), math.nan)

    @property
    def mode(self) -> Tensor:
        return where(self.df1 > 2, (1 - 2 / self.df1) * self.df2 / (self.df2 + 2), math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return where(n > 4, 2 * (n / (n - 2)).square() * (m + n - 2) / (m * (n - 4)), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        halves = stack([self.df1.expand(shape), self.df2.expand(shape)]) / 2
        above, below = (log_standard_gamma(halves) - halves.log()).unbind()
        return (above - below).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, value * self.df1 / self.df2
        return -a * (1 / odds).log1p() - b * odds.log1p() - value.log() - log_beta(a, b)
