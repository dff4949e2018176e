"""The less common elementwise functions of two operands."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.dispatch import operand
from nnframe.core.plan import device_of
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import full
from nnframe.ops.elementwise.binary import (
    checks_divisor,
    combine,
    div,
    of_pairs,
    sub,
    where,
)
from nnframe.ops.elementwise.define import elementwise, floating, integral, numeric
from nnframe.ops.pointwise import pointwise
from nnframe.ops.registry import Operand, export

ATAN2 = elementwise(
    "atan2",
    np.arctan2,
    lambda g, a, b: g * b / _unless_zero(a * a + b * b),
    lambda g, a, b: -g * a / _unless_zero(a * a + b * b),
    operands="a b",
    typing=floating,
)
HYPOT = elementwise(
    "hypot",
    np.hypot,
    lambda g, a, out: g * a / _unless_zero(out),
    lambda g, b, out: g * b / _unless_zero(out),
    operands="a b",
    typing=floating,
)
COPYSIGN = elementwise(
    "copysign",
    np.copysign,
    lambda g, a, out: g * a.sign() * out.sign(),
    lambda g: g.new_zeros(g.shape),
    operands="a b",
    typing=floating,
)
FMOD = elementwise(
    "fmod",
    np.fmod,
    lambda g: g,
    lambda g, a, b: -g * div(a, b, rounding_mode="trunc"),
    operands="a b",
    typing=numeric,
)

atan2 = export(of_pairs(ATAN2), method=True, inplace=True, aliases="arctan2")
hypot = export(of_pairs(HYPOT), method=True, inplace=True)
copysign = export(of_pairs(COPYSIGN), method=True, inplace=True)
fmod = export(checks_divisor(of_pairs(FMOD)), method=True, inplace=True)


def _unless_zero(x: Tensor) -> Tensor:
    return where(x == 0, 1, x)


@export(method=True)
def signbit(input: Tensor) -> Tensor:
    return combine(COPYSIGN, 1.0, input.detach()) < 0


@export
def rsub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


@export(method=True, inplace=True)
def true_divide(input: Operand, other: Operand) -> Tensor:
    return div(input, other)


@export(method=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    a, b = (x.to(dtypes.float64) if isinstance(x, Tensor) else x for x in (input, exponent))
    return a**b  # type: ignore[return-value]


@export(method=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    return input * 2.0 ** other.to(floating("ldexp", [input._spec, other._spec]))


@export(method=True)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    return where((input >= other) | other.isnan(), input, other)


@export(method=True)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    return where((input <= other) | other.isnan(), input, other)


@export(method=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    return where(input == 0, values, (input > 0).to(input.dtype))


@export(method=True, inplace=True)
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() ^ other.bool()


def _shift_factors(op: str, input: Operand, other: Operand) -> tuple[Any, Any]:
    """Two numbers whose product is `2 ** other`, which itself may not fit the dtype."""
    dtype = integral(op, [operand(op, x)._spec for x in (input, other)])
    bits = 8 * dtype.itemsize  # a count below 0 or above this shifts everything out
    if isinstance(other, Tensor):
        count: Any = where((other < 0) | (other > bits), bits, other).to(dtype)
    else:
        count = other if 0 <= other <= bits else bits
    return 2 ** (count // 2), 2 ** (count - count // 2)


@export(method=True, operators="__lshift__")
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    low, high = _shift_factors("bitwise_left_shift", input, other)
    result: Tensor = input * low * high
    return result


@export(method=True, operators="__rshift__")
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    low, high = _shift_factors("bitwise_right_shift", input, other)
    result: Tensor = input // low // high
    return result


@export(method=True)
@pointwise
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    first = input >= other
    top, low = where(first, input, other), where(first, other, input)
    return top + (low - where(top.isinf(), 0, top)).clamp(max=0).exp().log1p()


@export(method=True)
@pointwise
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@pointwise
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return x * where((x == 0) & ((y <= 0) | y.isinf()), 1, y).log()


@export(method=True, inplace=True, also="special")
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    operands = [operand("xlogy", x) for x in (input, other)]
    device, dtype = (
        device_of(*(x._spec for x in operands)),
        floating("xlogy", [x._spec for x in operands]),
    )
    x, y = (
        x if isinstance(x, Tensor) else full((), x, dtype=dtype, device=device)
        for x in (input, other)
    )
    return _xlogy(x, y)
