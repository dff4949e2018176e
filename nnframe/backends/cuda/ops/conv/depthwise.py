"""The launches of depthwise.cu, for 3 x 3 filters. cuDNN is faster on larger ones."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import bind, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Kernel
from nnframe.core.spec import Ints, Spec
from nnframe.ops.nn.conv import Conv

MAX_LANES = 64  # threads side by side along the channels
PACK_BYTES = 8  # of one thread's channels in a pixel


def suits(conv: Conv, x: Spec, w: Spec, y: Spec) -> bool:
    (channels, _, *taps), strides, paddings = w.shape, set(conv.stride), set(conv.padding)
    return (
        conv.groups == x.shape[1] == channels
        and channels * x.dtype.itemsize % PACK_BYTES == 0
        and taps == [3, 3]
        and strides in ({1}, {2})
        and paddings in ({0}, {1}, {2})
        and set(conv.dilation) == {1}
        and x.dtype.compute is dtypes.float32
        and all(spec.aligned and 0 < spec.numel < 1 << 30 for spec in (x, y))
    )


class _Tiling(NamedTuple):
    template: tuple[object, ...]
    slabs: int  # blocks that cover the channels
    groups: int  # of that many blocks
    fields: Ints


def _tiling(conv: Conv, w: Spec, tiled: Spec, other: Spec, is_transposed: bool) -> _Tiling:
    (batch, channels, height, width), stride = tiled.shape, conv.stride[0]
    pack = PACK_BYTES // w.dtype.itemsize
    tile = (4, 2) if stride == 1 else (4, 4) if is_transposed else (2, 2)  # as registers allow
    slabs = ceil_div(channels // pack, MAX_LANES)
    lanes = ceil_div(channels // pack, slabs)
    tiles = batch * ceil_div(height, tile[0]) * ceil_div(width, tile[1])
    groups = min(ceil_div(tiles, THREADS // lanes), max(2 * sm_count() // slabs, 1))
    template = w.dtype, pack, *tile, stride, conv.padding[0]
    fields = batch, channels, lanes, slabs, height, width, *other.shape[2:]
    return _Tiling(template, slabs, groups, fields)


def _sweep(conv: Conv, source: Spec, w: Spec, result: Spec, is_transposed: bool) -> Kernel:
    template, slabs, groups, fields = _tiling(conv, w, result, source, is_transposed)
    function = instance("depthwise.cu", "depthwise", *template, is_transposed)
    return Kernel("depthwise convolution", bind(function, slabs * groups, 3, *fields))


def forward(conv: Conv, x: Spec, w: Spec, y: Spec) -> Kernel:
    return _sweep(conv, x, w, y, False)


def input_gradient(conv: Conv, x: Spec, w: Spec, y: Spec) -> Kernel:
    return _sweep(conv, y, w, x, True)


def weight_gradient(conv: Conv, x: Spec, w: Spec, y: Spec) -> Kernel:
    template, slabs, groups, fields = _tiling(conv, w, y, x, False)
    function = instance("depthwise.cu", "depthwise_partials", *template)
    partials = bind(function, slabs * groups, 3, *fields)
    function = instance("depthwise.cu", "depthwise_total", w.dtype)
    total = bind(function, ceil_div(w.numel, 16), 2, groups, w.numel)

    def launch(g: int, x: int, dw: int, workspace: int) -> None:
        partials(g, x, workspace)
        total(workspace, dw)

    return Kernel("depthwise weight gradient", launch, 4 * groups * w.numel)
