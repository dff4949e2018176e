"""Layers that merge dims, or split one."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.utils import option, settings
from nnframe.ops.shape.views import flatten, unflatten


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = option(self, start_dim)
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return settings(self, "start_dim", "end_dim")


class Unflatten(Module):
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim = option(self, dim)
        self.unflattened_size = unflattened_size
        if not isinstance(unflattened_size, tuple | list):
            raise DTypeError(f"Unflatten: the sizes must be a tuple, not {unflattened_size!r}.")

    def forward(self, input: Tensor) -> Tensor:
        return unflatten(input, self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return settings(self, "dim", "unflattened_size")
