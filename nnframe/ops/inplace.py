"""The in-place methods that take more than `export(inplace=...)` gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import check_fits
from nnframe.ops.elementwise import binary
from nnframe.ops.registry import Operand, export, inplace_by_copy, inplace_op

_add_, _sub_, _div_ = inplace_op(binary.ADD), inplace_op(binary.SUB), inplace_op(binary.DIV)


@export(only="Tensor", name="__iadd__", immediate=True)
def add_(self: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return _add_(self, binary.scaled(other, alpha))


@export(only="Tensor", name="__isub__", immediate=True)
def sub_(self: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return _sub_(self, binary.scaled(other, alpha))


@export(only="Tensor", aliases="divide_ __itruediv__", immediate=True)
def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _div_(self, other)
    return inplace_by_copy(binary.div)(self, other, rounding_mode=rounding_mode)


@export(only="Tensor")
def fill_(self: Tensor, value: Operand) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"fill_: the value must be 0-d, not {tuple(value.shape)}. Use copy_.")
    if isinstance(value, int | float | np.number):
        check_fits("fill_", self.dtype, value)
    return self.copy_(value)


@export(only="Tensor")
def zero_(self: Tensor) -> Tensor:
    return self.copy_(0)


def reshaping(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the method that turns a tensor into a view of itself, as `unsqueeze_` does."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        before = self.detach()
        before._edge, before._base, before._base_edge = self._edge, self._base, self._base_edge
        after = view(before, *args, **kwargs)
        self.data = after
        if not self.is_leaf or not self.requires_grad:
            self._edge, self._base, self._base_edge = after._edge, after._base, after._base_edge
        return self

    method.__name__ = f"{view.__name__}_"
    return method
