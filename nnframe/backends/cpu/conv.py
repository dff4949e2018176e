"""Descriptors for convolution and its gradients, and the choice between direct and Winograd."""

from __future__ import annotations

import math

from nnframe.backends.cpu.descriptor import Descriptor, floating
from nnframe.backends.cpu.threads import default_threads
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv
from nnframe.ops.nn.pool import Axis

TILE_SIZE = 6  # the side of a Winograd input tile
MIN_CHANNELS = 8  # to amortise the transforms of the images
MIN_TILES = 24  # to amortise a transform of the weight


def describe_conv(call: Call) -> Descriptor | None:
    conv, (result,), backward = call.attrs, call.outputs, call.op is CONV_INPUT_GRAD
    if call.op is CONV:
        (x, w, *_), y = call.inputs, result
    elif backward:
        conv, x, (y, w) = conv[0], result, call.inputs
    else:
        (y, x, _), w = call.inputs, result
    sizes = x.shape[2:], y.shape[2:], w.shape[2:]
    axes = map(Axis, *sizes, conv.stride, conv.padding, conv.dilation)
    shape = x.shape[0], conv.groups, w.shape[1], w.shape[0] // conv.groups, *axes, w.strides
    fields = shape, backward, call.op is CONV and len(call.inputs) == 3

    kernel, weights = "conv", 1
    if call.op is CONV_WEIGHT_GRAD:  # each thread sums weights of its own
        kernel, weights = "conv_weight_grad", call.settings.threads or default_threads()
    if _winograd_tiles(conv, w, x if backward else y) >= MIN_TILES * weights:
        return Descriptor(f"winograd_{kernel}", (w.shape[2], fields))
    return floating(kernel, x, fields)


def _winograd_tiles(conv: Conv, w: Spec, target: Spec) -> int:
    """Count the tiles that cover the target, or return 0 unless they halve the multiplications."""
    if w.dtype is not dtypes.float32 or w.shape[2:] not in ((3, 3), (5, 5)):
        return 0
    if {*conv.stride, *conv.dilation, conv.groups} != {1} or min(w.shape[:2]) < MIN_CHANNELS:
        return 0
    (images, _, height, width), kernel = target.shape, w.shape[2]
    tiles = math.prod(math.ceil(size / (TILE_SIZE + 1 - kernel)) for size in (height, width))
    return images * tiles if 2 * tiles * TILE_SIZE**2 <= height * width * kernel**2 else 0
