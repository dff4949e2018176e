"""Transposed convolution, which is a convolution's gradient by its input (dgrad)."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.core.autocast import lowers
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.batching import as_batch, like_input
from nnframe.nn.functional.conv import (
    Geometry,
    as_planes,
    from_planes,
    geometry_of,
    weight_planes,
)
from nnframe.nn.functional.conv_complex import by_parts
from nnframe.ops.checks import Sizes, expect_dims, floats_or_cpu_integers, per_axis
from nnframe.ops.nn.batch_norm import by_channel
from nnframe.ops.nn.conv import CONV_INPUT_GRAD
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.windows import overlap_add


def transposed_size(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    """Return the smallest input size for which a convolution's output has `size`."""
    return (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1


def input_gradient(g: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    (axes, conv), planes, w = geometry, as_planes(g), weight_planes(weight)
    sizes = (1, *(axis.size for axis in axes))[-2:]
    shape = (planes.shape[0], w.shape[1] * conv.groups, *sizes)
    images = apply(CONV_INPUT_GRAD, (planes, w), (conv, shape))
    dx = from_planes(images, g.shape[0], len(axes), axes[0].out)
    if len(axes) < 3:
        return dx
    taps = dx.unflatten(1, (weight.shape[1] * conv.groups, axes[0].kernel))
    return overlap_add(taps, 2, axes[0]).to(g.dtype)


@cached
@lowers
def convolve_transposed(
    spatial: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    op = f"conv_transpose{spatial}d"
    expect_dims(op, spatial + 2, weight=weight)
    x = as_batch(op, input, spatial)
    if x.dtype.is_complex:
        options = stride, padding, output_padding, groups, dilation
        return by_parts(
            op, lambda x, w, b: convolve_transposed(spatial, x, w, b, *options), input, weight, bias
        )
    floats_or_cpu_integers(
        op, input=x._spec, weight=weight._spec, bias=None if bias is None else bias._spec
    )
    stride = per_axis(op, "stride", stride, spatial)
    padding = per_axis(op, "padding", padding, spatial, least=0)
    extra = per_axis(op, "output_padding", output_padding, spatial, least=0)
    dilation = per_axis(op, "dilation", dilation, spatial)
    if any(n >= max(s, d) for n, s, d in zip(extra, stride, dilation)):
        raise ArgumentError(
            f"{op}: output_padding {extra} must be less than the stride {stride} "
            f"or the dilation {dilation}."
        )
    both = f"(input {tuple(input.shape)}, weight {tuple(weight.shape)})"
    if x.shape[1] != weight.shape[0]:
        raise ShapeError(
            f"{op}: the input has {x.shape[1]} channels but the weight expects "
            f"{weight.shape[0]} {both}. Pass in_channels={x.shape[1]}."
        )
    least = map(transposed_size, x.shape[2:], weight.shape[2:], stride, padding, dilation)
    shape = (x.shape[0], weight.shape[1] * groups, *map(sum, zip(least, extra)))
    if min(*shape[2:], *x.shape[2:]) < 1:
        raise ShapeError(
            f"{op}: padding {padding} leaves no output {both}. Use less, or a larger input."
        )
    if bias is not None and bias.shape != shape[1:2]:
        raise ShapeError(f"{op}: the bias must be ({shape[1]},), not {tuple(bias.shape)} {both}.")

    geometry = geometry_of(op, shape, weight.shape, stride, padding, dilation, groups)
    spare = [axis.out - n for axis, n in zip(geometry.axes, x.shape[2:])]
    if any(spare):  # an output padding of a whole stride makes room for further windows
        x = pad(x, [width for n in reversed(spare) for width in (0, n)])
    y = input_gradient(x, weight, geometry)
    return like_input(y if bias is None else y + by_channel(y, bias)[0], input)


def _conv_transpose(spatial: int) -> Callable[..., Tensor]:
    @cached
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        options = stride, padding, output_padding, groups, dilation
        return convolve_transposed(spatial, input, weight, bias, *options)

    return conv_transpose


conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))
