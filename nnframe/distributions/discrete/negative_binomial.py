"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.parameters import Chance
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log_beta, weighted
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import log_standard_gamma, poisson


@computed_in(float64)
class NegativeBinomial(Chance):
    """The number of successes before `total_count` failures, which need not be whole."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: RealOperand,
        probs: RealOperand | None = None,
        logits: RealOperand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._store_chance(probs, logits, validate_args, total_count=total_count)

    def _odds(self) -> Tensor:
        return self.probs / self._complement

    @property
    def mean(self) -> Tensor:
        return self.total_count * self._odds()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self._odds()).floor().relu()

    @property
    def variance(self) -> Tensor:
        return self.mean / self._complement

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return poisson(log_standard_gamma(shape).exp() * self._odds())

    def log_prob(self, value: Tensor) -> Tensor:
        is_empty, (failure, success) = self.total_count == 0, self._log_chances()
        n = where(is_empty, 1, self.total_count)
        orderings = -(n + value).log() - log_beta(n, value + 1)
        result = orderings + n * failure + weighted(value, success)
        return where(is_empty, (value.detach() == 0).to(value.dtype).log(), result)
