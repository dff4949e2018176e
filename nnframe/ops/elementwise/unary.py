"""Signs, rounding, powers, logarithms and the basic activations of one tensor."""

from __future__ import annotations

import builtins
import math
from importlib import import_module

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widens_on_gpu
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.comparison import isneginf, isposinf
from nnframe.ops.elementwise.define import elementwise, floating, numeric, unary_function
from nnframe.ops.pointwise import pointwise
from nnframe.ops.registry import export


def _zero_vjp(g: Tensor) -> Tensor:
    return g.new_zeros(g.shape)


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x.astype(np.float64)))


NEG = elementwise("neg", np.negative, lambda g: -g, typing=numeric)
ABS = elementwise(
    "abs", np.abs, lambda g, x: g * x.sign(), typing=lambda *call: numeric(*call).to_real()
)
SIGN = elementwise("sign", lambda x: (x > 0) * 1 - (x < 0), _zero_vjp)
FLOOR = elementwise("floor", np.floor, _zero_vjp)
CEIL = elementwise("ceil", np.ceil, _zero_vjp)
ROUND = elementwise("round", np.rint, _zero_vjp)
TRUNC = elementwise("trunc", np.trunc, _zero_vjp)
SQRT = elementwise("sqrt", np.sqrt, lambda g, out: g / (2 * out), typing=floating)
RSQRT = elementwise(
    "rsqrt", lambda x: 1 / np.sqrt(x), lambda g, out: -0.5 * g * out**3, typing=floating
)
EXP = elementwise("exp", np.exp, lambda g, out: g * out, typing=floating)
EXPM1 = elementwise("expm1", np.expm1, lambda g, out: g * (out + 1), typing=floating)
LOG = elementwise("log", np.log, lambda g, x: g / x, typing=floating)
LOG1P = elementwise("log1p", np.log1p, lambda g, x: g / (x + 1), typing=floating)
TANH = elementwise("tanh", np.tanh, lambda g, out: g * (1 - out * out), typing=floating)
SIGMOID = elementwise("sigmoid", _sigmoid, lambda g, out: g * out * (1 - out), typing=floating)
ERF = elementwise(
    "erf",
    np.vectorize(math.erf, otypes=[float]),
    lambda g, x: g * (-x * x).exp() * (2 / math.sqrt(math.pi)),
    typing=floating,
)
RELU = elementwise(
    "relu", lambda x: np.maximum(x, 0), lambda g, out: apply(RELU_GRAD, (g, out)), typing=numeric
)
RELU_GRAD: Op = elementwise(  # ReLU's gradient
    "gate",
    lambda g, y: np.where(y <= 0, 0, g),
    lambda g, y: apply(RELU_GRAD, (g, y)),
    None,
    operands="x y",
)


neg = export(unary_function(NEG), method=True, inplace=NEG, aliases="negative __neg__")
abs = export(unary_function(ABS), method=True, inplace=ABS, aliases="absolute __abs__")
sign = export(unary_function(SIGN), method=True, inplace=True)
floor = export(unary_function(FLOOR, rounds=True), method=True, inplace=True)
ceil = export(unary_function(CEIL, rounds=True), method=True, inplace=True)
_round = unary_function(ROUND, rounds=True)
trunc = export(unary_function(TRUNC, rounds=True), method=True, inplace=True, aliases="fix")
sqrt = export(unary_function(SQRT), method=True, inplace=SQRT)
rsqrt = export(widens_on_gpu(unary_function(RSQRT)), method=True, inplace=True)
exp = export(widens_on_gpu(unary_function(EXP)), method=True, inplace=EXP)
expm1 = export(widens_on_gpu(unary_function(EXPM1)), method=True, inplace=True, also="special")
log = export(widens_on_gpu(unary_function(LOG)), method=True, inplace=LOG)
log1p = export(widens_on_gpu(unary_function(LOG1P)), method=True, inplace=True, also="special")
tanh = export(unary_function(TANH), method=True, inplace=TANH)
sigmoid = export(unary_function(SIGMOID), method=True, inplace=SIGMOID, also="special.expit")
erf = export(unary_function(ERF), method=True, inplace=True, also="special")
relu = export(unary_function(RELU), method=True, inplace=RELU)


@export(method=True, inplace=True, also="special")
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest value, with ties to even."""
    if not decimals:
        return _round(input)
    x, scale = input.to(input.dtype.compute), 10.0 ** builtins.abs(decimals)
    return (_round(x * scale) / scale if decimals > 0 else _round(x / scale) * scale).to(
        input.dtype
    )


@export(method=True, inplace=True)
def square(input: Tensor) -> Tensor:
    return input.long() if input.dtype is dtypes.bool_ else input * input


@export(method=True, inplace=True)
@widens_on_gpu
def reciprocal(input: Tensor) -> Tensor:
    return 1 / input


@pointwise
def _log_to_base(x: Tensor, base: float) -> Tensor:
    """Take a logarithm that is exact at whole powers, where a quotient may fall just short."""
    y = x.log() / math.log(base)
    whole = y.detach().round()
    slack = 2 * float(np.finfo(x.dtype.compute.numpy).eps)  # of a GPU's pow
    is_power = ((base**whole - x).abs() <= slack * x) & (whole != 0) & whole.isfinite()
    return y + where(is_power, whole - y.detach(), 0)


@export(method=True, inplace=True)
@widens_on_gpu
def log2(input: Tensor) -> Tensor:
    return input.log() / math.log(2) if input.is_complex() else _log_to_base(input, 2.0)


@export(method=True, inplace=True)
@widens_on_gpu
def log10(input: Tensor) -> Tensor:
    return input.log() / math.log(10) if input.is_complex() else _log_to_base(input, 10.0)


@export(method=True, inplace=True, also="special")
def exp2(input: Tensor) -> Tensor:
    return 2.0**input


@export(method=True, inplace=True)
def frac(input: Tensor) -> Tensor:
    return input - input.trunc()


@export(method=True, aliases="__pos__")
def positive(input: Tensor) -> Tensor:
    return input


@export(method=True, inplace=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not input.dtype.is_inexact:
        return input.clone()
    if input.is_complex():
        raise DTypeError("nan_to_num takes no complex tensor. Apply it to view_as_real(...).")
    largest = float(import_module("ml_dtypes").finfo(input.dtype.numpy).max)
    result = where(input.isnan(), nan or 0.0, input)
    result = where(isposinf(input), largest if posinf is None else posinf, result)
    return where(isneginf(input), -largest if neginf is None else neginf, result)
