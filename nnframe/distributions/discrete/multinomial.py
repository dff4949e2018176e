"""The multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.discrete.binomial import Binomial, check_countable
from nnframe.distributions.parameters import Choice
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import finite_log, weighted
from nnframe.errors import ArgumentError
from nnframe.ops.creation import arange
from nnframe.ops.elementwise.binary import where
from nnframe.ops.sampling.rejection import binomial
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.pad import pad

DRAWS_PER_BINOMIAL = 32  # about how many categorical draws cost as much as one binomial draw


@computed_in(float64)
class Multinomial(Choice):
    """How often each category is drawn. `log_prob` takes the total from its argument."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count is one int for the whole batch.")
        if total_count < 0:
            raise ArgumentError(f"Multinomial: total_count is negative: {total_count}.")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)
        check_countable("Multinomial", total_count, self._first.dtype)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts = self._empty(sample_shape).zero_()
        if self.total_count > DRAWS_PER_BINOMIAL * self.event_shape[0]:
            return _split(counts[..., :1] + self.total_count, self.probs.detach())
        drawn = self._draw_indices((self.total_count, *sample_shape)).movedim(0, -1)
        return counts.scatter_add(-1, drawn, counts.new_ones(drawn.shape))

    def _log_probs(self) -> Tensor:
        """Return them normalised anew, as a large count multiplies the parameter's rounding."""
        return (self.logits if self._is_logits else finite_log(self.probs)).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        orderings = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orderings + weighted(value, self._log_probs()).sum(-1)

    def entropy(self) -> Tensor:
        n, log_probs = self.total_count, self._log_probs()
        probs = log_probs.exp()
        counts = arange(n + 1, dtype=probs.dtype, device=probs.device).view(-1, *[1] * probs.ndim)
        mass = Binomial(n, probs, validate_args=False).log_prob(counts).exp()
        orderings = math.lgamma(n + 1) - (mass * (counts + 1).lgamma()).sum((0, -1))
        return -orderings - n * weighted(probs, log_probs).sum(-1)


def _split(total: Tensor, weights: Tensor) -> Tensor:
    """Share out a total among pairs of categories, and then within each by a binomial draw."""
    if (size := weights.shape[-1]) == 1:
        return total
    left, right = pad(weights, (0, size % 2)).unflatten(-1, (-1, 2)).unbind(-1)
    pairs = _split(total, left + right)
    first = binomial(pairs, where(left > 0, left / (left + right), 0))
    return stack([first, pairs - first], -1).flatten(-2)[..., :size].contiguous()
