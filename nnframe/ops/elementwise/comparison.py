"""Comparisons, and the tests for NaN and infinity."""

from __future__ import annotations

import math

import numpy as np

from nnframe.core import dtypes
from nnframe.core.caching.call_cache import cached
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.elementwise.define import binary_function, binary_op
from nnframe.ops.registry import Operand, export

EQ = binary_op("eq", np.equal, compares=True)
NE = binary_op("ne", np.not_equal, compares=True)
LT = binary_op("lt", np.less, compares=True)
LE = binary_op("le", np.less_equal, compares=True)
eq = export(binary_function(EQ), method=True, immediate=True, inplace=True, operators="__eq__")
ne = export(
    binary_function(NE),
    method=True,
    immediate=True,
    inplace=True,
    aliases="not_equal",
    operators="__ne__",
)
lt = export(
    binary_function(LT),
    method=True,
    immediate=True,
    inplace=True,
    aliases="less",
    operators="__lt__",
)
le = export(
    binary_function(LE),
    method=True,
    immediate=True,
    inplace=True,
    aliases="less_equal",
    operators="__le__",
)


@export(method=True, inplace=True, aliases="greater", operators="__gt__", immediate=True)
def gt(input: Operand, other: Operand) -> Tensor:
    return lt(other, input)


@export(method=True, inplace=True, aliases="greater_equal", operators="__ge__", immediate=True)
def ge(input: Operand, other: Operand) -> Tensor:
    return le(other, input)


@export(method=True)
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    if rtol < 0 or atol < 0:
        raise ArgumentError(f"isclose: rtol and atol cannot be negative, but are {rtol}, {atol}.")
    if not (input.dtype.is_inexact or other.dtype.is_inexact):  # a difference could wrap
        wide = dtypes.float64 if dtypes.uint64 in (input.dtype, other.dtype) else dtypes.int64
        input, other = input.to(wide), other.to(wide)
    gap = (input - other).abs()
    close = (input == other) | ((gap <= atol + rtol * other.abs()) & (gap < math.inf))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


@export(method=True)
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@cached
def _differences(input: Tensor, other: Tensor) -> Tensor:
    return (input != other).sum()


@export(method=True, cached=False)
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and not _differences(input, other).item()


@export(method=True)
def isnan(input: Tensor) -> Tensor:
    return input != input


@export(method=True)
def isinf(input: Tensor) -> Tensor:
    if input.is_complex():
        return isinf(input.real) | isinf(input.imag)
    return (input == math.inf) | (input == -math.inf)


@export(method=True)
def isfinite(input: Tensor) -> Tensor:
    if input.is_complex():
        return isfinite(input.real) & isfinite(input.imag)
    return (input < math.inf) & (input > -math.inf)


@export(method=True)
def isposinf(input: Tensor) -> Tensor:
    return input == math.inf


@export(method=True)
def isneginf(input: Tensor) -> Tensor:
    return input == -math.inf
