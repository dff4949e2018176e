"""The Concrete or Gumbel-softmax distribution (Maddison et al., 2017; Jang et al., 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.parameters import Choice, Tempered
from nnframe.distributions.precision import computed_in
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import ExpTransform, Transform
from nnframe.ops.random import draw_open
from nnframe.ops.registry import RealOperand


class _RelaxedChoice(Tempered, Choice):
    def __init__(
        self,
        temperature: RealOperand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        Choice.__init__(self, probs, logits, validate_args)
        self._store_temperature(temperature)


@computed_in(float32)
class ExpRelaxedCategorical(_RelaxedChoice):
    """The logarithm of a `RelaxedOneHotCategorical`, which does not underflow."""

    support = constraints.real_vector

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        gumbel = -(-draw_open(self._empty(sample_shape)).log()).log().to(self.logits.dtype)
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        size, scores = self.event_shape[0], (self.logits - value * self.temperature).log_softmax(-1)
        return (scores + (1 - 1 / size) * self.temperature.log()).sum(-1) + math.lgamma(size)


@computed_in(float32)
class RelaxedOneHotCategorical(_RelaxedChoice, TransformedFamily):
    support = constraints.simplex

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        base = ExpRelaxedCategorical(self.temperature, logits=self.logits, validate_args=False)
        return base, [ExpTransform()]
