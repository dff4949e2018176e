"""A convolution's gradients, as functions of the gradient of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe._utils.lazy_import import explain_missing
from nnframe.core.dispatch import apply
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.functional.conv import (
    Geometry,
    as_planes,
    geometry_of,
    input_planes,
    weight_planes,
)
from nnframe.nn.functional.conv_transpose import input_gradient
from nnframe.ops.checks import Sizes, expect_dims, same_dtype
from nnframe.ops.nn.conv import CONV_WEIGHT_GRAD


def _checked(op: str, x: Sequence[int], w: Sequence[int], g: Tensor, *options: Any) -> Geometry:
    x, w = tuple(x), tuple(w)
    if not len(x) == len(w) == g.ndim:
        raise ShapeError(f"{op}: the input {x} and the weight {w} must have {g.ndim} dims each.")
    geometry = geometry_of(op, x, w, *options)
    if g.shape != (shape := (x[0], w[0], *(axis.out for axis in geometry.axes))):
        raise ShapeError(
            f"{op}: grad_output must have the result's shape {shape}, not {tuple(g.shape)}."
        )
    return geometry


def _by_input(spatial: int) -> Callable[..., Tensor]:
    op = f"conv{spatial}d_input"

    def conv_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        expect_dims(op, spatial + 2, weight=weight, grad_output=grad_output)
        same_dtype(op, grad_output=grad_output._spec, weight=weight._spec)
        options = stride, padding, dilation, groups
        geometry = _checked(op, input_size, weight.shape, grad_output, *options)
        return input_gradient(grad_output, weight, geometry)

    return conv_input


def _by_weight(spatial: int) -> Callable[..., Tensor]:
    op = f"conv{spatial}d_weight"

    def conv_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        expect_dims(op, spatial + 2, input=input, grad_output=grad_output)
        same_dtype(op, grad_output=grad_output._spec, input=input._spec)
        options = stride, padding, dilation, groups
        geometry = _checked(op, input.shape, weight_size, grad_output, *options)
        model = weight_planes(input.new_zeros(weight_size))
        operands = as_planes(grad_output), input_planes(input, geometry), model
        dw: Tensor = apply(CONV_WEIGHT_GRAD, operands, geometry.conv)
        return dw.view(weight_size)

    return conv_weight


conv1d_input, conv2d_input, conv3d_input = map(_by_input, (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = map(_by_weight, (1, 2, 3))

__all__ = [f"conv{spatial}d_{by}" for spatial in (1, 2, 3) for by in ("input", "weight")]
__getattr__ = explain_missing(__name__, __all__)
