"""The normal distribution function, its logarithm and its inverse, and the scaled `erfc`."""

from __future__ import annotations

import math

from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import export
from nnframe.ops.special_functions.define import in_double, piecewise, polynomial, with_gradients

_ROOT_2, _ROOT_2_PI = math.sqrt(2), math.sqrt(2 * math.pi)
_ERFCX_TAIL = [math.gamma(k + 0.5) * (-1) ** k / math.pi for k in range(22)]  # DLMF 7.12.1


def _erfcx(x: Tensor) -> Tensor:
    def near(x: Tensor) -> Tensor:
        return piecewise(x, -7, lambda x: 2 * (x * x).exp(), lambda x: (x * x).exp() * x.erfc())

    return piecewise(x, 7, near, lambda x: polynomial((1 / x).square(), _ERFCX_TAIL) / x)


def _ndtr(x: Tensor) -> Tensor:
    return (x / -_ROOT_2).erfc() / 2


@export(only="special")
@in_double
def erfcx(input: Tensor) -> Tensor:
    """Return `exp(x²) * erfc(x)`, which does not underflow."""
    return _erfcx(input)


@export(only="special")
@in_double
def ndtr(input: Tensor) -> Tensor:
    """Return the standard normal distribution function."""
    return _ndtr(input)


@export(only="special")
@in_double
def log_ndtr(input: Tensor) -> Tensor:
    def left(x: Tensor) -> Tensor:
        finite = x.clamp(min=-1e150)  # past which the logarithm is lost in the square
        return (_erfcx(finite / -_ROOT_2) / 2).log() - x * (x / 2)

    return piecewise(input, 0, left, lambda x: (-_ndtr(-x)).log1p())


@with_gradients(lambda g, out: g * (out * out / 2).exp() * _ROOT_2_PI)
def _ndtri(p: Tensor) -> Tensor:
    """Use `erfinv` in the middle, and Newton's method on `log_ndtr` in the tails."""
    tail = p.minimum(1 - p)
    square = -2 * (2 * tail).log()
    x = (square - square.log1p()).sqrt()  # within 0.05 of the result's size
    for _ in range(4):
        scaled = _erfcx(x / _ROOT_2) / 2
        x = x + (scaled.log() - x * x / 2 - tail.log()) * scaled * _ROOT_2_PI
    x = where(tail == 0, math.inf, x).copysign(p - 0.5)
    return where(tail < 0.25, x, (2 * p - 1).erfinv() * _ROOT_2)


@export(only="special")
def ndtri(input: Tensor) -> Tensor:
    """Return the standard normal quantile, the inverse of `ndtr`."""
    return _ndtri(input)
