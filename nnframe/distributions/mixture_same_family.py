"""Mixtures whose components belong to one family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.discrete.categorical import Categorical
from nnframe.distributions.distribution import Distribution
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape


class MixtureSameFamily(Distribution):
    """The components lie along the last batch dim of `component_distribution`."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        op, weights, parts = "MixtureSameFamily", mixture_distribution, component_distribution
        if not (isinstance(weights, Categorical) and isinstance(parts, Distribution)):
            raise ArgumentError(
                f"{op}: expected a Categorical and a Distribution, not a {type(weights).__name__} "
                f"and a {type(parts).__name__}."
            )
        if parts.batch_shape[-1:] != weights.param_shape[-1:]:
            raise ShapeError(
                f"{op}: there are {weights.param_shape[-1]} weights, so the components' batch "
                f"shape must end in that size, but it is {tuple(parts.batch_shape)}."
            )
        shape = broadcast_shape(op, weights.param_shape, parts.batch_shape)
        self.mixture_distribution = weights
        self.component_distribution = parts if parts.batch_shape == shape else parts.expand(shape)
        self._dim = -1 - len(parts.event_shape)  # of the components, in their samples
        super().__init__(shape[:-1], parts.event_shape, validate_args)

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new, parts = self._expanded(batch_shape, _instance), self.component_distribution
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        new.component_distribution = parts.expand((*batch_shape, parts.batch_shape[-1]))
        return new

    def _average(self, x: Tensor) -> Tensor:
        """Average over the components. One without weight does not count, even if infinite."""
        weights = self.mixture_distribution.probs[(..., *[None] * len(self.event_shape))]
        return (weights * where((weights == 0) & ~x.isfinite(), 0, x)).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)) ** 2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        weights = self.mixture_distribution
        if weights.batch_shape != self.batch_shape:
            weights = weights.expand(self.batch_shape)
        index = weights.sample(sample_shape)[(..., *[None] * -self._dim)]
        candidates = self.component_distribution.sample(sample_shape)
        return candidates.take_along_dim(index, self._dim).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        parts = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (parts + self.mixture_distribution.logits).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"
