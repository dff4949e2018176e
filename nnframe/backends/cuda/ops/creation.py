"""The kernels behind `arange` and uniform random numbers."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for, ceil_div
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import row_major
from nnframe.ops.creation import IOTA
from nnframe.ops.random import NEXT_UNIFORM, UNIFORM

MAX_IN_ONE_BLOCK = 8192  # numbers that one block draws in less time than another launch takes


@KERNELS.register(IOTA)
def _iota(call: Call) -> Kernel:
    count = call.outputs[0].numel
    return Kernel("iota", bind(instance("creation.cu", "iota"), blocks_for(count), 1, count))


@KERNELS.register(UNIFORM, row_major)
def _uniform(call: Call) -> Kernel:
    count = call.outputs[0].numel
    blocks = blocks_for(ceil_div(count, 4))
    return Kernel("philox", bind(instance("creation.cu", "uniform"), blocks, 2, count, False))


@KERNELS.register(NEXT_UNIFORM, row_major)
def _next_uniform(call: Call) -> Kernel | None:
    if (count := call.outputs[0].numel) > MAX_IN_ONE_BLOCK:
        return None
    return Kernel("philox", bind(instance("creation.cu", "uniform"), 1, 2, count, True))
