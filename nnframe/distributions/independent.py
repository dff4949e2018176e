"""Independent draws that count as one event."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from nnframe.core.tensor import Tensor
from nnframe.distributions.distribution import Distribution
from nnframe.errors import ArgumentError


class Independent(Distribution):
    """This reinterprets the last batch dims of another distribution as event dims."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= (kept := len(base.batch_shape) - count) <= len(base.batch_shape):
            raise ArgumentError(
                f"Independent: the batch {tuple(base.batch_shape)} has no last {count} dims."
            )
        super().__init__(base.batch_shape[:kept], (*base.batch_shape[kept:], *base.event_shape))
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample

    mean, mode, variance, stddev = (
        property(attrgetter(f"base_dist.{name}")) for name in ("mean", "mode", "variance", "stddev")
    )

    def _summed(self, x: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return x.sum(tuple(range(-count, 0))) if count else x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())
