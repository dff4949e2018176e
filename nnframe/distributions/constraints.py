"""Constraints: the sets in which parameters and samples lie."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.distributions.utils import cached_finfo
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.linalg.matrix_functions import eigvalsh
from nnframe.ops.registry import RealOperand
from nnframe.ops.shape import join

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent",
    "dependent_property", "greater_than", "greater_than_eq", "half_open_interval", "independent",
    "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky",
    "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive",
    "positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector",
    "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of events, each of which fills the last `event_dim` dims of a tensor."""

    is_discrete, event_dim = False, 0
    _words = ""  # ends the sentence "The value must be", with attributes in braces

    def check(self, value: Tensor) -> Tensor:
        """Return whether each event lies in the set."""
        raise NotImplementedError(f"{type(self).__name__} has no check.")

    def _describe(self) -> str:
        """Name the set for an error's message, without reading a tensor."""
        named = {
            name: f"its {name.replace('_', ' ')}" if isinstance(x, Tensor) else x
            for name, x in vars(self).items()
        }
        return self._words.format(**named) or f"in the set {type(self).__name__.lstrip('_')}"

    def __repr__(self) -> str:
        bounds = (f"{name}={x}" for name, x in vars(self).items() if name.endswith("_bound"))
        return f"{type(self).__name__.lstrip('_')}({', '.join(bounds)})"


def _all_rightmost(x: Tensor, count: int) -> Tensor:
    return x.all(tuple(range(-count, 0))) if count else x


def _tolerance(x: Tensor) -> float:
    """Return how far rounding may take a sum of 1, or an entry from its mirror image."""
    eps = cached_finfo(x.dtype if x.is_floating_point() else None).eps
    return 2 * eps if x.dtype.itemsize == 2 else max(1e-6, 32 * eps)


class _Dependent(Constraint):
    """A stand-in for a set that depends on other values."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> Any:
        return _Dependent(**vars(self) | traits)

    def check(self, value: Tensor) -> Tensor:
        raise ArgumentError("A dependent constraint has no check. Ask an instance for its support.")


class _DependentProperty(property, _Dependent):
    """A property that is a dependent constraint when it is read from the class."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: object) -> bool:
    return isinstance(constraint, _Dependent)


class _Real(Constraint):
    _words = "a number, not NaN"

    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete, _words = True, "0 or 1"

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _BoundedBelow(Constraint):
    def __init__(self, lower_bound: RealOperand) -> None:
        self.lower_bound = lower_bound


class _GreaterThan(_BoundedBelow):
    _words = "above {lower_bound}"

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_BoundedBelow):
    _words = "at least {lower_bound}"

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _IntegerGreaterThan(_BoundedBelow):
    is_discrete, _words = True, "an integer of at least {lower_bound}"

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value >= self.lower_bound)


def _is_whole(x: Tensor) -> Tensor | bool:
    return x.frac() == 0 if x.is_floating_point() else True


class _LessThan(Constraint):
    _words = "below {upper_bound}"

    def __init__(self, upper_bound: RealOperand) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Bounded(Constraint):
    def __init__(self, lower_bound: RealOperand, upper_bound: RealOperand) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _Interval(_Bounded):
    _words = "from {lower_bound} to {upper_bound}"


class _HalfOpenInterval(_Bounded):
    _words = "at least {lower_bound} and below {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(_Bounded):
    is_discrete, _words = True, "an integer from {lower_bound} to {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & super().check(value)


class _Simplex(Constraint):
    event_dim, _words = 1, "a vector of probabilities that sum to 1"

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.double().sum(-1) - 1).abs() < _tolerance(value))


class _OneHot(Constraint):
    is_discrete, event_dim, _words = True, 1, "a one-hot vector"

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    is_discrete, event_dim, _words = True, 1, "a vector of counts that sum to {upper_bound} at most"

    def __init__(self, upper_bound: RealOperand) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.double().sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    event_dim, _words = 2, "lower triangular"

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).all((-2, -1))


class _LowerCholesky(Constraint):
    event_dim, _words = 2, "a Cholesky factor: lower triangular, with a positive diagonal"

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    event_dim, _words = 2, "a Cholesky factor whose rows have length 1"

    def check(self, value: Tensor) -> Tensor:
        error = (value.double().square().sum(-1).sqrt() - 1).abs()
        return lower_cholesky.check(value) & (error < _tolerance(value)).all(-1)


class _Square(Constraint):
    event_dim, _words = 2, "a square matrix"

    def check(self, value: Tensor) -> Tensor:
        return value.new_full(value.shape[:-2], value.shape[-2] == value.shape[-1]).bool()


class _Symmetric(_Square):
    _words = "symmetric"

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return square.check(value)
        x = value.detach().double()
        return x.isclose(x.mT, atol=_tolerance(value)).all((-2, -1))


class _PositiveSemidefinite(_Symmetric):
    _words = "symmetric and positive semidefinite"

    def check(self, value: Tensor) -> Tensor:
        return _is_definite(value, -_tolerance(value))


class _PositiveDefinite(_Symmetric):
    _words = "symmetric and positive definite"

    def check(self, value: Tensor) -> Tensor:
        return _is_definite(value, 0)


def _is_definite(value: Tensor, least: float) -> Tensor:
    """Compare the eigenvalues with `least`, on a unit diagonal so that scales do not matter."""
    if value.shape[-2] != value.shape[-1]:
        return square.check(value)
    x = value.detach().double()
    diagonal = x.diagonal(0, -2, -1).abs()
    scale = where(diagonal > 0, diagonal, 1).rsqrt()
    x = x * scale.unsqueeze(-1) * scale.unsqueeze(-2)
    is_symmetric = ((x - x.mT).abs() <= max(1e-5, _tolerance(value))).all((-2, -1))
    x = where(is_symmetric[..., None, None], x, 0)  # which also hides NaN from the solver
    return is_symmetric & (eigvalsh(x) > least).all(-1)


class _IndependentConstraint(Constraint):
    """Another constraint, with more of the last dims in each event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if reinterpreted_batch_ndims < 0:
            raise ArgumentError(f"independent: cannot add {reinterpreted_batch_ndims} event dims.")
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ShapeError(
                f"independent: an event has {self.event_dim} dims, but the value is "
                f"{tuple(value.shape)}."
            )
        return _all_rightmost(self.base_constraint.check(value), self.reinterpreted_batch_ndims)

    def _describe(self) -> str:
        return self.base_constraint._describe()

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


def with_event_dim(constraint: Constraint, event_dim: int) -> Constraint:
    """Return the constraint on events of at least this many dims."""
    missing = event_dim - constraint.event_dim
    return independent(constraint, missing) if missing > 0 else constraint


class MixtureSameFamilyConstraint(Constraint):
    """The set that all components share, which lie along the last batch dim."""

    _words = "in the support of every component"

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


def join_events(parts: list[Tensor], dim: int, merge: Callable[[Any, Any], Any]) -> Tensor:
    """Join results that have one element for each event, of slices along the positive `dim`.

    Where that dim lies within the events, the slices' results are merged instead.
    """
    return join.cat(parts, dim) if dim < parts[0].ndim else functools.reduce(merge, parts)


class _Cat(Constraint):
    """One constraint for each slice along a dim."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise ArgumentError(f"cat: got {len(self.cseq)} parts, but the lengths {lengths}.")
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        slices = zip(self.cseq, value.split(self.lengths, self.dim))
        checks = [with_event_dim(part, self.event_dim).check(x) for part, x in slices]
        return join_events(checks, self.dim % value.ndim, operator.and_)


class _Stack(Constraint):
    """One constraint for each index along a batch dim."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)
        if -self.event_dim <= dim < 0:
            raise ArgumentError(f"stack: the dim {dim} lies within the parts' events.")

    def check(self, value: Tensor) -> Tensor:
        slices = zip(self.cseq, value.unbind(self.dim), strict=True)
        checks = [with_event_dim(part, self.event_dim).check(x) for part, x in slices]
        return join.stack(checks, self.dim % value.ndim)


dependent, dependent_property = _Dependent(), _DependentProperty
independent = _IndependentConstraint
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
multinomial, cat, stack = _Multinomial, _Cat, _Stack

real, boolean = _Real(), _Boolean()
positive, nonnegative, unit_interval = _GreaterThan(0.0), _GreaterThanEq(0.0), _Interval(0.0, 1.0)
positive_integer, nonnegative_integer = _IntegerGreaterThan(1), _IntegerGreaterThan(0)
real_vector, simplex, one_hot = _IndependentConstraint(real, 1), _Simplex(), _OneHot()
square, symmetric, lower_triangular = _Square(), _Symmetric(), _LowerTriangular()
lower_cholesky, corr_cholesky = _LowerCholesky(), _CorrCholesky()
positive_definite, positive_semidefinite = _PositiveDefinite(), _PositiveSemidefinite()
