"""Translates elementwise ops to ONNX nodes, through the fusion groups that they lower to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnframe.core import dtypes
from nnframe.core.fusion_group import ScalarOp
from nnframe.core.runtime.backend import Call
from nnframe.onnx.ir import Value, cast, node, numbers, refused

_SAME = """
abs acos acosh add asin asinh atan atanh ceil cos cosh div erf exp floor log mul neg pow round
sigmoid sign sin sinh sqrt sub tan tanh"""
_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor"}


def _with(op: str, x: Value, number: float) -> Value:
    return node(op, x, numbers(number, x.dtype))


def _remainder(a: Value, b: Value) -> Value:
    if not a.dtype.is_floating_point:
        return node("Mod", a, b)
    rest = node("Mod", a, b, fmod=1)
    opposite = _with("Less", node("Mul", rest, node("Sign", b)), 0)
    return node("Where", opposite, node("Add", rest, b), rest, dtype=a.dtype)


def _floor_divide(a: Value, b: Value) -> Value:
    whole = node("Div", node("Sub", a, _remainder(a, b)), b)
    return node("Round", whole) if a.dtype.is_floating_point else whole


def _shifted(step: Callable[[Value, Value], Value], x: Value, count: Value) -> Value:
    """BitShift takes no signed integers, so this applies `2 ** count` as two factors that fit."""
    negative, bits = _with("Less", count, 0), numbers(64, x.dtype)
    count = node("Where", negative, bits, node("Min", count, bits), dtype=x.dtype)
    half = _with("Div", count, 2)
    for part in half, node("Sub", count, half):
        x = step(x, node("Pow", numbers(2, x.dtype), part))
    return x


def _log1p(x: Value) -> Value:
    """Near 0, what the sum rounds away is added back to its logarithm."""
    total = _with("Add", x, 1)
    lost = node("Div", node("Sub", x, _with("Sub", total, 1)), total)
    log, small = node("Log", total), _with("Less", node("Abs", x), 0.5)
    return node("Where", small, node("Add", log, lost), log, dtype=x.dtype)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(node, name.capitalize()) for name in _SAME.split()},
    **{name: partial(node, f"Bitwise{op}") for name, op in _LOGIC.items()},
    "bitwise_left_shift": partial(_shifted, partial(node, "Mul")),
    "bitwise_right_shift": partial(_shifted, _floor_divide),
    "eq": partial(node, "Equal", dtype=dtypes.bool_),
    "expm1": lambda x: node(
        "Mul", node("Tanh", _with("Mul", x, 0.5)), _with("Add", node("Exp", x), 1)
    ),
    "floor_divide": _floor_divide,
    "fmod": partial(node, "Mod", fmod=1),
    "le": partial(node, "LessOrEqual", dtype=dtypes.bool_),
    "log1p": _log1p,
    "lt": partial(node, "Less", dtype=dtypes.bool_),
    "maximum": partial(node, "Max"),
    "minimum": partial(node, "Min"),
    "ne": lambda a, b: node("Not", node("Equal", a, b, dtype=dtypes.bool_)),
    "relu": lambda x: node("Relu", x) if x.dtype.is_floating_point else _with("Max", x, 0),
    "remainder": _remainder,
    "rsqrt": lambda x: node("Reciprocal", node("Sqrt", x)),
    "trunc": lambda x: node("Mul", node("Sign", x), node("Floor", node("Abs", x))),
}


def _function(step: ScalarOp, operands: list[Value]) -> Value:
    if step.fn in _LOGIC and all(x.dtype is dtypes.bool_ for x in operands):
        return node(_LOGIC[step.fn], *operands)
    converted = [cast(x, step.dtype) for x in operands]
    if step.fn == "cast":
        return converted[0]
    if step.fn == "where":
        return node("Where", operands[0], *converted[1:], dtype=step.dtype)
    if step.fn not in _FUNCTIONS:
        return refused(f"the op {step.fn}", step.dtype)
    return _FUNCTIONS[step.fn](*converted)


def elementwise(call: Call, *inputs: Value) -> Value:
    """A value is converted where it is used, not where it is loaded, so that masks stay bool."""
    assert call.op.lower
    group = call.op.lower(call)
    registers: list[Value] = []
    for step in group.steps:
        if step.fn == "load":
            registers.append(inputs[step.args[0]])
        else:
            registers.append(_function(step, [registers[i] for i in step.args]))
    return cast(registers[group.results[0]], call.outputs[0].dtype)
