"""The base class of the distributions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

from nnframe.config import get_default_dtype
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.modes import using
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions.constraints import Constraint, is_dependent
from nnframe.distributions.migration import restore
from nnframe.distributions.utils import broadcast_all, lazy_property
from nnframe.errors import ArgumentError, ShapeError, warn
from nnframe.ops.assertion import assert_all
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.random import draw_open
from nnframe.ops.registry import RealOperand


def as_floats(*values: RealOperand) -> list[Any]:
    """Bring the tensors among the values to one floating-point dtype."""
    found = {x.dtype for x in values if isinstance(x, Tensor) and x.is_floating_point()}
    dtype = functools.reduce(dtypes.promote_types, found) if found else get_default_dtype()
    return [x.to(dtype) if isinstance(x, Tensor) else x for x in values]


class Distribution:
    """A sample has the shape `(*sample_shape, *batch_shape, *event_shape)`.

    The library's own families hand their tensors to `_store`, and derive all else from them lazily.
    That is all that `expand` and a change of precision need.
    """

    has_rsample = has_enumerate_support = False
    _validate_args = __debug__
    _stored: tuple[str, ...] = ()  # the attributes that define it
    _unexpanded: tuple[str, ...] = ()  # those of them that are not broadcast to the batch shape

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ArgumentError(f"set_default_validate_args: expected a bool, not {value!r}.")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        raise self._lacks("arg_constraints")

    @property
    def support(self) -> Constraint:
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with using(grad=False):
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw a reparameterised sample, through which gradients flow."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample. Use sample and log_prob.")

    def sample_n(self, n: int) -> Tensor:
        warn("sample_n(n) is deprecated. Use sample((n,)).", FutureWarning)
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """List all values along a new first dim. Without `expand`, the batch dims have size 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """Return the distribution with its parameters broadcast to a batch shape, as views."""
        if not self._stored:
            raise self._lacks("expand")
        new, ndim = self._expanded(batch_shape, _instance), len(self.batch_shape)
        for name in self._stored:
            x = getattr(self, name)
            if name not in self._unexpanded:
                setattr(new, name, x.expand((*batch_shape, *x.shape[ndim:])))
        return new

    def __repr__(self) -> str:
        def shown(x: Any) -> Any:
            return x if not isinstance(x, Tensor) else x.item() if x.numel() == 1 else x.shape

        names = [x for x in self._constraints() if not self._is_derived(x) and hasattr(self, x)]
        listed = ", ".join(f"{name}: {shown(getattr(self, name))}" for name in names)
        return f"{type(self).__name__}({listed})"

    __setstate__ = restore

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}.")

    # Parameters

    def _store(
        self,
        batch_shape: Sequence[int],
        event_shape: Sequence[int],
        validate_args: bool | None,
        **parameters: Tensor,
    ) -> None:
        vars(self).update(parameters, _stored=tuple(parameters))
        Distribution.__init__(self, batch_shape, event_shape, validate_args)

    def _store_scalars(self, validate_args: bool | None, **parameters: RealOperand) -> None:
        """Store the parameters of a univariate family, which broadcast to its batch shape."""
        tensors = broadcast_all(*as_floats(*parameters.values()))
        self._store(tensors[0].shape, (), validate_args, **dict(zip(parameters, tensors)))

    @property
    def _first(self) -> Tensor:
        """The first parameter, which has the distribution's dtype and device."""
        first: Tensor = getattr(self, self._stored[0])
        return first

    def _is_derived(self, name: str) -> bool:
        is_lazy = isinstance(getattr(type(self), name, None), lazy_property)
        return is_lazy and name not in self._stored

    def _copy_into(self, new: Self) -> Self:
        """Give another instance this one's attributes, except for those that are derived lazily."""
        for name, value in vars(self).items():
            if not self._is_derived(name):
                vars(new).setdefault(name, value)
        return new

    def _in(self, dtype: DType) -> Self:
        """Return this distribution in a wider dtype, for a formula whose arguments are checked."""
        if self._first.dtype is dtype:
            return self
        new = self._copy_into(object.__new__(type(self)))
        vars(new).update({name: getattr(self, name).to(dtype) for name in self._stored})
        new._validate_args = False
        return new

    def _get_checked_instance(self, cls: type[Any], _instance: Self | None = None) -> Self:
        """Return the blank instance that `cls.expand` fills, unless a subclass has more to fill."""
        if _instance is None and type(self).__init__ is not cls.__init__:
            raise NotImplementedError(
                f"{type(self).__name__} has its own __init__, so it needs its own expand."
            )
        return object.__new__(type(self)) if _instance is None else _instance

    def _expanded(self, batch_shape: Sequence[int], _instance: Self | None) -> Self:
        """Return a copy with another batch shape, whose parameters are still to be expanded."""
        op, shape = f"{type(self).__name__}.expand", Size(batch_shape)
        if min(shape, default=0) < 0 or broadcast_shape(op, self.batch_shape, shape) != shape:
            raise ShapeError(
                f"{op}: the batch {tuple(self.batch_shape)} cannot become {tuple(shape)}."
            )
        ours = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(__package__))
        new = self._copy_into(self._get_checked_instance(ours, _instance))
        new._batch_shape = shape
        return new

    # Samples

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        if isinstance(sample_shape, int):
            raise ArgumentError(f"sample_shape is a tuple of sizes. Pass ({sample_shape},).")
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _empty(self, sample_shape: Sequence[int]) -> Tensor:
        return self._first.new_empty(self._extended_shape(sample_shape))

    def _sample_by_inversion(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Take quantiles of uniform noise, in float64 so that the tails are not cut short."""
        return self._in(dtypes.float64).icdf(draw_open(self._empty(sample_shape)))

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """Put the batch dims between a list of events' first dim and the others."""
        values = values.view(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    # Validation

    def _constraints(self) -> dict[str, Constraint]:
        try:
            return self.arg_constraints
        except NotImplementedError:
            return {}

    def _require(self, valid: Tensor, rule: str) -> None:
        if self._validate_args:
            assert_all(valid, f"{type(self).__name__}: {rule}, but is not everywhere.")

    def _require_in(self, constraint: Constraint, name: str, value: Tensor) -> None:
        if self._validate_args:
            self._require(constraint.check(value), f"{name} must be {constraint._describe()}")

    def _validate_parameters(self) -> None:
        for name, constraint in self._constraints().items():
            if not is_dependent(constraint) and (name in vars(self) or not self._is_derived(name)):
                value = getattr(self, name)
                value = value if isinstance(value, Tensor) else broadcast_all(value)[0]
                self._require_in(constraint, name, value)

    def _validate_sample(self, value: Tensor) -> None:
        self._validate_shape(value)
        try:
            support = self.support
        except NotImplementedError:
            return
        self._require_in(support, "the value", value)

    def _validate_shape(self, value: Tensor) -> None:
        name, event = type(self).__name__, self.event_shape
        if not isinstance(value, Tensor):
            raise ArgumentError(f"{name}: the value must be a tensor, not {type(value).__name__}.")
        if event and value.shape[-len(event) :] != event:
            raise ShapeError(
                f"{name}: the value is {tuple(value.shape)}, but must end in the event shape "
                f"{tuple(event)}."
            )
        if value.shape != (shape := (*self.batch_shape, *event)):
            broadcast_shape(name, value.shape, shape)

    def _into_support(self, sample: Tensor) -> Tensor:
        """Mend a sample that rounding took out of a support which depends on the parameters."""
        return sample
