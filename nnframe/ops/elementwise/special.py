"""Trigonometric, hyperbolic and special functions, and other formulas of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from nnframe.compiler.recorded import Recorded
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import elementwise, floating, result_spec
from nnframe.ops.elementwise.unary import as_function
from nnframe.ops.pointwise import pointwise
from nnframe.ops.registry import export

_ROOT_PI = math.sqrt(math.pi)


def _real(name: str, reference: Callable[..., Any], gradient: Any) -> Callable[[Tensor], Tensor]:
    return as_function(elementwise(name, reference, gradient, typing=floating))


def _lgamma(x: float) -> float:
    return math.inf if x > 2.5e305 or (x <= 0 and x == np.floor(x)) else math.lgamma(x)


tan = export(_real("tan", np.tan, lambda g, out: g * (1 + out * out)), method=True, inplace=True)
asin = export(
    _real("asin", np.arcsin, lambda g, x: g * (1 - x * x).rsqrt()),
    method=True,
    inplace=True,
    aliases="arcsin",
)
acos = export(
    _real("acos", np.arccos, lambda g, x: -g * (1 - x * x).rsqrt()),
    method=True,
    inplace=True,
    aliases="arccos",
)
atan = export(
    _real("atan", np.arctan, lambda g, x: g / (1 + x * x)),
    method=True,
    inplace=True,
    aliases="arctan",
)
sinh = export(_real("sinh", np.sinh, lambda g, x: g * x.cosh()), method=True, inplace=True)
cosh = export(_real("cosh", np.cosh, lambda g, x: g * x.sinh()), method=True, inplace=True)
asinh = export(
    _real("asinh", np.arcsinh, lambda g, x: g * (x * x + 1).rsqrt()),
    method=True,
    inplace=True,
    aliases="arcsinh",
)
acosh = export(
    _real("acosh", np.arccosh, lambda g, x: g * (x * x - 1).rsqrt()),
    method=True,
    inplace=True,
    aliases="arccosh",
)
atanh = export(
    _real("atanh", np.arctanh, lambda g, x: g / (1 - x * x)),
    method=True,
    inplace=True,
    aliases="arctanh",
)
lgamma = export(
    _real("lgamma", np.vectorize(_lgamma, otypes=[float]), lambda g, x: g * x.digamma()),
    method=True,
    inplace=True,
    also="special.gammaln",
)
erfc = export(
    _real(
        "erfc",
        np.vectorize(math.erfc, otypes=[float]),
        lambda g, x: g * (-x * x).exp() * (-2 / _ROOT_PI),
    ),
    method=True,
    inplace=True,
    also="special",
)


@export(method=True, inplace=True, also="special")
@pointwise
def digamma(input: Tensor) -> Tensor:
    """Reflected to the right of 0, moved on by 8, and there the asymptotic series."""
    left = input < 0
    x = where(left, 1 - input, input)
    square = 1 / (x + 8).square()
    series = 1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240 - square / 132)))
    y = (
        (x + 8).log()
        - 0.5 / (x + 8)
        - square * series
        - sum((1 / (x + k) for k in range(1, 8)), 1 / x)
    )
    turn = where(left, input - input.round(), 0.5)
    return where(left, where(turn == 0, math.nan, y - math.pi / tan(math.pi * turn)), y)


@Recorded
def _erfinv(attrs: None, input: Tensor) -> Tensor:
    """Winitzki's approximation (2008), and three steps of Newton's method."""
    dtype = floating("erfinv", [input._spec])
    x = input.to(dtype.compute).abs()
    logarithm = ((1 - x) * (1 + x)).log()
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = ((middle * middle - logarithm / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(3):
        error = where(x < 0.5, y.erf() - x, (1 - x) - erfc(y))
        y = y - error * (y * y).exp() * (_ROOT_PI / 2)
    return (where(x == 1, math.inf, y) * where(input < 0, -1, 1)).to(dtype)


erfinv = export(
    as_function(
        Op(
            "erfinv",
            lambda attrs, x: result_spec("erfinv", [x], floating("erfinv", [x])),
            forward=_erfinv,
            gradients=(lambda g, out: g * (out * out).exp() * (_ROOT_PI / 2),),
        )
    ),
    method=True,
    inplace=True,
    also="special",
)


@export(method=True, inplace=True, also="special")
@pointwise
def sinc(input: Tensor) -> Tensor:
    small = input.abs() < 1e-4
    angle = math.pi * where(small, 1, input)
    return where(small, 1 - (math.pi * input).square() / 6, angle.sin() / angle)


@pointwise
def _logit(x: Tensor, eps: float | None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


@export(method=True, inplace=True, also="special")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    return _logit(input, eps)


@export(method=True, inplace=True, also="special")
def exp2(input: Tensor) -> Tensor:
    return 2.0**input


@export(method=True, inplace=True)
def frac(input: Tensor) -> Tensor:
    return input - input.trunc()


@export(method=True)
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@export(method=True)
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


@export(method=True, aliases="__pos__")
def positive(input: Tensor) -> Tensor:
    return input


@export(method=True)
def isposinf(input: Tensor) -> Tensor:
    return input == math.inf


@export(method=True)
def isneginf(input: Tensor) -> Tensor:
    return input == -math.inf


@export(method=True, inplace=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not input.is_floating_point():
        return input.clone()
    largest = float(import_module("ml_dtypes").finfo(input.dtype.numpy).max)
    result = where(input.isnan(), nan or 0.0, input)
    result = where(isposinf(input), largest if posinf is None else posinf, result)
    return where(isneginf(input), -largest if neginf is None else neginf, result)
