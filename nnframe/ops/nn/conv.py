"""2-d convolution. It is bilinear, so fprop, dgrad and wgrad are each other's VJPs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, channels_last
from nnframe.core.storage import Array


class Conv(NamedTuple):
    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int


def _shapes(conv: Conv, x: Spec, w: Spec, bias: Spec | None = None) -> Spec:
    axes = zip(x.shape[2:], w.shape[2:], conv.stride, conv.padding, conv.dilation)
    sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    like = w if w.shows(channels_last) else x
    return like.new((x.shape[0], w.shape[0], *sizes), order=channels_last)


def _taps(conv: Conv, kernel: Ints, out: Ints) -> Iterator[tuple[Any, Any]]:
    """Yield each filter tap's index in the weight, and its slice of the padded input."""
    for tap in product(*map(range, kernel[2:])):
        axes = zip(tap, conv.dilation, conv.stride, out[2:])
        yield (..., *tap), (..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes))


def _padded(conv: Conv, x: Array) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *((p, p) for p in conv.padding)])


def _rows(conv: Conv, images: Array) -> Array:
    """Reshape (N, C, H, W) to (groups, pixels, channels of a group)."""
    pixels = images.transpose(0, 2, 3, 1)
    return pixels.reshape(-1, conv.groups, images.shape[1] // conv.groups).swapaxes(0, 1)


def _images(rows: Array, shape: Ints) -> Array:
    return rows.swapaxes(0, 1).reshape(shape[0], *shape[2:], -1).transpose(0, 3, 1, 2)


def _filters(conv: Conv, tap: Array) -> Array:
    return np.ascontiguousarray(tap).reshape(conv.groups, -1, tap.shape[1])


def _forward(call: Call, x: Array, w: Array, bias: Array | None = None) -> Array:
    conv, shape, x = call.attrs, call.outputs[0].shape, _padded(call.attrs, x)
    taps = _taps(conv, w.shape, shape)
    rows: Any = sum(_rows(conv, x[at]) @ _filters(conv, w[tap]).swapaxes(1, 2) for tap, at in taps)
    y = _images(rows, shape)
    return y if bias is None else y + bias[:, None, None]


def _dgrad(call: Call, g: Array, w: Array) -> Array:
    conv, shape = call.attrs
    dx, rows = _padded(conv, np.zeros(shape, g.dtype)), _rows(conv, g)
    for tap, at in _taps(conv, w.shape, g.shape):
        dx[at] += _images(rows @ _filters(conv, w[tap]), g.shape)
    (top, left), (height, width) = conv.padding, shape[2:]
    return dx[:, :, top : top + height, left : left + width]


def _wgrad(call: Call, g: Array, x: Array, w: Array) -> Array:
    conv, dw = call.attrs, np.empty_like(w)
    x, columns = _padded(conv, x), _rows(conv, g).swapaxes(1, 2)
    for tap, at in _taps(conv, w.shape, g.shape):
        dw[tap] = (columns @ _rows(conv, x[at])).reshape(w.shape[:2])
    return dw


def _multiply_adds(y: Spec, w: Spec) -> int:
    return y.numel * w.numel // w.shape[0]


CONV: Op = Op(
    "conv",
    _shapes,
    _forward,
    products=lambda call: _multiply_adds(call.outputs[0], call.inputs[1]),
    operands="x w bias -> out",
    gradients=(
        lambda g, call, w: apply(CONV_INPUT_GRAD, (g, w), (call.attrs, call.inputs[0].shape)),
        lambda g, call, x, w: apply(CONV_WEIGHT_GRAD, (g, x, w), call.attrs),
        lambda g: g.sum((0, 2, 3)),
    ),
)
CONV_INPUT_GRAD: Op = Op(
    "conv_input_grad",
    lambda attrs, g, w: g.new(attrs[1], order=channels_last),
    _dgrad,
    products=lambda call: _multiply_adds(*call.inputs),
    operands="gy w -> out",
    gradients=(
        lambda g, call, w: apply(CONV, (g, w), call.attrs[0]),
        lambda g, call, gy, w: apply(CONV_WEIGHT_GRAD, (gy, g, w), call.attrs[0]),
    ),
)
CONV_WEIGHT_GRAD: Op = Op(
    "conv_weight_grad",
    lambda conv, g, x, w: w.like(),
    _wgrad,
    products=lambda call: _multiply_adds(call.inputs[0], call.outputs[0]),
    operands="gy x w -> out",  # `w` only gives the result its shape and layout
    gradients=(
        lambda g, call, x: apply(CONV, (x, g), call.attrs),
        lambda g, call, gy: apply(CONV_INPUT_GRAD, (gy, g), (call.attrs, call.inputs[1].shape)),
        None,
    ),
)
