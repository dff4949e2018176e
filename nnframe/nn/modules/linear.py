"""Layers that multiply by their weight."""

from __future__ import annotations

import math
from typing import Any

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn import init
from nnframe.nn.modules.lazy import LazyModuleMixin, fill_lazy, make_lazy
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import settings
from nnframe.nn.parameter import Parameter
from nnframe.ops.creation import empty
from nnframe.ops.shape.views import ints


def add_weight_and_bias(
    layer: Module, shape: Ints, biases: int | None, device: Any, dtype: Any
) -> None:
    """Register an uninitialised weight, and a bias of this length or None."""
    weight = empty(ints(type(layer).__name__, shape), device=device, dtype=dtype)
    layer.weight = Parameter(weight)
    layer.register_parameter(
        "bias", None if biases is None else Parameter(weight.new_empty(biases))
    )


def reset_uniformly(layer: Module, fan_in: int) -> None:
    """Draw the weight and the bias uniformly from within 1 / sqrt(fan_in) of zero."""
    bound = 1 / math.sqrt(fan_in or math.inf)
    init.uniform_(layer.weight, -bound, bound)
    if layer.bias is not None:
        init.uniform_(layer.bias, -bound, bound)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """Computes `input @ weight.T + bias`."""

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = self.out_features, self.in_features = out_features, in_features
        add_weight_and_bias(self, shape, out_features if bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self, fan_in=math.prod(self.weight.shape[1:]))

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """Attention's last projection. Code that replaces each `type(m) is Linear` passes it by."""


class LazyLinear(LazyModuleMixin, Linear):
    """Becomes a `Linear` at its first call, with the input's number of features."""

    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        make_lazy(self, "weight", "bias")

    def reset_parameters(self) -> None:
        if self.in_features and not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor) -> None:
        if not isinstance(input, Tensor):
            raise not_a_tensor("LazyLinear", input)
        if not input.ndim:
            raise ShapeError("LazyLinear: expected an input of shape (..., features), but got ().")
        self.in_features = input.shape[-1]
        fill_lazy(self, weight=(self.out_features, self.in_features), bias=(self.out_features,))


class Bilinear(Module):
    """Output k is `input1 @ weight[k] @ input2 + bias[k]`."""

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = out_features, in1_features, in2_features
        self.out_features, self.in1_features, self.in2_features = shape
        add_weight_and_bias(self, shape, out_features if bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self, fan_in=self.weight.shape[1])

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = settings(self, "in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"
