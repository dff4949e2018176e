"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.parameters import Chance
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log_sigmoid, weighted
from nnframe.ops.creation import arange
from nnframe.ops.elementwise.binary import where
from nnframe.ops.random import draw


@computed_in(float32)
class Bernoulli(Chance, ExponentialFamily):
    support, has_enumerate_support = constraints.boolean, True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return where(self.probs == 0.5, math.nan, self.probs.detach().round())

    @property
    def variance(self) -> Tensor:
        return self.probs * self._complement

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (draw(self._empty(sample_shape)) < self.probs).to(self.probs.dtype)

    def _log_chances(self) -> tuple[Tensor, Tensor]:
        """Go by the logits, which bound the gradient of a probability that has saturated."""
        return log_sigmoid(-self.logits), log_sigmoid(self.logits)

    def log_prob(self, value: Tensor) -> Tensor:
        failure, success = self._log_chances()
        return weighted(1 - value, failure) + weighted(value, success)

    def entropy(self) -> Tensor:
        failure, success = self._log_chances()
        return -weighted(self._complement, failure) - weighted(self.probs, success)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        like = self._first
        return self._enumerated(arange(2, dtype=like.dtype, device=like.device), expand)
