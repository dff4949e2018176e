"""Bitwise and logical operations, and shifts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnframe.core import dtypes
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.define import binary_function, binary_op, integral, numeric, promoted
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


def _masks(op: str, *operands: Tensor) -> list[Tensor]:
    """As in PyTorch, a 0-d tensor is promoted first, which may make it 0."""
    for x in operands:
        if not isinstance(x, Tensor):
            raise not_a_tensor(op, x)
    specs = [x._spec for x in operands]
    return [(x if x.ndim else x.to(promoted(op, specs))).bool() for x in operands]


@export(method=True, inplace=True)
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_and(*_masks("logical_and", input, other))


@export(method=True, inplace=True)
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_or(*_masks("logical_or", input, other))


@export(method=True, inplace=True)
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_xor(*_masks("logical_xor", input, other))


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
