"""The categorical distribution over one-hot vectors."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.parameters import Choice
from nnframe.distributions.precision import computed_in
from nnframe.ops.creation import arange


@computed_in(float32)
class OneHotCategorical(Choice):
    support, has_enumerate_support = constraints.one_hot, True

    def _one_hot(self, index: Tensor) -> Tensor:
        categories = arange(self.event_shape[0], device=index.device)
        return (index.unsqueeze(-1) == categories).to(self._first.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._first.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (-self.logits.expm1() if self._is_logits else 1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._draw_indices(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_at(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy_of_a_draw()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        categories = arange(self.event_shape[0], device=self._first.device)
        return self._enumerated(self._one_hot(categories), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its `rsample` has the gradient of the probabilities: the straight-through estimator."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
