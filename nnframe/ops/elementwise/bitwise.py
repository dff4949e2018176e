"""Bitwise and logical operations, and shifts."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.dispatch import operand
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import binary_function, binary_op, integral
from nnframe.ops.registry import RealOperand, export

BITWISE_AND = binary_op("bitwise_and", np.bitwise_and, typing=integral)
BITWISE_OR = binary_op("bitwise_or", np.bitwise_or, typing=integral)
BITWISE_XOR = binary_op("bitwise_xor", np.bitwise_xor, typing=integral)
bitwise_and = export(
    binary_function(BITWISE_AND), method=True, inplace=True, operators="__and__ __rand__"
)
bitwise_or = export(
    binary_function(BITWISE_OR), method=True, inplace=True, operators="__or__ __ror__"
)
bitwise_xor = export(
    binary_function(BITWISE_XOR), method=True, inplace=True, operators="__xor__ __rxor__"
)


@export(method=True, inplace=True)
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() & other.bool()


@export(method=True, inplace=True)
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() | other.bool()


@export(method=True, inplace=True)
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return input.bool() ^ other.bool()


def _shift_factors(op: str, input: RealOperand, other: RealOperand) -> tuple[Any, Any]:
    """Return two factors of `2 ** other`, which itself may not fit the dtype."""
    dtype = integral(op, [operand(op, x)._spec for x in (input, other)])
    bits = 8 * dtype.itemsize  # a count below 0 or above this shifts everything out
    if isinstance(other, Tensor):
        count: Any = where((other < 0) | (other > bits), bits, other).to(dtype)
    else:
        count = other if 0 <= other <= bits else bits
    return 2 ** (count // 2), 2 ** (count - count // 2)


@export(method=True, operators="__lshift__ __rlshift__")
def bitwise_left_shift(input: RealOperand, other: RealOperand) -> Tensor:
    low, high = _shift_factors("bitwise_left_shift", input, other)
    result: Tensor = input * low * high
    return result


@export(method=True, operators="__rshift__ __rrshift__")
def bitwise_right_shift(input: RealOperand, other: RealOperand) -> Tensor:
    low, high = _shift_factors("bitwise_right_shift", input, other)
    result: Tensor = input // low // high
    return result


@export(method=True, inplace=True)
def logical_not(input: Tensor) -> Tensor:
    return input == 0


@export(method=True, inplace=True, aliases="__invert__")
def bitwise_not(input: Tensor) -> Tensor:
    return input ^ (True if input.dtype is dtypes.bool_ else -1)
