"""Arithmetic on several operands, each a tensor or a number, and `where` and `clamp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widens_on_gpu
from nnframe.core.dispatch import operand
from nnframe.core.dtypes import DType
from nnframe.core.spec import Spec
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DivisionError, DTypeError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_fits, wrapped
from nnframe.ops.eager import is_unwatched
from nnframe.ops.elementwise.comparison import eq, lt
from nnframe.ops.elementwise.define import (
    apply_elementwise,
    binary_function,
    binary_op,
    elementwise,
    floating,
    numeric,
    promoted,
    result_spec,
)
from nnframe.ops.registry import Operand, export


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))


def _pow_base_vjp(g: Tensor, a: Tensor, b: Operand) -> Tensor:
    if isinstance(b, Tensor):
        return g * b * where((b == 0) & (a == 0), 1, a) ** (b - 1)
    return g * b * a ** (b - 1) if b else g.new_zeros(g.shape)


def _pow_exponent_vjp(g: Tensor, a: Operand, out: Tensor) -> Tensor:
    base = a if isinstance(a, Tensor) else g.new_full((), a)
    return g * out * where(base == 0, 1, base).log()


def _extremum_vjp(g: Tensor, larger: Operand, smaller: Operand) -> Tensor:
    """Pass the gradient to the operand that wins, and split it evenly at a tie."""
    return where(lt(larger, smaller), 0, where(eq(larger, smaller), g / 2, g))


def _clamp_dtype(op: str, specs: Sequence[Spec]) -> DType:
    """Promote with one bound after the other, as two numbers may have no common type."""
    raised = result_spec(op, specs[:2], promoted(op, specs[:2]))
    return promoted(op, [raised, specs[2]])


def _where_dtype(op: str, specs: Sequence[Spec]) -> DType:
    if specs[0].dtype is not dtypes.bool_:
        raise DTypeError(
            f"{op}: the condition must be a bool tensor, not {specs[0].dtype.name}. "
            "Compare it with something, or call .bool()."
        )
    return promoted(op, specs[1:])


ADD = binary_op("add", np.add, lambda g: g, lambda g: g)
SUB = binary_op("sub", np.subtract, lambda g: g, lambda g: -g, typing=numeric)
MUL = binary_op("mul", np.multiply, lambda g, b: g * b, lambda g, a: g * a)
DIV = binary_op(
    "div", np.divide, lambda g, b: g / b, lambda g, a, b: -g * (a / b / b), typing=floating
)
FLOOR_DIVIDE = binary_op(
    "floor_divide", np.floor_divide, *[lambda g: g.new_zeros(g.shape)] * 2, typing=numeric
)
REMAINDER = binary_op(
    "remainder",
    np.remainder,
    lambda g: g,
    lambda g, a, b: -g * (a // b),
    typing=numeric,
    is_exact=True,
)
POW = binary_op("pow", _power, _pow_base_vjp, _pow_exponent_vjp)
MAXIMUM = binary_op(
    "maximum",
    np.maximum,
    lambda g, a, b: _extremum_vjp(g, a, b),
    lambda g, a, b: _extremum_vjp(g, b, a),
)
MINIMUM = binary_op(
    "minimum",
    np.minimum,
    lambda g, a, b: _extremum_vjp(g, b, a),
    lambda g, a, b: _extremum_vjp(g, a, b),
)
CLAMP_MIN = binary_op(
    "clamp_min",
    np.maximum,
    lambda g, a, b: where(a >= b, g, 0),
    lambda g, a, b: where(a < b, g, 0),
    scalar="maximum",
)
CLAMP_MAX = binary_op(
    "clamp_max",
    np.minimum,
    lambda g, a, b: where(a <= b, g, 0),
    lambda g, a, b: where(a > b, g, 0),
    scalar="minimum",
)
CLAMP = elementwise(
    "clamp",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, x, low, high: where((x >= low) & (x <= high), g, 0),
    lambda g, x, low, high: where((x < low) & (low <= high), g, 0),
    lambda g, x, low, high: where((x > high) | (low > high), g, 0),
    operands="x low high",
    typing=_clamp_dtype,
)
WHERE = elementwise(
    "where",
    np.where,
    None,
    lambda g, c: where(c, g, 0),
    lambda g, c: where(c, 0, g),
    operands="c a b",
    typing=_where_dtype,
)


def _check_range(op: str, result: Tensor, *values: Operand | None) -> Tensor:
    """Return the result, unless an integer among the values is out of its dtype's range."""
    if (dtype := result.dtype).kind is dtypes.Kind.INT:
        check_fits(op, dtype, *(value for value in values if isinstance(value, int)))
    return result


def checks_divisor(divide: Callable[..., Tensor]) -> Callable[[Operand, Operand], Tensor]:
    """Make a division of integers refuse a zero divisor before it computes or writes anything."""
    op = divide.__name__
    message = f"{op}: ZeroDivisionError: an integer is divided by zero. Mask or clamp the divisor."

    @functools.wraps(divide)
    def function(input: Operand, other: Operand) -> Tensor:
        a, b = operand(op, input), operand(op, other)
        if not (a.dtype.is_inexact or b.dtype.is_inexact) and a.numel():
            dtype = numeric(op, [a._spec, b._spec])
            if isinstance(other, Tensor):
                divisor = other if other.ndim else other.to(dtype)
                assert_all(divisor != 0, message, DivisionError)
            elif other == 0:
                raise DivisionError(message)
            elif wrapped(int(other.real), dtype) == 0:
                raise DivisionError(
                    f"{op}: ZeroDivisionError: {other} wraps around to 0 in {dtype.name}. "
                    "Convert the tensor with .long()."
                )
        return divide(a, b)

    return function


mul = export(
    binary_function(MUL),
    method=True,
    inplace=MUL,
    immediate=True,
    aliases="multiply multiply_",
    operators="__mul__ __rmul__ __imul__",
)
floor_divide = export(
    checks_divisor(binary_function(FLOOR_DIVIDE)),
    method=True,
    inplace=True,
    operators="__floordiv__ __rfloordiv__",
)
remainder = export(
    checks_divisor(binary_function(REMAINDER)),
    method=True,
    inplace=True,
    operators="__mod__ __rmod__",
)
maximum = export(binary_function(MAXIMUM), method=True, immediate=True)
minimum = export(binary_function(MINIMUM), method=True, immediate=True)


def _is_mask(x: Operand) -> bool:
    return operand("add", x).dtype is dtypes.bool_


def scaled(other: Operand, alpha: Operand) -> Operand:
    return other if not isinstance(alpha, Tensor) and alpha == 1 else other * alpha


@export(method=True, operators="__add__ __radd__", immediate=True)
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    if type(alpha) is int and alpha != 1 and _is_mask(input) and _is_mask(other):
        alpha = bool(alpha)
    return apply_elementwise(ADD, input, scaled(other, alpha))


@export(method=True, aliases="subtract", operators="__sub__ __rsub__", immediate=True)
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return apply_elementwise(SUB, input, scaled(other, alpha))


@export(method=True, aliases="divide", operators="__truediv__ __rtruediv__", immediate=True)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return apply_elementwise(DIV, input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ArgumentError(
            f'div: rounding_mode is None, "floor" or "trunc", not {rounding_mode!r}.'
        )
    floored = floor_divide(input, other)
    if rounding_mode == "floor":
        return floored
    if floored.is_floating_point():
        return apply_elementwise(DIV, input, other).trunc()
    if floored.dtype in dtypes.UNSIGNED:
        return floored
    return floored + ((floored < 0) & (floored * other != input))


@export(method=True, inplace=True, operators="__pow__ __rpow__ __ipow__")
@widens_on_gpu
def pow(input: Operand, exponent: Operand) -> Tensor:
    if (
        isinstance(input, Tensor)
        and input.is_floating_point()
        and isinstance(exponent, int | float)
    ):
        if exponent == 2:
            return input * input
        if exponent == 3:
            return input * input * input
        if exponent == 0.5:
            return input.sqrt()
    result = _check_range("pow", apply_elementwise(POW, input, exponent), exponent)
    if isinstance(exponent, int) and exponent < 0 and not result.dtype.is_inexact:
        raise ArgumentError(f"pow: integers have no power {exponent}. Call .float() first.")
    return result


@overload
def where(condition: Tensor) -> Any: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@export
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if input is None or other is None:
        raise ArgumentError("where: pass both values to choose between, or the condition alone.")
    return _check_range("where", apply_elementwise(WHERE, condition, input, other), input, other)


@export(method=True, inplace=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        if value.ndim:
            raise ShapeError(f"masked_fill: the value is {tuple(value.shape)}, not 0-d. Use where.")
        value = value.to(input.dtype)
    else:
        check_fits("masked_fill", input.dtype, value)
        if input.dtype.kind is dtypes.Kind.INT:  # as floats, large elements would be rounded
            value = int(value)  # type: ignore[arg-type]
    return apply_elementwise(WHERE, mask, value, input).to(input.dtype)


@export(method=True, inplace=True, aliases="clip clip_")
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is None and max is None:
        raise ArgumentError("clamp: pass min, max or both.")
    if min is not None and max is not None and is_unwatched():
        result = apply_elementwise(CLAMP, input, min, max)
    else:  # the compiler fuses the two, and the Trainer knows each
        result = input if min is None else apply_elementwise(CLAMP_MIN, input, min)
        result = result if max is None else apply_elementwise(CLAMP_MAX, result, max)
    return _check_range("clamp", result, min, max)


@export(method=True, inplace=True)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min=min)


@export(method=True, inplace=True)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, max=max)


def _is_float16(op: str, *operands: Operand) -> bool:
    """Tell whether a formula gives float16, in which a step can overflow though the result fits."""
    return promoted(op, [operand(op, x)._spec for x in operands]) is dtypes.float16


@export(method=True, inplace=True)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Start from the nearer end, so that the weights 0 and 1 give the ends exactly."""
    if _is_float16("lerp", input, end, weight):
        return lerp(input.float(), end.float(), weight).half()
    is_late = weight.real >= 0.5
    if isinstance(is_late, Tensor):
        return where(is_late, end, input) + (end - input) * where(is_late, weight - 1, weight)
    return end + (end - input) * (weight - 1) if is_late else input + (end - input) * weight


@export(method=True)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    if _is_float16("addcmul", input, tensor1, tensor2):
        return addcmul(input.float(), tensor1.float(), tensor2.float(), value=value).half()
    return add(input, tensor1 * tensor2, alpha=value)


@export(method=True)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    if _is_float16("addcdiv", input, tensor1, tensor2):
        return addcdiv(input.float(), tensor1.float(), tensor2.float(), value=value).half()
    return add(input, tensor1 / tensor2, alpha=value)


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
    is_exact=True,
)


copysign = export(binary_function(COPYSIGN), method=True, inplace=True)
fmod = export(checks_divisor(binary_function(FMOD)), method=True, inplace=True)


@export(method=True)
def signbit(input: Tensor) -> Tensor:
    return apply_elementwise(COPYSIGN, 1.0, input.detach()) < 0


@export
def rsub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


@export(method=True, inplace=True)
def true_divide(input: Operand, other: Operand) -> Tensor:
    return div(input, other)


@export(method=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    a, b = (
        x.to(dtypes.promote_types(x.dtype, dtypes.float64)) if isinstance(x, Tensor) else x
        for x in (input, exponent)
    )
    return a**b  # type: ignore[return-value]


@export(method=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Multiply by the power in two halves, as it may be out of range where the result is not."""
    dtype = floating("ldexp", [input._spec, other._spec])
    exponent = other.to(dtypes.promote_types(dtype, dtypes.float64))
    half = (exponent.detach().real / 2).trunc().clamp(-1000, 1000)
    result: Tensor = input.to(exponent.dtype) * 2.0**half * 2.0 ** (exponent - half)
    return result.to(dtype)


@export(method=True)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    return where((input >= other) | other.isnan(), input, other)


@export(method=True)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    return where((input <= other) | other.isnan(), input, other)


@export(method=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    return where(input == 0, values, (input > 0).to(input.dtype))
