"""The back end of einops. Importing this makes its functions take nnframe's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import nnframe as nf
from nnframe._utils.lazy_import import extra
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.nn import Module, Parameter

__all__ = ["EinMix", "Rearrange", "Reduce"]

_Backend: Any = extra("einops._backends", "einops").AbstractBackend
_RearrangeMixin: Any = extra("einops.layers", "einops").RearrangeMixin
_ReduceMixin: Any = extra("einops.layers", "einops").ReduceMixin
_EinmixMixin: Any = extra("einops.layers._einmix", "einops")._EinmixMixin


class Backend(_Backend):  # type: ignore[misc]
    """einops finds this class among the subclasses of its own."""

    framework_name = "nnframe"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def to_numpy(self, x: Tensor) -> Array:
        return x.numpy(force=True)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Any:
        if operation == "prod":  # which takes one dim at a time
            return reduce(nf.prod, sorted(axes, reverse=True), x)
        return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(tuple(axes))

    def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
        return nf.stack(tensors)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return x.unsqueeze(new_position)

    def add_axes(self, x: Tensor, n_axes: int, pos2len: dict[int, int]) -> Tensor:
        x = reduce(nf.unsqueeze, sorted(pos2len), x)
        return x.expand([pos2len.get(axis, -1) for axis in range(n_axes)])

    def concat(self, tensors: list[Tensor], axis: int) -> Tensor:
        return nf.cat(tensors, axis)

    def is_float_type(self, x: Tensor) -> bool:
        return x.is_floating_point()

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return nf.einsum(pattern, *x)


class Rearrange(_RearrangeMixin, Module):  # type: ignore[misc]
    def forward(self, input: Tensor) -> Any:
        return self._apply_recipe(input)


class Reduce(_ReduceMixin, Module):  # type: ignore[misc]
    def forward(self, input: Tensor) -> Any:
        return self._apply_recipe(input)


def _uniform(shape: Sequence[int] | None, bound: float) -> Parameter | None:
    return None if shape is None else Parameter(nf.empty(shape).uniform_(-bound, bound))


class EinMix(_EinmixMixin, Module):  # type: ignore[misc]
    def _create_parameters(
        self, weight_shape: Any, weight_bound: float, bias_shape: Any, bias_bound: float
    ) -> None:
        self.weight: Any = _uniform(weight_shape, weight_bound)
        self.bias = _uniform(bias_shape, bias_bound)

    def _create_rearrange_layers(
        self, before: str | None, lengths_before: Any, after: str | None, lengths_after: Any
    ) -> None:
        self.pre_rearrange = Rearrange(before, **lengths_before) if before else None
        self.post_rearrange = Rearrange(after, **lengths_after) if after else None

    def forward(self, input: Tensor) -> Any:
        x = self.pre_rearrange(input) if self.pre_rearrange else input
        x = nf.einsum(self.einsum_pattern, x, self.weight)
        x = x if self.bias is None else x + self.bias
        return self.post_rearrange(x) if self.post_rearrange else x
