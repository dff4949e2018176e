"""Rarely used names of PyTorch's, each of which is one call of another function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core import settings
from nnframe.core.dispatch import Number, operand
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import full
from nnframe.ops.elementwise.define import promoted
from nnframe.ops.registry import Operand, export
from nnframe.ops.shape.pad import pad as padded
from nnframe.ops.shape.views import split


@export
def scalar_tensor(s: Number, *, dtype: DType | None = None, **options: Any) -> Tensor:
    return full((), s, dtype=dtype or settings.current.default_dtype, **options)


@export(out=False, cached=False)
def result_type(tensor: Operand, other: Operand) -> DType:
    return promoted("result_type", [operand("result_type", x)._spec for x in (tensor, other)])


@export(method=True)
def msort(input: Tensor) -> Tensor:
    return input.sort(0).values


@export(method=True)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, split_sizes, dim)


@export
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    return padded(input, pad, value=value)


@export(out=False, cached=False)
def can_cast(from_: DType, to: DType) -> bool:
    return from_.kind <= to.kind


@export(method=True, out=False, cached=False)
def is_nonzero(input: Tensor) -> bool:
    return bool(input)
