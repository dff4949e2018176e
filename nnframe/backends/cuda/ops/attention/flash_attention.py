"""Attention by flash_attention.cu in float32, and by cuDNN in half precision."""

from __future__ import annotations

import math

from nnframe.backends.cuda.libs.cudnn import attention as cudnn_attention
from nnframe.backends.cuda.runtime.device import capability
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    ceil_div,
    instance,
    next_power_of_two,
    with_optional_words,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, broadcast_strides
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD

BLOCK_ROWS, STATISTICS_BYTES = THREADS // 2, 16  # as in flash_attention.cu
MAX_HEAD_DIM = 64  # that the registers hold
MIN_QUERIES = 16  # one warp's rows; with fewer, unfused matrix products are faster


def _present(call: Call, masks: int) -> tuple[bool, ...]:
    """Return which of q, k, v, the bias and the dropout mask the call has."""
    drops = bool(call.attrs.dropout)
    return True, True, True, masks > drops, drops


def _fits_32_bits(x: Spec) -> bool:
    """Return whether offsets within one head fit in 32 bits."""
    return sum(n * stride for n, stride in zip(x.shape[-2:], x.strides[-2:])) < 1 << 31


def _pass(call: Call, kernel: str, present: tuple[bool, ...], *by_keys: bool) -> Launch:
    (q, _, v, *_), how = call.inputs, call.attrs
    *batch, queries, depth = shape = (1, 1, *q.shape)[-4:]
    keys, width = v.shape[-2:]
    each = (broadcast_strides(spec, shape) for spec in call.inputs)
    strides = [n for there in (*present, bool(by_keys)) for n in (next(each) if there else [0] * 4)]
    problem = batch[1], queries, keys, depth, width, how.causal, float(how.scale), how.rescale
    kinds = next_power_of_two(max(depth, width, 16)), not call.settings.tf32_matmul, *present[3:]
    blocks = math.prod(batch) * ceil_div(keys if any(by_keys) else queries, BLOCK_ROWS)
    function = instance("flash_attention.cu", kernel, *kinds, *by_keys)
    return bind(function, blocks, 12 if by_keys else 7, *problem, *strides)


@KERNELS.register(ATTENTION)
def _attention(call: Call) -> Kernel | None:
    q, _, v, *masks = call.inputs
    if capability() < 80 or q.ndim > 4 or q.shape[-2] < MIN_QUERIES:
        return None
    if q.dtype in dtypes.HALVES:
        return cudnn_attention.forward(call) if call.settings.cudnn else None
    if q.dtype is not dtypes.float32 or max(q.shape[-1], v.shape[-1]) > MAX_HEAD_DIM:
        return None
    if not all(map(_fits_32_bits, (*call.inputs, *call.outputs))):
        return None
    present = _present(call, len(masks))
    launch = with_optional_words((*present, True, True), _pass(call, "flash_forward", present))
    return Kernel("attention", launch, reserve=STATISTICS_BYTES * math.prod(q.shape[:-1]))


@KERNELS.register(ATTENTION_GRAD)
def _attention_grad(call: Call) -> Kernel | None:
    if call.inputs[0].dtype in dtypes.HALVES:
        return cudnn_attention.backward(call) if call.settings.cudnn else None
    if not _fits_32_bits(call.inputs[-3]):
        return None
    present = _present(call, len(call.inputs) - 6)
    passes = [_pass(call, "flash_backward", present, by_keys) for by_keys in (False, True)]

    def launch(*words: int) -> None:
        for each in passes:
            each(*words)

    return Kernel(
        "attention_grad",
        with_optional_words((*present, *[True] * 7), launch),
        call.inputs[-1].nbytes,
    )
