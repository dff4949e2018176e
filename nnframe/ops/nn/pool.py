"""The pooling primitives, over windows that are regular or adaptive."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, channels_last
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.checks import floats_or_cpu_integers
from nnframe.ops.elementwise.binary import where


class Axis(NamedTuple):
    """The windows along one axis: `out` of them over `size` inputs. Kernel 0 means adaptive."""

    size: int
    out: int
    kernel: int = 0
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    def span(self, i: int) -> range:
        """Return the positions that window `i` covers. Some may lie outside the input."""
        if self.kernel == 0:
            return range(i * self.size // self.out, -(-(i + 1) * self.size // self.out))
        start = i * self.stride - self.padding
        return range(start, start + self.kernel * self.dilation, self.dilation)


class Window(NamedTuple):
    height: Axis
    width: Axis


def _pooled(window: Window, x: Spec) -> Spec:
    floats_or_cpu_integers("pool", input=x)
    return x.new((*x.shape[:2], *(axis.out for axis in window)), order=channels_last)


def _unpooled(window: Window, g: Spec) -> Spec:
    return g.new((*g.shape[:2], *(axis.size for axis in window)), order=channels_last)


def _places(window: Window) -> Array:
    """Return each tap's h * W + w, or -1 in the padding, as (out height, out width, taps)."""

    def along(axis: Axis) -> Array:
        spans = [[i for i in axis.span(o) if 0 <= i < axis.size] for o in range(axis.out)]
        return np.array([span + [-1] * (max(1, *map(len, spans)) - len(span)) for span in spans])

    h, w = along(window.height)[:, None, :, None], along(window.width)[None, :, None, :]
    places = np.where((h < 0) | (w < 0), -1, h * window.width.size + w)
    return places.reshape(*places.shape[:2], -1)


def _windows(x: Array, places: Array, outside: float) -> Array:
    return np.where(places < 0, outside, x.reshape(*x.shape[:2], -1)[:, :, places])


def _add_at(call: Call, places: Array, values: Array) -> Array:
    n, c, h, w = call.outputs[0].shape
    sums = np.zeros((n * c, h * w + 1), values.dtype)  # the spare column takes place -1
    places, values = (x.reshape(n * c, -1) for x in np.broadcast_arrays(places, values))
    np.add.at(sums, (np.arange(n * c)[:, None], places), values)
    return sums[:, :-1].reshape(n, c, h, w)


def _max_pool(call: Call, x: Array) -> tuple[Array, Array]:
    places = _places(call.attrs)
    windows = _windows(x, places, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    last_nan = windows.shape[-1] - 1 - np.isnan(windows[..., ::-1]).argmax(-1)
    y = windows.max(-1)
    best = np.where(np.isnan(y), last_nan, windows.argmax(-1))[..., None]
    return y, np.take_along_axis(np.broadcast_to(places, windows.shape), best, -1)[..., 0]


def _sum_pool(call: Call, x: Array) -> Array:
    window, factor = call.attrs
    sums: Array = _windows(x, _places(window), 0).sum(-1)
    return sums if factor == 1 else sums * factor  # integers stay exact


def _pick(g: Tensor, index: Tensor) -> Tensor:
    picked = g.flatten(2).gather(2, index.flatten(2).clamp(min=0)).reshape(index.shape)
    return where(index < 0, 0, picked)


MAX_POOL = Op(
    "max_pool",
    lambda window, x: (y := _pooled(window, x), y.like(dtypes.int32)),
    _max_pool,
    operands="x -> out index",
    gradients=(lambda g, call, index: apply(MAX_POOL_GRAD, (g, index), call.attrs),),
)
MAX_POOL_GRAD: Op = Op(
    "max_pool_grad",
    lambda window, g, index: _unpooled(window, g),
    lambda call, g, index: _add_at(call, index, g),
    operands="gy index -> out",
    gradients=(_pick, None),
)
SUM_POOL: Op = Op(  # attrs: the window, and a factor for each sum
    "sum_pool",
    lambda attrs, x: _pooled(attrs[0], x),
    _sum_pool,
    gradients=(lambda g, call: apply(SUM_POOL_GRAD, (g,), call.attrs),),
)
SUM_POOL_GRAD: Op = Op(
    "sum_pool_grad",
    lambda attrs, g: _unpooled(attrs[0], g),
    lambda call, g: _add_at(call, _places(call.attrs[0]), g[..., None] * call.attrs[1]),
    gradients=(lambda g, call: apply(SUM_POOL, (g,), call.attrs),),
)
