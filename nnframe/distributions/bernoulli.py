"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import smallest_probability, validate
from nnframe.distributions.distribution import Distribution, parameters
from nnframe.errors import ArgumentError
from nnframe.ops.elementwise.binary import where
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
        super().__init__(x.shape, validate_args=validate_args)
        self._from_logits = probs is None
        valid = (self.probs >= 0) & (self.probs <= 1)
        validate(validate_args, valid, "Bernoulli: the probabilities must be numbers from 0 to 1")

    @property
    def variance(self) -> Tensor:
        return self.probs * ((-self.logits).sigmoid() if self._from_logits else 1 - self.probs)

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach().expand(self._extended_shape(sample_shape))
        return (draw(probs) < probs).to(probs.dtype)

    def _outcomes(self) -> list[tuple[Tensor, Tensor]]:
        """Return the probability and its logarithm for 0 and for 1, neither from `1 - sigmoid`."""
        x, zero = self.logits, self.logits.new_zeros(())
        failure = (-x).sigmoid() if self._from_logits else 1 - self.probs
        return [(failure, -x.logaddexp(zero)), (self.probs, -(-x).logaddexp(zero))]

    def _is_impossible(self) -> list[Tensor]:
        """Return where 0 and where 1 is ruled out, and not only too unlikely for the dtype."""
        if self._from_logits:
            return [self.logits == math.inf, self.logits == -math.inf]
        return [self.probs == 1, self.probs == 0]

    def log_prob(self, value: Tensor) -> Tensor:
        validate(self._validate_args, (value == 0) | (value == 1), "Bernoulli: a value is 0 or 1")
        (_, no), (_, yes) = self._outcomes()
        return _weighted(1 - value, no) + _weighted(value, yes)

    def entropy(self) -> Tensor:
        failure, success = self._outcomes()
        return -_weighted(*failure) - _weighted(*success)


def _weighted(share: Tensor, logarithm: Tensor) -> Tensor:
    """Return their product, in which 0 times log 0 is 0."""
    return share * where((share == 0) & (logarithm == -math.inf), 0, logarithm)
