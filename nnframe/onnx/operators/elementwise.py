"""Operators that work element by element."""

from __future__ import annotations

import math
from functools import reduce

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core.tensor import Tensor
from nnframe.onnx.operators.registry import OPERATORS, dtype_of, operator

_SAME = """
Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Neg
Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"""

OPERATORS |= {name: getattr(Tensor, name.lower()) for name in _SAME.split()}
OPERATORS |= {
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a & b,
    "BitwiseAnd": lambda a, b: a & b,
    "BitwiseNot": lambda x: ~x,
    "BitwiseOr": lambda a, b: a | b,
    "BitwiseXor": lambda a, b: a ^ b,
    # `saturate` and `round_mode` only concern 8-bit floats
    "Cast": lambda x, to, saturate=1, round_mode="up": x.to(dtype_of(to)),
    "CastLike": lambda x, like, saturate=1, round_mode="up": x.to(like.dtype),
    "Celu": lambda x, alpha=1.0: F.celu(x, alpha),
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Equal": lambda a, b: a == b,
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate),
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": lambda x: F.hardswish(x),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Max": lambda *xs: reduce(nf.maximum, xs),
    "Mean": lambda *xs: reduce(nf.add, xs) / len(xs),
    "Min": lambda *xs: reduce(nf.minimum, xs),
    "Mish": lambda x: F.mish(x),
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a % b,
    "Mul": lambda a, b: a * b,
    "Not": lambda x: ~x,
    "Or": lambda a, b: a | b,
    "Pow": lambda a, b: (a**b).to(a.dtype),
    "PRelu": lambda x, slope: nf.where(x > 0, x, x * slope),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * F.elu(x, alpha),
    "Softplus": lambda x: F.softplus(x),
    "Softsign": lambda x: F.softsign(x),
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: reduce(nf.add, xs),
    "Swish": lambda x, alpha=1.0: x * (x * alpha).sigmoid(),
    "ThresholdedRelu": lambda x, alpha=1.0: F.threshold(x, alpha, 0),
    "Where": lambda condition, a, b: nf.where(condition, a, b),
    "Xor": lambda a, b: a ^ b,
}


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return x if min is None and max is None else x.clamp(min, max)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return nf.where(x.abs() > lambd, x - bias * x.sign(), 0).to(x.dtype)


@operator("IsInf")
def is_inf(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)
