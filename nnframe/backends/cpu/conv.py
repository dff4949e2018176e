"""Describes the three passes of a convolution, and chooses between direct and Winograd's."""

from __future__ import annotations

import math

from nnframe.backends.cpu.descriptor import Descriptor, floating
from nnframe.backends.cpu.threads import default_threads
from nnframe.core import dtypes
from nnframe.core.backend import Call
from nnframe.core.spec import Spec
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv
from nnframe.ops.nn.pool import Axis

SIDE = 6  # of the squares of inputs that Winograd's method works on
LEAST_CHANNELS = 8  # to repay the transforms of the images
LEAST_SQUARES = 24  # to repay a transform of the weight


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
    if _winograd_squares(conv, w, x if backward else y) >= LEAST_SQUARES * weights:
        return Descriptor(f"winograd_{kernel}", (w.shape[2], fields))
    return floating(kernel, x, fields)


def _winograd_squares(conv: Conv, w: Spec, target: Spec) -> int:
    """How many squares cover the target, or 0 if they would not save half of the products."""
    if w.dtype is not dtypes.float32 or w.shape[2:] not in ((3, 3), (5, 5)):
        return 0
    if {*conv.stride, *conv.dilation, conv.groups} != {1} or min(w.shape[:2]) < LEAST_CHANNELS:
        return 0
    (images, _, height, width), kernel = target.shape, w.shape[2]
    squares = math.prod(math.ceil(size / (SIDE + 1 - kernel)) for size in (height, width))
    return images * squares if 2 * squares * SIDE**2 <= height * width * kernel**2 else 0
