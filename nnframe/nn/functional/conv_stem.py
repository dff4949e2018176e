"""A first convolution on few channels, by im2col.

Tensor cores take 16 channels at a time in half precision, of which an image alone would fill 3.
Patches that do not overlap are the rows of a GEMM. With stride 2, the taps of one row of the filter
become channels. The channels that are left over are zero in both operands: a zero weight never
meets a pixel, which would carry a NaN beyond the filter's reach.
"""

from __future__ import annotations

import math

from nnframe.core import dtypes
from nnframe.core.dispatch import allocate, apply
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import channels_last
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import arange
from nnframe.ops.elementwise.binary import where
from nnframe.ops.linalg.matmul import linear
from nnframe.ops.nn.conv import CONV, Conv

CHANNELS = 16  # that tensor cores take at a time
ALIGNED_DEPTH = 4  # channels with which every other pixel begins a 16-byte vector
FEWEST_ELEMENTS = 1 << 21  # that repay the launches which gather the taps


def is_stem(images: Tensor, conv: Conv) -> bool:
    """Tell whether this path pays. It is not for images that need a gradient.

    Their gradient would be summed in half precision.
    """
    x = images._spec
    if x.dtype not in dtypes.HALVES or x.numel < FEWEST_ELEMENTS:
        return False
    if not backend_of(x.device).prefers_wide_channels:
        return False
    plain = (conv.stride, conv.dilation, conv.groups) == ((2, 2), (1, 1), 1)
    return plain and x.ndim == 4 and 4 * x.shape[1] <= CHANNELS and not images.requires_grad


def is_patch_embedding(images: Tensor, weight: Tensor, conv: Conv) -> bool:
    x, patch = images._spec, weight.shape[2:]
    is_tiled = (
        x.ndim == 4 and conv == Conv(patch, (0, 0), (1, 1), 1) and math.prod(patch) >= CHANNELS
    )
    is_narrow = x.dtype in dtypes.HALVES and x.shape[1] < CHANNELS and x.numel >= FEWEST_ELEMENTS
    return is_tiled and is_narrow and backend_of(x.device).prefers_wide_channels


def patch_embedding(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    height, width = weight.shape[2:]
    rows, columns = x.shape[2] // height, x.shape[3] // width
    tiles = x[:, :, : rows * height, : columns * width].unflatten(3, (columns, width))
    patches = tiles.unflatten(2, (rows, height)).permute(0, 2, 4, 1, 3, 5).flatten(3)
    y = linear(patches, weight.flatten(1), bias).movedim(3, 1)
    return allocate(x._spec.new(y.shape, order=channels_last)).copy_(y)


def _taps_as_channels(x: Tensor, taps: int, padding: int) -> Tensor:
    """Once an image is channels-last, each row of taps is a run of its elements."""
    batch, channels, height, width = x.shape
    length = taps * channels + -(taps * channels) % CHANNELS
    depth = ALIGNED_DEPTH if taps * ALIGNED_DEPTH <= length else channels
    count, room = (width + 2 * padding - taps) // 2 + 1, width + 2 * padding + length // depth
    pixels = allocate(x._spec.new((batch, height, room + room % 2, depth))).zero_()
    pixels[:, :, padding : padding + width, :channels] = x.movedim(1, 3)
    runs = pixels.flatten(2).unfold(2, length, 2 * depth)[:, :, :count]
    return where(arange(length, device=x.device) < taps * depth, runs, 0).movedim(3, 1)


def stem(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Conv) -> Tensor:
    (down, across), taps = conv.padding, weight.shape[3]
    operands = _taps_as_channels(x, taps, across), _taps_as_channels(weight, taps, 0)
    by_rows = Conv((2, 1), (down, 0), (1, 1), 1)
    y: Tensor = apply(CONV, operands if bias is None else (*operands, bias), by_rows)
    return y
