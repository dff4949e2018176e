"""The methods that end in an underscore."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.core.dispatch import operand
from nnframe.core.modes import thread
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.core.writes import write
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.checks import check_fits
from nnframe.ops.elementwise import binary
from nnframe.ops.elementwise.binary import Operand


def direct(op: Op) -> Callable[..., Tensor]:
    """The method that runs an elementwise op straight into its first operand."""

    def method(self: Tensor, *others: Operand) -> Tensor:
        return write(self, op, (self, *[operand(op.name, other) for other in others]))

    method.__name__ = f"{op.name}_"
    return method


def through_copy(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that computes `function` and copies the result over its first operand."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(self.clone() if thread.grad else self, *args, **kwargs)  # it may be saved
        if result.dtype.kind > self.dtype.kind:
            raise DTypeError(
                f"{method.__name__}: a {result.dtype.name} result cannot be written into a "
                f"{self.dtype.name} tensor. Use the form that is not in place."
            )
        return self.copy_(result)

    method.__name__ = f"{function.__name__}_"
    return method


_add_, _sub_, _div_ = direct(binary.ADD), direct(binary.SUB), direct(binary.DIV)


def add_(self: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return _add_(self, binary.scaled(other, alpha))


def sub_(self: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return _sub_(self, binary.scaled(other, alpha))


def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _div_(self, other)
    return through_copy(binary.div)(self, other, rounding_mode=rounding_mode)


def fill_(self: Tensor, value: Operand) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"fill_: the value must be 0-d, not {tuple(value.shape)}. Use copy_.")
    if isinstance(value, int | float | np.number):
        check_fits("fill_", self.dtype, value)
    return self.copy_(value)


def zero_(self: Tensor) -> Tensor:
    return self.copy_(0)


def reshaping(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that turns a tensor into a view of itself, as `unsqueeze_` does."""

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
