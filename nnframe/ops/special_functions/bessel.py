"""Bessel functions of order 0 and 1: I and K, which are the modified ones, and J and Y.

Near 0 each is its power series. Beyond, I is its asymptotic series, and the others are Hankel's
integral under the trapezoidal rule, which converges geometrically on a Gaussian weight.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import export
from nnframe.ops.special_functions.define import (
    Formula,
    in_double,
    piecewise,
    polynomial,
    with_gradients,
)

_STEP, _NODES = 0.3, 22  # of the trapezoidal rule
_TINY = 1e-20  # below which K and Y are their leading terms
_DIGAMMA = list(accumulate((1 / k for k in range(1, 20)), initial=-np.euler_gamma))  # from 1 on


def _regular_series(x: Tensor, n: int, sign: int, terms: int = 17) -> Tensor:
    """Return I, or J if the sign is -1 (DLMF 10.25.2, 10.2.2)."""
    factors = [sign**k / (math.factorial(k) * math.factorial(n + k)) for k in range(terms)]
    total = polynomial(x * x / 4, factors)
    return total * (x / 2) ** n if n else total


def _singular_series(x: Tensor, n: int, sign: int) -> Tensor:
    """Return K, or -πY/2 if the sign is -1 (DLMF 10.31.1, 10.8.1)."""
    factors = [
        sign**k * (_DIGAMMA[k] + _DIGAMMA[n + k]) / (2 * math.factorial(k) * math.factorial(n + k))
        for k in range(17)
    ]

    def leading(x: Tensor) -> Tensor:
        x = x + 0  # which turns -0 into 0
        return where(x < 0, math.nan, 1 / x) if n else math.log(2) + _DIGAMMA[0] - x.log()

    def whole(x: Tensor) -> Tensor:
        regular = polynomial(x * x / 4, factors)
        logarithmic = (x / 2).log() * _regular_series(x, n, sign)
        return 1 / x + sign * (logarithmic - x / 2 * regular) if n else regular - logarithmic

    return piecewise(x, _TINY, leading, whole)


def _hankel_nodes(x: Tensor, n: int) -> Iterator[tuple[float, Tensor]]:
    """Yield the weights and the values of u / 2x, for the mean over u ~ Gamma(n + 1/2)."""
    inverse = 0.5 / x
    for k in range(n, _NODES):
        u = (k * _STEP) ** 2
        yield (2 if k else 1) * _STEP * math.exp(-u) * u**n / math.gamma(n + 0.5), inverse * u


def _scaled_i(x: Tensor, n: int) -> Tensor:
    """Return I times exp(-|x|) (DLMF 10.40.1)."""
    ratios = (((2 * k - 1) ** 2 - 4 * n * n) / (8 * k) for k in range(1, 21))
    factors = list(accumulate(ratios, float.__mul__, initial=1 / math.sqrt(2 * math.pi)))
    is_near = x.abs() < 25
    near, far = where(is_near, x, 0), where(is_near, 25, x.abs())
    series = _regular_series(near, n, 1, terms=41) * (-near.abs()).exp()
    asymptotic = polynomial(1 / far, factors) * far.rsqrt()
    return where(is_near, series, asymptotic * x.sign() if n % 2 else asymptotic)


@with_gradients(lambda g, x, call: g * _i_derivative(x, *call.attrs))
def _bessel_i(x: Tensor, n: int) -> Tensor:
    x = x.clamp(-1000, 1000)  # the result has overflowed by then
    root = (x.abs() / 2).exp()
    return root * _scaled_i(x, n) * root


def _i_derivative(x: Tensor, n: int) -> Tensor:
    return _bessel_i(x, n - 1) / 2 + _bessel_i(x, n + 1) / 2 if n else _bessel_i(x, 1)


def _scaled_k_far(x: Tensor, n: int) -> Tensor:
    """Return K times exp(x), for x >= 2 (DLMF 10.32.8)."""
    terms = (w * ((1 + t).sqrt() if n else (1 + t).rsqrt()) for w, t in _hankel_nodes(x, n))
    return x.rsqrt() * math.sqrt(math.pi / 2) * sum(terms)


def _bessel_k(x: Tensor, n: int) -> Tensor:
    near = partial(_singular_series, n=n, sign=1)
    return piecewise(x, 2, near, lambda x: _scaled_k_far(x, n) * (-x).exp())


def _scaled_k(x: Tensor, n: int) -> Tensor:
    def near(x: Tensor) -> Tensor:
        return _singular_series(x, n, 1) * where(x == 0, 0, x).exp()

    return piecewise(x, 2, near, partial(_scaled_k_far, n=n))


def _oscillation(x: Tensor, n: int, second_kind: bool) -> Tensor:
    """Return J or Y for x >= 4, from the mean P + iQ of (1 + iu / 2x) ** (n - 1/2)."""
    p = q = x.new_zeros(())
    for weight, t in _hankel_nodes(x, n):
        modulus = (1 + t * t).sqrt()
        real = ((modulus + 1) / 2).sqrt()  # of the square root of 1 + it
        share = weight if n else weight / modulus
        p, q = p + real * share, q + t / real * share
    q = q / (2 if n else -2)
    angle = where(x == math.inf, 0, x)
    cos, sin = angle.cos() + angle.sin(), angle.sin() - angle.cos()  # of x - π/4, times √2
    for _ in range(n + second_kind):  # each is a quarter turn later
        cos, sin = sin, -cos
    return (p * cos - q * sin) * x.rsqrt() / math.sqrt(math.pi)


def _bessel_j(x: Tensor, n: int) -> Tensor:
    is_near = x.abs() < 4
    far = _oscillation(where(is_near, 4, x.abs()), n, second_kind=False)
    return where(
        is_near, _regular_series(where(is_near, x, 0), n, -1), far * x.sign() if n else far
    )


def _bessel_y(x: Tensor, n: int) -> Tensor:
    far = partial(_oscillation, n=n, second_kind=True)
    return piecewise(x, 4, lambda x: _singular_series(x, n, -1) * (-2 / math.pi), far)


def _of_order(n: int, formula: Formula, name: str) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        return formula(input, n)

    function.__name__ = name
    return export(in_double(function), only="special")


i0e = _of_order(0, _scaled_i, "i0e")
i1e = _of_order(1, _scaled_i, "i1e")
modified_bessel_k0 = _of_order(0, _bessel_k, "modified_bessel_k0")
modified_bessel_k1 = _of_order(1, _bessel_k, "modified_bessel_k1")
scaled_modified_bessel_k0 = _of_order(0, _scaled_k, "scaled_modified_bessel_k0")
scaled_modified_bessel_k1 = _of_order(1, _scaled_k, "scaled_modified_bessel_k1")
bessel_j0 = _of_order(0, _bessel_j, "bessel_j0")
bessel_j1 = _of_order(1, _bessel_j, "bessel_j1")
bessel_y0 = _of_order(0, _bessel_y, "bessel_y0")
bessel_y1 = _of_order(1, _bessel_y, "bessel_y1")


@export(method=True, inplace=True, also="special special.modified_bessel_i0")
def i0(input: Tensor) -> Tensor:
    return _bessel_i(input, 0)


@export(only="special", aliases="modified_bessel_i1")
def i1(input: Tensor) -> Tensor:
    return _bessel_i(input, 1)


@export(only="special")
@in_double
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """Return `sin(x) / x`."""
    factors = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]
    is_near = input.abs() < 1
    near, far = where(is_near, input, 0), where(is_near | input.isinf(), 1, input)
    return where(
        is_near, polynomial(near * near, factors), where(input.isinf(), 0, far.sin() / far)
    )
