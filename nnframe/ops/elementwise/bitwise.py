"""Bitwise and logical operations, and shifts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnframe.core import dtypes
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.define import binary_function, binary_op, integral, numeric
from nnframe.ops.registry import export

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


def _shifted_dtype(op: str, specs: Sequence[Spec]) -> dtypes.DType:
    numeric(op, specs)
    return integral(op, specs)


# A count that is negative or too large shifts everything out, as in NumPy and PyTorch.
LEFT_SHIFT = binary_op("bitwise_left_shift", np.left_shift, typing=_shifted_dtype)
RIGHT_SHIFT = binary_op("bitwise_right_shift", np.right_shift, typing=_shifted_dtype)
bitwise_left_shift = export(
    binary_function(LEFT_SHIFT),
    method=True,
    inplace=LEFT_SHIFT,
    operators="__lshift__ __rlshift__ __ilshift__",
)
bitwise_right_shift = export(
    binary_function(RIGHT_SHIFT),
    method=True,
    inplace=RIGHT_SHIFT,
    operators="__rshift__ __rrshift__ __irshift__",
)


@export(method=True, inplace=True)
def logical_not(input: Tensor) -> Tensor:
    return input == 0


@export(method=True, inplace=True, aliases="__invert__")
def bitwise_not(input: Tensor) -> Tensor:
    return input ^ (True if input.dtype is dtypes.bool_ else -1)
