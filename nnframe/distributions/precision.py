"""Formulas that run in a wider dtype than their tensors have, and are rounded once at the end."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from nnframe.core.dtypes import DType, float16, float32, promote_types
from nnframe.core.modes import Autocast, using
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.utils import cached_finfo
from nnframe.ops.elementwise.define import floating

F = TypeVar("F", bound=Callable[..., Tensor])
D = TypeVar("D", bound=type[Distribution])


def _dtype_of(args: tuple[Any, ...]) -> DType:
    """Return the dtype of an elementwise function of these tensors and distributions."""
    found = [x._first if isinstance(x, Distribution) else x for x in args]
    specs = [x._spec for x in found if isinstance(x, Tensor)]
    if len({spec.dtype for spec in specs}) == 1 and specs[0].dtype.is_floating_point:
        return specs[0].dtype
    return floating("distributions", specs)


def _converted(x: Any, dtype: DType) -> Any:
    if isinstance(x, Distribution):
        return x._in(dtype)
    return x.to(dtype) if isinstance(x, Tensor) else x


def widened(formula: F, least: DType = float32) -> F:
    """Run a function of tensors and distributions in the dtype `least` or wider."""

    @functools.wraps(formula)
    def function(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs:
            args = inspect.signature(formula).bind(*args, **kwargs).args
        dtype = _dtype_of(args)
        wide = promote_types(dtype, least)
        with using(without=Autocast):
            result = formula(*[_converted(x, wide) for x in args])
        return result.to(dtype) if result.is_floating_point() else result

    return cast(F, function)


def computed_in(least: DType) -> Callable[[D], D]:
    """Decorate a family, so that its methods and moments can be written as bare formulas.

    Each runs in the dtype `least` or wider. `log_prob` and `cdf` validate their argument first, and
    a sample stays inside the support when it is rounded.
    """

    def decorate(cls: D) -> D:
        for name in "mean", "mode", "variance", "stddev":
            setattr(cls, name, property(widened(getattr(cls, name).fget, least)))
        for name in "log_prob", "cdf", "icdf", "entropy", "sample", "rsample":
            if getattr(cls, name) is not getattr(Distribution, name):
                method = widened(getattr(cls, name), least)
                if name in ("log_prob", "cdf"):
                    method = _validating(method)
                elif name in ("sample", "rsample"):
                    method = _sampling(method, cls.support)
                setattr(cls, name, method)
        return cls

    return decorate


def _validating(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(method)
    def function(self: Distribution, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return method(self, value)

    return function


def _sampling(method: Callable[..., Tensor], support: object) -> Callable[..., Tensor]:
    """Keep samples off the support's bounds, where the density may be infinite."""

    @functools.wraps(method)
    def function(self: Distribution, sample_shape: Any = ()) -> Tensor:
        sample = method(self, sample_shape)
        if support in (constraints.positive, constraints.nonnegative):
            return sample.clamp(min=smallest(sample.dtype))
        if support in (constraints.unit_interval, constraints.simplex):
            return sample.clamp(smallest(sample.dtype), 1 - cached_finfo(sample.dtype).eps / 2)
        return self._into_support(sample)

    return function


def smallest(dtype: DType) -> float:
    """Return the least positive number that arithmetic in float32 or wider never flushes to 0."""
    return 2.0**-24 if dtype is float16 else cached_finfo(dtype).tiny
