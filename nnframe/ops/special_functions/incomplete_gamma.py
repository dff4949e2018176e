"""The regularised incomplete gamma functions, P(a, x) and Q(a, x) = 1 - P(a, x).

The usual series and continued fraction take a number of steps that grows with a. A quadrature takes
the same steps for every element, so that it fuses and compiles.
"""

from __future__ import annotations

import math

import numpy as np

from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import export
from nnframe.ops.special_functions.define import (
    BERNOULLI,
    derivative,
    in_double,
    polynomial,
    with_gradients,
)

_NODES, _WEIGHTS = (x.tolist() for x in np.polynomial.legendre.leggauss(40))
_DECAY = 38  # an integrand counts as 0 from exp(-38) on
_STIRLING = [b / (2 * j * (2 * j - 1)) for j, b in enumerate(BERNOULLI, 1)]


def _log_prefactor(a: Tensor, x: Tensor) -> Tensor:
    """Return log(x^a exp(-x) / Γ(a)). For a large a, Stirling's series cancels its large terms."""
    large = a.clamp(min=10)
    is_near = x > large / 2
    excess = (x - large) / large
    log_ratio = where(is_near, where(is_near, excess, 0).log1p(), x.log() - large.log())
    stirling = (large / (2 * math.pi)).log() / 2 - polynomial(large**-2, _STIRLING) / large
    return where(a < 10, a * x.log() - x - a.lgamma(), large * (log_ratio - excess) + stirling)


def _tail(a: Tensor, x: Tensor) -> Tensor:
    """Return Q where x >= a and P elsewhere, by Gauss-Legendre quadrature over t = log(u / x).

    The integrand is log-concave, so Newton's method finds where it ends.
    """
    gap, side = x - a, where(x >= a, 1, -1)

    def decay(t: Tensor) -> Tensor:
        return gap * t + x * (t.expm1() - t)

    end = side * _DECAY / (gap.abs() / 2 + (gap / 2).hypot(x.sqrt() * math.sqrt(_DECAY / 2)))
    for _ in range(6):
        end = end - (decay(end) - _DECAY) / (gap + x * end.expm1())
    half = end.detach() / 2
    terms = (weight * (-decay(half * (1 + node))).exp() for node, weight in zip(_NODES, _WEIGHTS))
    return _log_prefactor(a, x).exp() * (half.abs() * sum(terms))


def _series(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Integrate the density term by term, from 0 to x, or if `upper` from x to 1."""
    power = x**a
    total = -(a * x.log()).expm1() if upper else power
    for k in range(1, 19):
        power = power * x
        total = total + (1 - power if upper else power) * a / (a + k) * (
            (-1) ** k / math.gamma(k + 1)
        )
    return total * (-(a + 1).lgamma()).exp()


def _interior(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Use the series where a and x are below 1, and the normal limit where a is huge."""
    is_small, is_huge = (a < 1) & (x < 1), a > 1e16
    series = _series(where(is_small, a, 1), where(is_small, x, 1), upper)
    normal = ((x - a if upper else a - x) * a.clamp(min=1).rsqrt() / math.sqrt(2)).erfc() / 2
    a, x = where(is_huge, 1, a), where(is_small | is_huge, 1, x)
    tail = _tail(a, x)
    result = where(x >= a if upper else x < a, tail, 1 - tail)
    return where(is_huge, normal, where(is_small, result + series if upper else series, result))


def _regularised(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Add the borders, at 0 and infinity, where the distribution function is a step."""
    is_inside = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    is_defined = (a >= 0) & (x >= 0) & (a != x)
    step = where(is_defined, a > x if upper else a < x, math.nan)
    return where(is_inside, _interior(where(is_inside, a, 1), where(is_inside, x, 1), upper), step)


@in_double
def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    is_zero, is_infinite = x == 0, (x == math.inf) | (a == math.inf) | (a == 0)
    at_zero = where(is_zero, x, 1) ** (where(is_zero, a, 1) - 1)
    a, x = (where(is_zero | is_infinite, 1, each) for each in (a, x))
    return where(is_infinite, 0, where(is_zero, at_zero, (_log_prefactor(a, x) - x.log()).exp()))


@in_double
def _igamma_by_shape(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    return derivative(_regularised, a, x, upper)


@with_gradients(
    lambda g, a, x, call: g * _igamma_by_shape(a, x, *call.attrs),
    lambda g, a, x, call: (-g if call.attrs[0] else g) * _gamma_density(a, x),
    operands="a x",
)
def _igamma(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    return _regularised(a, x, upper)


@export(method=True, inplace=True, also="special.gammainc")
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """Return P(input, other), the distribution function of a gamma variable of shape `input`."""
    return _igamma(input, other, False)


@export(method=True, inplace=True, also="special.gammaincc")
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """Return `1 - igamma(input, other)`, with all its digits where it is small."""
    return _igamma(input, other, True)
