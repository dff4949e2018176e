"""Special functions: gamma, error, logit and log-sum functions, as in `torch.special`."""

from __future__ import annotations

import math

import numpy as np

from nnframe.compiler.recorded import Recorded
from nnframe.core.dispatch import operand
from nnframe.core.op import Op
from nnframe.core.runtime.plan import device_of
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import full
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import (
    floating,
    floating_function,
    result_spec,
    unary_function,
)
from nnframe.ops.elementwise.trigonometric import tan
from nnframe.ops.pointwise import pointwise
from nnframe.ops.registry import RealOperand, export

_ROOT_PI = math.sqrt(math.pi)


def _lgamma(x: float) -> float:
    return math.inf if x > 2.5e305 or (x <= 0 and x == np.floor(x)) else math.lgamma(x)


lgamma = export(
    floating_function(
        "lgamma", np.vectorize(_lgamma, otypes=[float]), lambda g, x: g * x.digamma()
    ),
    method=True,
    inplace=True,
    also="special.gammaln",
)
erfc = export(
    floating_function(
        "erfc",
        np.vectorize(math.erfc, otypes=[float]),
        lambda g, x: g * (-x * x).exp() * (-2 / _ROOT_PI),
    ),
    method=True,
    inplace=True,
    also="special",
)


@export(method=True, inplace=True, also="special special.psi")
@pointwise
def digamma(input: Tensor) -> Tensor:
    """Reflect negative arguments, apply the recurrence 8 times, and sum the asymptotic series."""
    left = input < 0
    x = where(left, 1 - input, input)
    square = (1 / (x + 8)).square()
    series = 1 / 132 - square * (691 / 32760 - square * (1 / 12 - square * (3617 / 8160)))
    series = 1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240 - square * series)))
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
    """Refine Winitzki's approximation (2008) by Newton's method."""
    dtype = floating("erfinv", [input._spec])
    x = input.to(dtype.compute).abs()
    logarithm = ((1 - x) * (1 + x)).log()
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = ((middle * middle - logarithm / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(4 if dtype.itemsize == 8 else 3):
        error = where(x < 0.5, y.erf() - x, (1 - x) - erfc(y))
        y = y - error * (y * y).exp() * (_ROOT_PI / 2)
    return (where(x == 1, math.inf, y) * where(input < 0, -1, 1)).to(dtype)


erfinv = export(
    unary_function(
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
    """Sum the series near 0, where the quotient's derivative would cancel."""
    small = input.abs() < 0.05
    angle, s = math.pi * where(small, 1, input), (math.pi * where(small, input, 0)).square()
    series = 1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110))))
    return where(small, series, angle.sin() / angle)


@pointwise
def _logit(x: Tensor, eps: float | None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return x.log() - (-x).log1p()


@export(method=True, inplace=True, also="special")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    return _logit(input, eps)


@export(method=True)
@pointwise
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    first = input >= other
    top, low = where(first, input, other), where(first, other, input)
    return top + where((top == low) & top.isinf(), -math.inf, low - top).exp().log1p()


@export(method=True)
@pointwise
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


def as_tensors(op: str, *values: RealOperand) -> list[Tensor]:
    """Turn the numbers among a formula's operands into 0-d tensors of its result's dtype."""
    specs = [operand(op, x)._spec for x in values]
    device, dtype = device_of(*specs), floating(op, specs)
    return [x if isinstance(x, Tensor) else full((), x, dtype=dtype, device=device) for x in values]


@pointwise
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return x * where((x == 0) & ((y <= 0) | y.isinf()), 1, y).log()


@export(method=True, inplace=True, also="special")
def xlogy(input: RealOperand, other: RealOperand) -> Tensor:
    """Return `input * log(other)`, and 0 where `input` is 0."""
    return _xlogy(*as_tensors("xlogy", input, other))
