"""The parts of a floating-point number, and its neighbours, by exact arithmetic in float64."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnframe.config import finfo
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.ops.checks import same_dtype
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import promoted
from nnframe.ops.fused import Fused
from nnframe.ops.registry import export


class Parts(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@Fused
def _power_of_two(exponent: Tensor) -> Tensor:
    """Multiply exact factors, one for each bit of the exponent. A GPU's `pow` is not exact."""
    size, base = exponent.abs(), where(exponent < 0, 0.5, 2.0).double()
    result = where(size % 2 == 1, base, 1)
    for _ in range(10):
        size, base = (size / 2).floor(), base * base
        result = where(size % 2 == 1, result * base, result)
    return result


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """Multiply by a power of 2 in two steps, as the power itself may be out of range."""
    half = (exponent / 2).floor()
    result: Tensor = x * _power_of_two(half) * _power_of_two(exponent - half)
    return result


def _exponent(x: Tensor) -> Tensor:
    """Return e such that 2^(e-1) <= |x| < 2^e, or 0 where there is none."""
    size = x.detach().abs()
    size = where((size > 0) & (size < math.inf), size, 0.5)
    nearest = (size.log() / math.log(2)).round()
    return nearest + (_scaled(size, -nearest) >= 1)


@export(method=True)
def frexp(input: Tensor) -> Parts:
    same_dtype("frexp", input=input._spec)
    exponent = _exponent(x := input.double())
    return Parts(_scaled(x, -exponent).to(input.dtype), exponent.int())


@export(method=True, inplace=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the neighbour of `input` on the side of `other`."""
    if not isinstance(other, Tensor):
        raise not_a_tensor("nextafter", other)
    dtype = promoted("nextafter", [input._spec, other._spec])
    same_dtype("nextafter", input=input._spec.like(dtype))
    limits = finfo(dtype)
    x, goal = (each.to(dtype).double() for each in (input, other.detach()))
    exponent, sign = _exponent(x), where(goal > x, 1, -1)
    is_denser = _scaled(x.detach(), -exponent) * sign == -0.5  # below a power of 2
    binade = where(x == 0, 0, _power_of_two(exponent - 1 - is_denser.long()))
    spacing = binade.clamp(min=limits.tiny) * limits.eps
    moved = where(x.isinf(), x.clamp(limits.min, limits.max), x + sign * spacing)
    moved = where(moved == 0, x * 0, moved)  # a zero keeps the sign
    return where((x < goal) | (x > goal), moved, where(x == x, goal, math.nan)).to(dtype)
