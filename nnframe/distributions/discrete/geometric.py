"""The geometric distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.parameters import Chance
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import weighted
from nnframe.ops.random import draw_open


@computed_in(float64)
class Geometric(Chance):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if not self._is_logits:
            self._require_in(constraints.positive, "probs", self.probs)

    @property
    def mean(self) -> Tensor:
        return self._complement / self.probs

    @property
    def mode(self) -> Tensor:
        return self._first.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        failure, _ = self._log_chances()
        return (draw_open(self._empty(sample_shape)).log() / failure.detach()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        failure, success = self._log_chances()
        return weighted(value, failure) + success

    def entropy(self) -> Tensor:
        failure, success = self._log_chances()
        return -weighted(self.mean, failure) - success
