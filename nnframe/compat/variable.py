"""The wrapper that PyTorch's first releases needed, and that many programs still have."""

from __future__ import annotations

from typing import Any

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Tensor)


class Variable(metaclass=_AnyTensor):
    """Gives a new leaf on a tensor's memory."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise not_a_tensor("Variable", data)
        return data.detach().requires_grad_(requires_grad)
