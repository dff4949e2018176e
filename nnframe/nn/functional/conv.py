"""Convolution of signals, images and volumes, all by the op for images.

A signal is an image of one row. A volume is a batch of images, one for each output depth, whose
channels are the input's at every depth that the kernel reaches.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from nnframe.core.autocast import lowers
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply
from nnframe.core.spec import Ints, Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.batching import as_batch, like_input
from nnframe.nn.functional.conv_complex import by_parts
from nnframe.nn.functional.conv_stem import is_patch_embedding, is_stem, patch_embedding, stem
from nnframe.ops.checks import (
    Sizes,
    expect_dims,
    floats_or_cpu_integers,
    hashable,
    per_axis,
)
from nnframe.ops.nn.conv import CONV, Conv
from nnframe.ops.nn.pool import Axis
from nnframe.ops.overrides import call_override
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.windows import windows


class Geometry(NamedTuple):
    axes: tuple[Axis, ...]  # one, two or three
    conv: Conv  # of the images


def as_planes(x: Tensor) -> Tensor:
    """Reshape (N, C, ...) to 2-d images. The depth of a volume joins the batch."""
    return x if x.ndim == 4 else x.unsqueeze(2) if x.ndim == 3 else x.transpose(1, 2).flatten(0, 1)


def from_planes(images: Tensor, batch: int, axes: int, depth: int) -> Tensor:
    if axes == 3:
        return images.unflatten(0, (batch, depth)).transpose(1, 2)
    return images if axes == 2 else images.squeeze(2)


def input_planes(x: Tensor, geometry: Geometry) -> Tensor:
    if x.ndim < 5:
        return as_planes(x)
    pixels = windows(x, 2, geometry.axes[0]).permute(0, 3, 4, 5, 1, 2)  # one copy, to channels-last
    return pixels.flatten(4).flatten(0, 1).permute(0, 3, 1, 2)


def weight_planes(w: Tensor) -> Tensor:
    return w.flatten(1, 2) if w.ndim == 5 else as_planes(w)


def same_padding(sizes: Ints, kernel: Ints, stride: Ints, dilation: Ints) -> list[int]:
    """Return the widths, as `pad` takes them, that give outputs of ceil(size / stride)."""
    axes = zip(sizes, kernel, stride, dilation)
    totals = [max((-(-n // s) - 1) * s + d * (k - 1) + 1 - n, 0) for n, k, s, d in axes]
    return [width for total in reversed(totals) for width in (total // 2, total - total // 2)]


def geometry_of(
    op: str, x: Ints, w: Ints, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Geometry:
    """Check that an input and a weight of these shapes can be convolved, and say how."""
    spatial, both = len(w) - 2, f"(input {tuple(x)}, weight {tuple(w)})"
    stride = per_axis(op, "stride", stride, spatial)
    padding = per_axis(op, "padding", padding, spatial, least=0)
    dilation = per_axis(op, "dilation", dilation, spatial)
    (groups,) = per_axis(op, "groups", groups, 1)
    if x[1] != w[1] * groups:
        raise ShapeError(
            f"{op}: the input has {x[1]} channels but the weight expects {w[1] * groups} {both}. "
            f"Pass in_channels={x[1]}, or permute the input if its channels are not in dim 1."
        )
    if w[0] % groups or 0 in w:
        raise ShapeError(f"{op}: the weight's filters do not fill {groups} groups evenly {both}.")
    padded = tuple(n + 2 * p for n, p in zip(x[2:], padding))
    reach = tuple(d * (k - 1) + 1 for k, d in zip(w[2:], dilation))
    if 0 in x[2:] or any(k > n for k, n in zip(reach, padded)):
        raise ShapeError(
            f"{op}: the kernel spans {reach} but the padded input only {padded} {both}. "
            "Use more padding, a smaller kernel or a larger input."
        )
    outs = [(n - k) // s + 1 for n, k, s in zip(padded, reach, stride)]
    return Geometry(
        tuple(map(Axis, x[2:], outs, w[2:], stride, padding, dilation)),
        Conv((1, *stride)[-2:], (0, *padding)[-2:], (1, *dilation)[-2:], groups),
    )


@lru_cache(maxsize=1 << 10)
def _checked(op: str, x: Spec, w: Spec, bias: Spec | None, groups: int, *sizes: Sizes) -> Geometry:
    floats_or_cpu_integers(op, input=x, weight=w, bias=bias)
    if bias and bias.shape != w.shape[:1]:
        raise ShapeError(f"{op}: the bias must be ({w.shape[0]},), not {tuple(bias.shape)}.")
    stride, padding, dilation = sizes
    return geometry_of(op, x.shape, w.shape, stride, padding, dilation, groups)


def _named_padding(
    op: str, name: str, x: Tensor, kernel: Ints, stride: Sizes, dilation: Sizes
) -> tuple[Tensor, Sizes]:
    """Resolve "same" or "valid" to symmetric padding. Any odd rest is padded onto the input."""
    if name == "valid":
        return x, 0
    if name != "same":
        raise ArgumentError(f'{op}: padding must be integers, "same" or "valid", not {name!r}.')
    stride = per_axis(op, "stride", stride, len(kernel))
    dilation = per_axis(op, "dilation", dilation, len(kernel))
    widths = same_padding(x.shape[2:], kernel, stride, dilation)
    before, after = widths[::2], widths[1::2]
    if before != after:
        x = pad(x, [width for a, b in zip(before, after) for width in (0, b - a)])
    return x, before[::-1]


@cached
@lowers
def convolve(
    spatial: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    op = f"conv{spatial}d"
    expect_dims(op, spatial + 2, weight=weight)
    x = as_batch(op, input, spatial)
    if x.dtype.is_complex:
        options = stride, padding, dilation, groups
        return by_parts(
            op, lambda x, w, b: convolve(spatial, x, w, b, *options), input, weight, bias
        )
    if isinstance(padding, str):
        x, padding = _named_padding(op, padding, x, weight.shape[2:], stride, dilation)
    if x._is_wrapper:
        axes = geometry_of(op, x.shape, weight.shape, stride, padding, dilation, groups).axes
        return call_override(op, x, weight, bias, axes, groups)
    specs = x._spec, weight._spec, None if bias is None else bias._spec
    geometry = _checked(op, *specs, groups, *hashable(stride, padding, dilation))
    if is_patch_embedding(x, weight, geometry.conv):
        return like_input(patch_embedding(x, weight, bias), input)
    if is_stem(x, geometry.conv):
        return like_input(stem(x, weight, bias, geometry.conv), input)
    operands = input_planes(x, geometry), weight_planes(weight)
    y = apply(CONV, operands if bias is None else (*operands, bias), geometry.conv)
    return like_input(from_planes(y, x.shape[0], spatial, geometry.axes[0].out), input)


def _conv(spatial: int) -> Callable[..., Tensor]:
    @cached
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        return convolve(spatial, input, weight, bias, stride, padding, dilation, groups)

    return conv


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
