"""The Poisson distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log_gamma_density
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import poisson


@computed_in(float64)
class Poisson(ExponentialFamily):
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: RealOperand, validate_args: bool | None = None) -> None:
        self._store_scalars(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return log_gamma_density(value + 1, self.rate)

    def entropy(self) -> Tensor:
        raise self._lacks("entropy in closed form")
