"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.mode import using
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import validate
from nnframe.ops.arrange import broadcast_tensors
from nnframe.ops.creation import full
from nnframe.ops.random import randn_like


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
        validate(validate_args, valid, "Normal: loc must be a number and scale positive")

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
