"""Descriptors for convolution and its gradients, and the choice of their algorithm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnframe.backends.cpu.descriptor import Descriptor, floating
from nnframe.backends.cpu.threads import default_threads
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, row_major
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv
from nnframe.ops.nn.pool import Axis

PASSES = CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD
TILE_SIZE = 6  # the side of a Winograd input tile
MIN_CHANNELS = 8  # to amortise the transforms of the images
MIN_TILES = 24  # to amortise a transform of the weight
# In multiply-adds, fitted on a Zen 1: packing a weight, unpacking its gradient, and copying an
# element of a window.
PACK_COST, UNPACK_COST, COPY_COST = 16, 28, 20


def operands_of(call: Call) -> tuple[Conv, Spec, Spec, Spec]:
    """Return the forward convolution's attributes, input, weight and output."""
    (first, second, *_), (result,) = call.inputs, call.outputs
    if call.op is CONV:
        return call.attrs, first, second, result
    if call.op is CONV_INPUT_GRAD:
        return call.attrs[0], result, second, first
    return call.attrs, second, result, first


def axes_of(call: Call) -> list[Axis]:
    conv, x, w, y = operands_of(call)
    sizes = x.shape[2:], y.shape[2:], w.shape[2:]
    return list(map(Axis, *sizes, conv.stride, conv.padding, conv.dilation))


def conv_fields(call: Call) -> Sequence[Any]:
    (conv, x, w, _), axes = operands_of(call), axes_of(call)
    shape = x.shape[0], conv.groups, w.shape[1], w.shape[0] // conv.groups, *axes, w.strides
    return shape, call.op is CONV_INPUT_GRAD, call.op is CONV and len(call.inputs) == 3


def describe_conv(call: Call) -> Descriptor | None:
    (conv, x, w, y), fields = operands_of(call), conv_fields(call)
    kernel, weights = "conv", 1
    if call.op is CONV_WEIGHT_GRAD:  # each thread sums weights of its own
        kernel, weights = "conv_weight_grad", call.settings.threads or default_threads()
    tiles = winograd_tiles(conv, w, x if call.op is CONV_INPUT_GRAD else y)
    if w.dtype is dtypes.float32 and tiles >= MIN_TILES * weights:
        return Descriptor(f"winograd_{kernel}", (w.shape[2], fields))
    if suits_im2col(call):
        return floating("im2col_conv", x, PASSES.index(call.op), fields)
    return floating(kernel, x, fields)


def suits_im2col(call: Call) -> bool:
    """Tell whether copying the windows costs less than packing the weight."""
    conv, _, w, y = operands_of(call)
    if conv.groups > 1 or not w.is_dense(row_major):
        return False
    if {*w.shape[2:], *conv.stride} == {1} and not any(conv.padding):  # it copies nothing
        return w.shape[1] >= MIN_CHANNELS
    pixels = y.numel // w.shape[0]
    budget = UNPACK_COST if call.op is CONV_WEIGHT_GRAD else PACK_COST
    budget -= pixels * COPY_COST // w.shape[0]
    return budget > 0 and pixels * (1 - math.prod(map(_share_inside, axes_of(call)))) < budget


def _share_inside(axis: Axis) -> float:
    """Return the share of an axis's products that read no padding."""
    outputs, taps = range(axis.out), range(axis.kernel)
    places = [i * axis.stride + j * axis.dilation - axis.padding for i in outputs for j in taps]
    return sum(0 <= place < axis.size for place in places) / len(places)


def winograd_tiles(conv: Conv, w: Spec, target: Spec) -> int:
    """Count the tiles that cover the target, or return 0 unless they halve the multiplications."""
    if w.shape[2:] not in ((3, 3), (5, 5)):
        return 0
    if {*conv.stride, *conv.dilation, conv.groups} != {1} or min(w.shape[:2]) < MIN_CHANNELS:
        return 0
    (images, _, height, width), kernel = target.shape, w.shape[2]
    tiles = math.prod(math.ceil(size / (TILE_SIZE + 1 - kernel)) for size in (height, width))
    return images * tiles if 2 * tiles * TILE_SIZE**2 <= height * width * kernel**2 else 0
