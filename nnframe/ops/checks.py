"""Checks of operands and arguments that several families share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.dtypes import DType, Kind, bfloat16, float16, float32
from nnframe.core.spec import Ints, Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.shape.views import ints

Sizes = int | Sequence[int]
_LARGEST = {float16: 65504.0, bfloat16: (2 - 2**-7) * 2.0**127, float32: (2 - 2**-23) * 2.0**127}


def same_dtype(op: str, floating: bool = True, **operands: Spec | None) -> None:
    """Require one dtype. Matmuls do not promote: a silent float64 would slow the whole model."""
    (first, spec), *others = ((name, spec) for name, spec in operands.items() if spec)
    for name, other in others:
        if other.dtype is not spec.dtype:
            raise DTypeError(
                f"{op}: the {first} is {spec.dtype.name} but the {name} is {other.dtype.name}. "
                f"Convert one of them, as with {first}.to({other.dtype})."
            )
    if floating and not spec.dtype.is_floating_point:
        raise DTypeError(
            f"{op}: expected a floating-point {first}, but it is {spec.dtype.name}. Call .float()."
        )


def floats_or_cpu_integers(op: str, **operands: Spec | None) -> None:
    """Require one dtype for convolution or pooling, which only NumPy's kernels do on integers."""
    x = next(spec for spec in operands.values() if spec)
    is_exact = x.dtype.kind is Kind.INT and x.device.type != "cuda"
    same_dtype(op, not is_exact, **operands)


def expect_dims(op: str, ndim: int, **operands: Tensor) -> None:
    for name, tensor in operands.items():
        if not isinstance(tensor, Tensor):
            raise not_a_tensor(op, tensor)
        if tensor.ndim != ndim:
            raise ShapeError(f"{op}: {name} must have {ndim} dims, but is {tuple(tensor.shape)}.")


def check_matrices(op: str, a: Tensor, square: bool = True) -> None:
    if not isinstance(a, Tensor):
        raise not_a_tensor(f"linalg.{op}", a)
    same_dtype(f"linalg.{op}", not a.is_complex(), A=a._spec)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrix" if square else "matrix"
        raise ShapeError(
            f"linalg.{op}: expected a {kind} or a batch of them, not {tuple(a.shape)}."
        )


def check_counts(op: str, least: int = 1, **counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < least:
            raise ArgumentError(
                f"{op}: {name} must be an integer of at least {least}, not {count!r}."
            )


def check_fits(op: str, dtype: DType, *numbers: Any) -> None:
    """Refuse numbers out of the dtype's range. As in PyTorch, uint8 takes their complements."""
    if largest := _LARGEST.get(dtype):
        for number in numbers:
            if largest < abs(number) < math.inf:
                raise ArgumentError(
                    f"{op}: {number} does not fit {dtype.name}, which goes up to {largest:.5g}. "
                    "Use infinity or finfo(dtype), or choose another dtype."
                )
    if dtype.kind is Kind.INT:
        low, high = _limits(dtype)
        for number in numbers:
            if not (low or -high) <= number <= high:
                raise ArgumentError(
                    f"{op}: {number} does not fit {dtype.name}, which goes from {low} to {high}. "
                    "Convert the tensor, or choose another dtype."
                )


def wrapped(number: int, dtype: DType) -> int:
    """Return the value of an integer dtype that has the number's low bits."""
    low, high = _limits(dtype)
    return (number - low) % (high - low + 1) + low


@cache
def _limits(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype.numpy)
    return limits.min, limits.max


def per_axis(op: str, name: str, value: Sizes, count: int, least: int = 1) -> Ints:
    """Expand an argument such as `stride`, given once or for each axis, to `count` values."""
    values = ints(f"{op}: {name}", (value,))
    if len(values) not in (1, count) or min(values) < least:
        raise ArgumentError(
            f"{op}: {name} must be one integer or {count}, each at least {least}, but is {value}."
        )
    return values * (count // len(values))


def hashable(*arguments: Any) -> list[Any]:
    """Turn the lists among the arguments into tuples, so that they can be cache keys."""
    return [tuple(value) if isinstance(value, list) else value for value in arguments]
