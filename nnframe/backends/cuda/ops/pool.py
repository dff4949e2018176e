"""Launches of pool.cu. An op's kernel has the op's name."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import (
    blocks_for,
    ceil_div,
    channel_lanes,
    next_power_of_two,
)
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import channels_last
from nnframe.ops.nn.pool import MAX_POOL, MAX_POOL_GRAD, SUM_POOL, SUM_POOL_GRAD, Window

TAPS_PER_THREAD = 32  # the sum of a larger window is divided among a group of threads
MAX_GROUP_SIZE = 64  # leaves a block enough consecutive channels for coalesced loads


def _packs(call: Call) -> int:
    return call.outputs[0].numel // channel_lanes(call.outputs[0])


def _kernel(call: Call, window: Window, blocks: int, *constants: float) -> Kernel:
    y = call.outputs[0]
    lanes = channel_lanes(y)
    function = instance("pool.cu", call.op.name, y.dtype, lanes)
    pooling = (y.shape[0], y.shape[1] // lanes, *window.height, *window.width)
    words = len(call.inputs) + len(call.outputs)
    return Kernel(call.op.name, bind(function, blocks, words, *pooling, *constants))


@KERNELS.register(MAX_POOL, channels_last)
def _max_pool(call: Call) -> Kernel:
    return _kernel(call, call.attrs, blocks_for(_packs(call)))


@KERNELS.register(MAX_POOL_GRAD, channels_last)
def _max_pool_grad(call: Call) -> Kernel:
    *_, height, width = call.outputs[0].shape
    tiles = _packs(call) // (height * width) * ceil_div(height, 2) * ceil_div(width, 2)
    return _kernel(call, call.attrs, blocks_for(tiles))


@KERNELS.register(SUM_POOL, channels_last)
def _sum_pool(call: Call) -> Kernel:
    window, scale = call.attrs
    rows, columns = (len(axis.span(0)) for axis in window)
    group_size = next_power_of_two(
        min(ceil_div(rows * columns, TAPS_PER_THREAD), columns, MAX_GROUP_SIZE)
    )
    return _kernel(
        call, window, ceil_div(_packs(call) * group_size, THREADS), float(scale), group_size
    )


@KERNELS.register(SUM_POOL_GRAD, channels_last)
def _sum_pool_grad(call: Call) -> Kernel:
    window, scale = call.attrs
    return _kernel(call, window, blocks_for(_packs(call)), float(scale))
