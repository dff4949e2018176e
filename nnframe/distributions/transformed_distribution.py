"""The distribution of a function of a sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.independent import Independent
from nnframe.distributions.transforms import ComposeTransform, Transform
from nnframe.distributions.utils import lazy_property, sum_rightmost
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.elementwise.binary import where


class TransformedDistribution(Distribution):
    """A base distribution whose samples pass through the transforms, first to last."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        parts = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(part, Transform) for part in parts):
            raise ArgumentError(
                f"TransformedDistribution: expected a Transform or a list of them, not {parts}."
            )
        base, whole = base_distribution, ComposeTransform(parts)
        shape, needed = base._extended_shape(), whole.domain.event_dim
        if len(shape) < needed:
            raise ShapeError(
                f"TransformedDistribution: the transforms take events of {needed} dims, but the "
                f"base distribution's samples are {tuple(shape)}."
            )
        result = whole.forward_shape(shape)
        if (broadcast := whole.inverse_shape(result)) != shape:
            base = base.expand(broadcast[: len(broadcast) - len(base.event_shape)])
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist, self.transforms = base, parts
        ndim = len(base.batch_shape)
        super().__init__(result[:ndim], result[ndim:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @constraints.dependent_property()
    def support(self) -> constraints.Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return constraints.with_event_dim(last, len(self.event_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(batch_shape, _instance)
        new.base_dist = self.base_dist.expand(batch_shape)
        return new

    def _pushed_forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with using(grad=False):
            return self._pushed_forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._pushed_forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        y, event_dim, log_dets = value, len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, spare = transform.inv(y), event_dim - transform.codomain.event_dim
            log_dets.append(sum_rightmost(transform.log_abs_det_jacobian(x, y), spare))
            y, event_dim = x, spare + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(log_dets)

    def _flipped(self, probability: Tensor) -> Tensor:
        """Return the complement of a probability wherever the transforms are decreasing."""
        sign = ComposeTransform(self.transforms).sign
        if isinstance(sign, Tensor):
            return where(sign < 0, 1 - probability, probability)
        return 1 - probability if sign < 0 else probability

    def cdf(self, value: Tensor) -> Tensor:
        return self._flipped(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._pushed_forward(self.base_dist.icdf(self._flipped(value)))


class TransformedFamily(TransformedDistribution):
    """A transformed distribution that stores parameters, and derives its base and transforms."""

    has_rsample = True
    expand, sample = Distribution.expand, Distribution.sample

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        raise NotImplementedError

    @lazy_property
    def base_dist(self) -> Distribution:
        return self._construction()[0]

    @lazy_property
    def transforms(self) -> list[Transform]:
        return self._construction()[1]
