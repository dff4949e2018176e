"""`biject_to` and `transform_to`, which give a transform from free values into a constraint."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from nnframe.distributions import constraints, transforms
from nnframe.distributions.constraints import Constraint
from nnframe.distributions.transforms import Transform
from nnframe.errors import DTypeError

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """A table of the functions that make a transform, by the class of the constraint."""

    def __init__(self) -> None:
        self._registry: dict[type[Constraint], Factory] = {}

    def register(
        self, constraint: Constraint | type[Constraint], factory: Factory | None = None
    ) -> Any:
        """Register `factory(constraint)`. Without a factory, return a decorator for one."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, Constraint):
            raise DTypeError(f"register: expected a constraint or its class, not {constraint!r}.")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"No transform to {constraint!r} is registered.")
        return self._registry[type(constraint)](constraint)


def _to_half_line(bound: Any, direction: int) -> Transform:
    shift = transforms.AffineTransform(bound, direction)
    return transforms.ComposeTransform([transforms.ExpTransform(), shift])


def _to_interval(interval: Any) -> Transform:
    low, high = interval.lower_bound, interval.upper_bound
    if isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 1):
        return transforms.SigmoidTransform()
    stretch = transforms.AffineTransform(low, high - low)
    return transforms.ComposeTransform([transforms.SigmoidTransform(), stretch])


def _shared_registry() -> ConstraintRegistry:
    """Make a registry of the transforms on which `biject_to` and `transform_to` agree."""
    to = ConstraintRegistry()
    to.register(constraints.real, lambda _: transforms.identity_transform)
    to.register(constraints.greater_than, lambda c: _to_half_line(c.lower_bound, 1))
    to.register(constraints.greater_than_eq, lambda c: _to_half_line(c.lower_bound, 1))
    to.register(constraints.less_than, lambda c: _to_half_line(c.upper_bound, -1))
    to.register(constraints.interval, _to_interval)
    to.register(constraints.half_open_interval, _to_interval)
    to.register(constraints.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())
    to.register(
        constraints.independent,
        lambda c: transforms.IndependentTransform(
            to(c.base_constraint), c.reinterpreted_batch_ndims
        ),
    )
    to.register(
        constraints.cat, lambda c: transforms.CatTransform([*map(to, c.cseq)], c.dim, c.lengths)
    )
    to.register(constraints.stack, lambda c: transforms.StackTransform([*map(to, c.cseq)], c.dim))
    return to


biject_to, transform_to = _shared_registry(), _shared_registry()
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
for _matrices in constraints.positive_definite, constraints.positive_semidefinite:
    transform_to.register(_matrices, lambda _: transforms.PositiveDefiniteTransform())
