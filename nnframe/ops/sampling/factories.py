"""`rand`, `randn`, `randint` and their kin, and the methods that fill a tensor at random."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.dispatch import Number, allocate
from nnframe.core.dtypes import DType
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_fits
from nnframe.ops.complex.views import fresh, view_as_real
from nnframe.ops.creation import empty_like, filled, finish, like
from nnframe.ops.fused import Fused
from nnframe.ops.random import (
    NEXT_NORMAL,
    Generator,
    box_muller,
    draw,
    next_draw,
    state_of,
)
from nnframe.ops.registry import export

# The bits of each significand.
_DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def check_floating(op: str, x: Tensor) -> None:
    if not x.is_floating_point():
        raise DTypeError(
            f"{op}: expected a floating-point tensor, not {x.dtype.name}. See randint."
        )


def _draw_for(op: str, x: Tensor, generator: Generator | None) -> Tensor:
    check_floating(op, x)
    return draw(x, generator, precise=x.dtype is dtypes.float64)


def _unit_uniform(model: Tensor, generator: Generator | None) -> Tensor:
    if model.is_complex():
        return fresh(_unit_uniform(view_as_real(model), generator))
    unit = _draw_for("uniform_", model, generator)
    if model.dtype.itemsize > 2:
        return unit
    steps = 2.0 ** _DIGITS[model.dtype]  # rounding to nearest could reach 1
    return (unit * steps).floor() / steps


@export(only="Tensor")
def uniform_(
    self: Tensor,
    a: float = 0,
    b: float = 1,
    *,
    to: float | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from `a` up to `b`, for which `to` is PyTorch's name."""
    b = b if to is None else to
    if a > b:
        raise ArgumentError(f"uniform_: the lower bound {a} is above the upper bound {b}.")
    if not math.isfinite(b - a):
        raise ArgumentError(f"uniform_: the bounds must be finite, but are {a} and {b}.")
    if self.is_complex():  # both parts have these bounds
        uniform_(view_as_real(self), a, b, generator=generator)
        return self
    check_fits("uniform_", self.dtype, a, b)
    unit = _unit_uniform(self, generator)
    return self.copy_(unit if (a, b) == (0, 1) else unit * (b - a) + a)


def _unit_normal(model: Tensor, generator: Generator | None) -> Tensor:
    if model.is_complex():  # each part has half of the variance
        return fresh(_unit_normal(view_as_real(model), generator) * math.sqrt(0.5))
    if model.dtype.compute is dtypes.float32:
        state = state_of(generator, model._spec.device)
        return next_draw(NEXT_NORMAL, model._spec.like(dtypes.float32), state)
    unit: Tensor = box_muller(*(_draw_for("normal_", model, generator) for _ in range(2)))
    return unit


@export(only="Tensor")
def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if not std >= 0:
        raise ArgumentError(f"normal_: std must not be negative, but is {std}.")
    unit = _unit_normal(self, generator)
    return self.copy_(unit if (mean, std) == (0, 1) else unit * std + mean)


@Fused
def _is_chance(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


def _check_chances(op: str, p: Tensor) -> None:
    assert_all(_is_chance(p), f"{op}: the probabilities must lie between 0 and 1.")


@export(only="Tensor")
def bernoulli_(
    self: Tensor, p: float | Tensor = 0.5, *, generator: Generator | None = None
) -> Tensor:
    if isinstance(p, Tensor):
        _check_chances("bernoulli_", p)
    elif not 0 <= p <= 1:
        raise ArgumentError(f"bernoulli_: p must be between 0 and 1, but is {p}.")
    return self.copy_(draw(self, generator) < p)


def _whole_numbers(dtype: DType) -> int:
    if dtype.is_floating_point:
        return (1 << _DIGITS[dtype]) + 1
    return 2 if dtype is dtypes.bool_ else min(int(np.iinfo(dtype.numpy).max) + 1, (1 << 63) - 1)


@export(only="Tensor")
def random_(
    self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None
) -> Tensor:
    """Draw integers, called as `random_()`, `random_(to)` or `random_(from, to)`.

    Without `to`, or with None, they end where the dtype stops holding each one.
    """
    given = [*bounds, *(named.pop(name) for name in ("from", "to") if name in named)]
    if named or len(given) > 2:
        raise DTypeError("random_: expected the bounds (to) or (from, to), and no other.")
    start, end = [None, None, *given][-2:]
    low, high = start or 0, _whole_numbers(self.dtype) if end is None else end
    return self.copy_(_integers(self, low, high, generator))


@Fused
def _as_48_bits(high: Tensor, low: Tensor) -> Tensor:
    return (high * 2.0**24).long() * (1 << 24) + (low * 2.0**24).long()


def _integers(model: Tensor, low: int, high: int, generator: Generator | None) -> Tensor:
    if low >= high or low % 1 or high % 1:
        raise ArgumentError(
            f"randint: low must be less than high, and both whole, but they are {low} and {high}."
        )
    check_fits("randint", model.dtype, low, high - 1)
    bits: Tensor = _as_48_bits(draw(model, generator), draw(model, generator))
    if high - low > 1 << 32:  # 48 bits would favour some values
        bits = bits * (1 << 15) + (draw(model, generator) * 2.0**15).long()
    return bits % (high - low) + low if low else bits % high


def _as(model: Tensor, values: Tensor) -> Tensor:
    """Return what was drawn for an empty tensor in its form, without a copy if that can be."""
    can_stand_in = values._spec is model._spec and not model.is_pinned()
    return values if can_stand_in else model.copy_(values)


def _drawn(sample: Callable[[Tensor], Tensor], *sizes: Any, **options: Any) -> Tensor:
    return filled(lambda model: _as(model, sample(model)), *sizes, **options)


def _drawn_like(sample: Callable[[Tensor], Tensor], input: Tensor, **options: Any) -> Tensor:
    """Draw in the order of the strides that users see, which all back ends share."""
    flags = {name: options.pop(name, False) for name in ("requires_grad", "pin_memory")}
    spec = empty_like(input, **options)._spec
    model = allocate(spec.but(strides=spec.logical_strides))
    return finish(_as(model, sample(model)), **flags)


@export
def rand(*sizes: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    return _drawn(lambda x: _unit_uniform(x, generator), *sizes, **options)


@export
def randn(*sizes: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    return _drawn(lambda x: _unit_normal(x, generator), *sizes, **options)


@export
def randint(
    *args: Any,
    low: int = 0,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    **options: Any,
) -> Tensor:
    """Draw integers, called as `randint(high, size)` or `randint(low, high, size)`."""
    values: list[Any] = [*args, *(value for value in (high, size) if value is not None)]
    if len(values) not in (2, 3) or not isinstance(values[-1], Sequence):
        raise ArgumentError(
            "randint: expected (high, size) or (low, high, size), with a tuple size."
        )
    low, high, shape = [low, *values][-3:]
    options["dtype"] = dtype or dtypes.int64
    return _drawn(lambda x: _integers(x, low, high, generator), shape, **options)


@export
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    return _drawn_like(lambda x: _unit_uniform(x, generator), input, **options)


@export
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    return _drawn_like(lambda x: _unit_normal(x, generator), input, **options)


@export
def randint_like(
    input: Tensor,
    *bounds: int,
    low: int = 0,
    high: int | None = None,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    given = bounds if high is None else (*bounds, high)
    if len(given) not in (1, 2):
        raise ArgumentError("randint_like: expected (input, high) or (input, low, high).")
    start, end = (low, *given)[-2:]
    return _drawn_like(lambda x: _integers(x, start, end, generator), input, **options)


@export(only="Tensor")
def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    if not lambd > 0:
        raise ArgumentError(f"exponential_: lambd must be positive, but is {lambd}.")
    return self.copy_((2.0**-60 - (-_draw_for("exponential_", self, generator)).log1p()) / lambd)


@export(only="Tensor")
def log_normal_(
    self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    return self.normal_(mean, std, generator=generator).exp_()


@export(only="Tensor")
def cauchy_(
    self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if not sigma > 0:
        raise ArgumentError(f"cauchy_: sigma must be positive, but is {sigma}.")
    angle = (_draw_for("cauchy_", self, generator) - 0.5) * math.pi
    return self.copy_(median + sigma * angle.tan())


@export
def normal(
    mean: Tensor | Number, std: Tensor | Number = 1, size: Sequence[int] = (), **options: Any
) -> Tensor:
    if isinstance(std, Tensor):
        assert_all(std >= 0, "normal: std must not be negative or NaN.")
    elif not std >= 0:
        raise ArgumentError(f"normal: std must not be negative, but is {std}.")
    if size and (isinstance(mean, Tensor) or isinstance(std, Tensor)):
        raise ArgumentError("normal: a tensor as mean or std gives the shape, so leave size out.")
    wanted = options.pop("requires_grad", False)
    with using(grad=False):
        model = mean + std
        if isinstance(model, Tensor):
            size, options = model.shape, like(model, options)
        return finish(randn(size, **options) * std + mean, wanted)


@Fused
def _is_below(uniform: Tensor, p: Tensor) -> Tensor:
    return (uniform < p).to(p.dtype)


@export(method=True)
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Draw 0 or 1 with the probabilities in `input`, or else all with the probability `p`."""
    if p is not None:
        return bernoulli_(empty_like(input), p, generator=generator)
    _check_chances("bernoulli", input)
    result: Tensor = _is_below(draw(input, generator), input)
    return result


@export
def randperm(n: int, *, dtype: DType | None = None, **options: Any) -> Tensor:
    dtype = dtype or dtypes.int64
    check_fits("randperm", dtype, n - 1)
    if n - 1 > 2 ** _DIGITS.get(dtype, 63):
        raise ArgumentError(f"randperm: {dtype.name} cannot hold each integer below {n}.")
    return rand(n, dtype=dtypes.float64, **options).argsort().to(dtype)
