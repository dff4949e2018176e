"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from nnframe.errors import DTypeError


class Kind(IntEnum):
    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3


class DType:
    """An element type. There is one object for each, so they compare by identity."""

    package = "nnframe"  # in printed names

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import_module("ml_dtypes")  # teaches NumPy the name; too slow to import for everyone
        return np.dtype(self.name)

    @cached_property
    def is_floating_point(self) -> bool:
        return self.kind is Kind.FLOAT

    @cached_property
    def is_complex(self) -> bool:
        return self.kind is Kind.COMPLEX

    @cached_property
    def is_inexact(self) -> bool:
        """Whether it is floating-point or complex, and so can have a gradient."""
        return self.kind >= Kind.FLOAT

    @property
    def is_signed(self) -> bool:
        return self not in (bool_, uint8, *UNSIGNED)

    def to_real(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> DType:
        return complex128 if self.to_real() is float64 else complex64

    @cached_property
    def compute(self) -> DType:
        """The type that arithmetic on real elements runs in: float32, float64 or int64.

        Types that none of these can hold stay as they are.
        """
        if self.is_complex or self is uint64:
            return self
        if self.kind is not Kind.FLOAT:
            return int64
        return float64 if self is float64 else float32

    @cached_property
    def signed(self) -> DType:
        """The type in which kernels see these elements' bits."""
        return by_name(self.name[1:]) if self in UNSIGNED else self

    def __repr__(self) -> str:
        return f"{self.package}.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return by_name, (self.name,)


bool_ = DType("bool", Kind.BOOL, 1)
uint8 = DType("uint8", Kind.INT, 1)
uint16 = DType("uint16", Kind.INT, 2)
uint32 = DType("uint32", Kind.INT, 4)
uint64 = DType("uint64", Kind.INT, 8)
int8 = DType("int8", Kind.INT, 1)
int16 = DType("int16", Kind.INT, 2)
int32 = DType("int32", Kind.INT, 4)
int64 = DType("int64", Kind.INT, 8)
float16 = DType("float16", Kind.FLOAT, 2)
bfloat16 = DType("bfloat16", Kind.FLOAT, 2)
float32 = DType("float32", Kind.FLOAT, 4)
float64 = DType("float64", Kind.FLOAT, 8)
complex64 = DType("complex64", Kind.COMPLEX, 8)
complex128 = DType("complex128", Kind.COMPLEX, 16)

COMPLEX = (complex64, complex128)  # kernels see these as pairs of floats
UNSIGNED = (uint16, uint32, uint64)  # and these as signed integers
REAL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
HALVES = (float16, bfloat16)
_BY_NAME = {dtype.name: dtype for dtype in (*REAL, *UNSIGNED, *COMPLEX)}


def by_name(name: str) -> DType:
    if name not in _BY_NAME:
        raise DTypeError(
            f"a tensor cannot hold {name} values; it holds {', '.join(_BY_NAME)}. "
            "Convert the data to one of these first."
        )
    return _BY_NAME[name]


def checked(dtype: object) -> DType:
    """Check a user's `dtype=`. Python's `float`, `int` and `bool` count, as in PyTorch."""
    if isinstance(dtype, DType):
        return dtype
    for builtin, meaning in ((float, float64), (int, int64), (bool, bool_), (complex, complex128)):
        if dtype is builtin:
            return meaning
    raise DTypeError(f"dtype must be one of nnframe's, such as nnframe.float32, not {dtype!r}.")


def promote_types(type1: DType, type2: DType) -> DType:
    """Return the smallest type that holds the values of both."""
    if type1 is type2:
        return type1
    if Kind.COMPLEX in (type1.kind, type2.kind):
        return complex128 if float64 in (type1.to_real(), type2.to_real()) else complex64
    if (type1 in UNSIGNED or type2 in UNSIGNED) and Kind.FLOAT not in (type1.kind, type2.kind):
        raise DTypeError(f"{type1.name} and {type2.name} have no common type. Convert one of them.")
    if type1.kind is type2.kind and type1.itemsize == type2.itemsize:
        return float32 if type1.is_floating_point else int16
    return max(type1, type2, key=lambda dtype: (dtype.kind, dtype.itemsize))
