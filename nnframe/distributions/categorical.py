"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import smallest_probability, validate
from nnframe.distributions.distribution import Distribution
from nnframe.errors import ArgumentError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.random import choices


class Categorical(Distribution):
    """Categories lie along the last dim of `probs` or `logits`, which need not be normalised."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None) or not given.ndim:
            raise ArgumentError("Categorical: pass either probs or logits, with at least one dim.")
        if probs is None:
            self.logits = given.log_softmax(-1)
            self.probs = self.logits.exp()
        else:
            self.probs = given / given.sum(-1, True)
            least = smallest_probability(self.probs)
            self.logits = self.probs.clamp(least, 1 - least).log()
        super().__init__(given.shape[:-1], validate_args=validate_args)
        self._from_logits = probs is None
        valid = (self.probs >= 0) & (probs is None or probs >= 0)
        validate(validate_args, valid, "Categorical: the probabilities must be numbers from 0 to 1")

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def _is_impossible(self) -> Tensor:
        """Return which categories are ruled out, and not only too unlikely for the dtype."""
        return self.logits == -math.inf if self._from_logits else self.probs == 0

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        drawn = choices(self.probs.detach(), math.prod(sample_shape))
        return drawn.movedim(-1, 0).contiguous().view(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if value.is_floating_point():
            validate(self._validate_args, value % 1 == 0, "Categorical: a value must be an integer")
        shape = broadcast_shape("Categorical.log_prob", value.shape, self.batch_shape)
        index = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, -1).gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(where(self.probs == 0, 0, self.logits) * self.probs).sum(-1)

    def __repr__(self) -> str:
        return f"Categorical(probs: {self.probs.shape})"
