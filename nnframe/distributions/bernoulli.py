"""A choice between 0 and 1."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import smallest_probability, validate
from nnframe.distributions.distribution import Distribution, parameters
from nnframe.errors import ArgumentError
from nnframe.ops.random import draw


class Bernoulli(Distribution):
    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if (given := logits if probs is None else probs) is None or (
            probs is not None and logits is not None
        ):
            raise ArgumentError("Bernoulli: pass either probs or logits.")
        (x,) = parameters(given)
        self.probs = self.mean = x.sigmoid() if probs is None else x
        self.logits = x if probs is None else x.logit(smallest_probability(x))
        super().__init__(x.shape)
        valid = (self.probs >= 0) & (self.probs <= 1)
        validate(validate_args, valid, "Bernoulli: the probabilities must be numbers from 0 to 1")

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach().expand(self._extended_shape(sample_shape))
        return (draw(probs) < probs).to(probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        zero = self.logits.new_zeros(())
        return (value - 1) * self.logits.logaddexp(zero) - value * (-self.logits).logaddexp(zero)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)
