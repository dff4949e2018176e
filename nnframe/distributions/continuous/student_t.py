"""Student's t-distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import digamma_gap, log_beta
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.factories import randn_like
from nnframe.ops.sampling.rejection import log_standard_gamma


@computed_in(float64)
class StudentT(LocationScale):
    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}
    support = constraints.real
    df: Tensor

    def __init__(
        self,
        df: RealOperand,
        loc: RealOperand = 0.0,
        scale: RealOperand = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._store_scalars(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return where(self.df > 1, self.scale.square() * self.df / (self.df - 2).relu(), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        stretch = ((half.log() - log_standard_gamma(half)) / 2).exp()
        return self.loc + self.scale * stretch * randn_like(self._empty(sample_shape))

    def _log_normalizer(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, 0.5)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = (self._standardized(value).square() / self.df).log1p()
        return -(self.df + 1) / 2 * distance - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        mean_distance = (1 / self.df).log1p() + digamma_gap(half) - digamma_gap(half + 0.5)
        return (half + 0.5) * mean_distance + self._log_normalizer()
