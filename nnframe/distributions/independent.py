"""Independent draws that count as one event."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Generic, Self, TypeVar

from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.utils import sum_rightmost
from nnframe.errors import ArgumentError

D = TypeVar("D", bound=Distribution)


class Independent(Distribution, Generic[D]):
    """This reinterprets the last batch dims of another distribution as event dims."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self,
        base_distribution: D,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= (kept := len(base.batch_shape) - count) <= len(base.batch_shape):
            raise ArgumentError(
                f"Independent: the batch {tuple(base.batch_shape)} has no last {count} dims."
            )
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample
        self.has_enumerate_support = base.has_enumerate_support and not count
        event_shape = (*base.batch_shape[kept:], *base.event_shape)
        super().__init__(base.batch_shape[:kept], event_shape, validate_args)

    mean, mode, variance, stddev = (
        property(attrgetter(f"base_dist.{name}")) for name in ("mean", "mode", "variance", "stddev")
    )

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        return constraints.with_event_dim(self.base_dist.support, len(self.event_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(batch_shape, _instance)
        reinterpreted = self.event_shape[: self.reinterpreted_batch_ndims]
        new.base_dist = self.base_dist.expand((*batch_shape, *reinterpreted))
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support over several draws")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"
