"""Probability distributions, with PyTorch's interface."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core import dtypes
from nnframe.core.missing import explain_missing
from nnframe.core.mode import mode, using
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.arrange import broadcast_tensors
from nnframe.ops.binary import where
from nnframe.ops.creation import full
from nnframe.ops.random import draw, randn_like
from nnframe.ops.updates import take_along_dim

__all__ = ["Categorical", "Normal", "kl_divergence"]
__getattr__ = explain_missing(__name__, __all__)


def _validate(wanted: bool | None, valid: Tensor, rule: str) -> None:
    """It reads a value, so it is left out while tracing."""
    if wanted is not False and mode.recorder is None and not valid.all():
        raise ArgumentError(f"{rule}, and {int((~valid).sum())} of the values are not.")


class Normal:
    event_shape, has_rsample = Size(), True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        like = next((x for x in (loc, scale) if isinstance(x, Tensor)), full((), 0.0))
        both = (x if isinstance(x, Tensor) else like.new_full((), x) for x in (loc, scale))
        self.loc, self.scale = self.mean, self.stddev = broadcast_tensors(*both)
        self.mode, self.batch_shape = self.loc, self.loc.shape
        valid = (self.scale > 0) & (self.loc == self.loc)
        _validate(validate_args, valid, "Normal: loc must be a number and scale positive")

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A sample that gradients pass through."""
        return self.loc + self.scale * randn_like(
            self.loc.expand((*sample_shape, *self.batch_shape))
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with using(grad=False):
            return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -z * z / 2 - self.scale.log() - math.log(2 * math.pi) / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + math.log(2 * math.pi * math.e) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def __repr__(self) -> str:
        return f"Normal(loc: {self.loc.shape}, scale: {self.scale.shape})"


class Categorical:
    """Over the last dim of `probs` or of `logits`, which need not be normalised."""

    event_shape, has_rsample = Size(), False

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
            least = 2.0 ** (-52 if self.probs.dtype is dtypes.float64 else -23)
            self.logits = self.probs.clamp(least, 1 - least).log()
        self.batch_shape = Size(given.shape[:-1])
        valid = (self.probs >= 0) & (probs is None or probs >= 0)
        _validate(
            validate_args, valid, "Categorical: the probabilities must be numbers from 0 to 1"
        )

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Each category arrives after an exponential wait, and the first wins."""
        rates = self.probs.detach().expand((*sample_shape, *self.probs.shape))
        return (rates / (2.0**-60 - (1 - draw(rates, precise=True)).log())).argmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        index = value.long().unsqueeze(-1)
        return take_along_dim(self.logits, index, -1).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(where(self.probs == 0, 0, self.logits) * self.probs).sum(-1)

    def __repr__(self) -> str:
        return f"Categorical(probs: {self.probs.shape})"


def kl_divergence(p: Normal | Categorical, q: Normal | Categorical) -> Tensor:
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale).square()
        return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        terms = p.probs * where((p.probs == 0) | (q.probs == 0), 0, p.logits - q.logits)
        return where((q.probs == 0) & (p.probs > 0), math.inf, terms).sum(-1)
    raise NotImplementedError(
        f"kl_divergence: nnframe has none from {type(p).__name__} to {type(q).__name__}."
    )
