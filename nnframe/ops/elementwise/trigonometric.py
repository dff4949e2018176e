"""Trigonometric and hyperbolic functions. `tanh` is with the activations, in unary.py."""

from __future__ import annotations

import math

import numpy as np

from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import (
    binary_function,
    elementwise,
    floating,
    floating_function,
    unary_function,
)
from nnframe.ops.registry import export

SIN = elementwise("sin", np.sin, lambda g, x: g * x.cos(), typing=floating)
COS = elementwise("cos", np.cos, lambda g, x: -g * x.sin(), typing=floating)
sin = export(unary_function(SIN), method=True, inplace=True)
cos = export(unary_function(COS), method=True, inplace=True)


tan = export(
    floating_function("tan", np.tan, lambda g, out: g * (1 + out * out)), method=True, inplace=True
)
asin = export(
    floating_function("asin", np.arcsin, lambda g, x: g * (1 - x * x).rsqrt()),
    method=True,
    inplace=True,
    aliases="arcsin",
)


acos = export(
    floating_function("acos", np.arccos, lambda g, x: -g * (1 - x * x).rsqrt()),
    method=True,
    inplace=True,
    aliases="arccos",
)


atan = export(
    floating_function("atan", np.arctan, lambda g, x: g / (1 + x * x)),
    method=True,
    inplace=True,
    aliases="arctan",
)


sinh = export(
    floating_function("sinh", np.sinh, lambda g, x: g * x.cosh()), method=True, inplace=True
)
cosh = export(
    floating_function("cosh", np.cosh, lambda g, x: g * x.sinh()), method=True, inplace=True
)
asinh = export(
    floating_function("asinh", np.arcsinh, lambda g, x: g * (x * x + 1).rsqrt()),
    method=True,
    inplace=True,
    aliases="arcsinh",
)


acosh = export(
    floating_function("acosh", np.arccosh, lambda g, x: g * (x * x - 1).rsqrt()),
    method=True,
    inplace=True,
    aliases="arccosh",
)


atanh = export(
    floating_function("atanh", np.arctanh, lambda g, x: g / (1 - x * x)),
    method=True,
    inplace=True,
    aliases="arctanh",
)


@export(method=True)
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@export(method=True)
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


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


atan2 = export(binary_function(ATAN2), method=True, inplace=True, aliases="arctan2")
hypot = export(binary_function(HYPOT), method=True, inplace=True)


def _unless_zero(x: Tensor) -> Tensor:
    return where(x == 0, 1, x)
