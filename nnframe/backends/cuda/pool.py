"""Pooling. Each op has the kernel of its name."""

from __future__ import annotations

from nnframe.backends.cuda.launch import KERNELS, bind, blocks_for, instance
from nnframe.core.kernel import Call, Kernel
from nnframe.core.spec import channels_last
from nnframe.ops.pool import MAX_POOL, MAX_POOL_GRAD, SUM_POOL, SUM_POOL_GRAD, Window


def _kernel(call: Call, window: Window, *scale: float) -> Kernel:
    y = call.outputs[0]
    batch, channels = y.shape[:2]
    lanes = 1 if channels % 4 else 4
    function = instance("pool.cu", call.op.name, y.dtype, lanes)
    pooling = (batch, channels // lanes, *window.height, *window.width)
    words = len(call.inputs) + len(call.outputs)
    return Kernel(
        call.op.name, bind(function, blocks_for(y.numel // lanes), words, *pooling, *scale)
    )


@KERNELS.register(MAX_POOL, channels_last)
@KERNELS.register(MAX_POOL_GRAD, channels_last)
def _max_pool(call: Call) -> Kernel:
    return _kernel(call, call.attrs)


@KERNELS.register(SUM_POOL, channels_last)
@KERNELS.register(SUM_POOL_GRAD, channels_last)
def _sum_pool(call: Call) -> Kernel:
    window, scale = call.attrs
    return _kernel(call, window, float(scale))
