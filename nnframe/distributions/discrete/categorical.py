"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.parameters import Choice
from nnframe.distributions.precision import widened
from nnframe.ops.creation import arange


class Categorical(Choice):
    """The index of a category. They lie along the last dim of `probs` or `logits`."""

    has_enumerate_support, _is_vector = True, False

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.param_shape[-1] - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, as categories have no order."""
        return self._first.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    @widened
    def mode(self) -> Tensor:
        return self._first.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw_indices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self._log_prob_at(value.long())

    def entropy(self) -> Tensor:
        return self._entropy_of_a_draw()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(arange(self.param_shape[-1], device=self._first.device), expand)
