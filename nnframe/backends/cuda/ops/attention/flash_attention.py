"""Attention by flash_attention.cu, or by cuDNN where that is faster and its plans recur."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.backends.cuda.libs.cudnn import attention as cudnn_attention
from nnframe.backends.cuda.runtime.device import capability
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    instance,
    with_optional_words,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, has_aligned_rows, next_power_of_two
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, broadcast_strides
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD, Attention

BLOCK_ROWS, STATISTICS_BYTES = THREADS // 2, 16  # as in flash_attention.cu
MAX_HEAD_BYTES = 256  # of a row, which the registers hold
MIN_QUERIES = 16  # one warp's rows; with fewer, unfused products in float32 are faster
MAX_DECODED = 2  # queries, each of which takes a block
MAX_DECODED_KEYS = 4096  # in float32; unfused products spread more of them over the GPU
CUDNN_TILE = 128
LEAST_FOR_CUDNN = 1 << 22  # weights; with fewer, its plans would not repay their 0.1 s each
MAX_ODD_LENGTHS = 4  # that get plans, besides the multiples of its tile
_odd_lengths: set[tuple[int, int]] = set()


def _fits(x: Spec) -> bool:
    """Return whether offsets within a head fit in 32 bits, and halves come in aligned vectors."""
    span = sum(n * stride for n, stride in zip(x.shape[-2:], x.strides[-2:]))
    return span < 1 << 31 and (x.dtype is dtypes.float32 or has_aligned_rows(x))


def _problem(call: Call, operands: Sequence[Spec | None]) -> tuple[float, ...]:
    """Return the fields of flash_attention.cu's `Problem`, whose strides are the operands'."""
    (q, k, v, *_), how = call.inputs, call.attrs
    _, heads, queries, depth = shape = (1, 1, *q.shape)[-4:]
    group, (keys, width) = heads // (1, *k.shape)[-3], v.shape[-2:]
    strides = [n for x in operands for n in (broadcast_strides(x, shape) if x else [0] * 4)]
    sizes = heads, group, queries, keys, depth, width, how.causal, how.threshold
    return *sizes, float(how.scale), how.rescale, *strides


def _pass(call: Call, kernel: str, operands: Sequence[Spec | None], *by_keys: bool) -> Launch:
    """Return a launch of one of the tiled kernels."""
    q, k, v, *_ = call.inputs
    depth, width, owned = q.shape[-1], v.shape[-1], k if any(by_keys) else q
    if q.dtype is dtypes.float32:
        columns, is_exact = next_power_of_two(max(depth, width, 16)), not call.settings.tf32_matmul
        tile, resident = f"FloatTile<{columns}, {is_exact:d}>", 1
    else:
        columns = 16 * ceil_div(max(depth, width), 16)
        rows = 64 if columns <= 64 and not by_keys else 32
        tile = f"HalfTile<{q.dtype.name}, {columns}, {rows}, {depth == width == columns:d}>"
        resident = 1 + (columns <= (32 if any(by_keys) else 64))
    kinds = tile, resident, *(x is not None for x in operands[3:5]), *by_keys
    blocks = math.prod(owned.shape[:-2]) * ceil_div(owned.shape[-2], BLOCK_ROWS)
    function, words = instance("flash_attention.cu", kernel, *kinds), 12 if by_keys else 7
    return bind(function, blocks, words, *_problem(call, operands))


def _decoding(call: Call, operands: Sequence[Spec | None]) -> Launch:
    q, _, v, *bias = call.inputs
    lanes = next_power_of_two(ceil_div(max(q.shape[-1], v.shape[-1]) * q.dtype.itemsize, 16))
    function = instance("flash_attention.cu", "flash_decode", q.dtype, lanes, bool(bias))
    decode = bind(function, math.prod(q.shape[:-1]), 5, *_problem(call, operands))
    return lambda q, k, v, bias, seeds, y, reserve: decode(q, k, v, bias, y)


def _with_masks(call: Call, inputs: Sequence[Spec]) -> list[Spec | None]:
    """Return q, k, v, the bias and the dropout's seeds, with None for what the call lacks."""
    q, k, v, *masks = inputs
    seeds = masks.pop() if call.attrs.dropout else None
    return [q, k, v, masks[0] if masks else None, seeds]


def _is_decoding(q: Spec, k: Spec, v: Spec, how: Attention) -> bool:
    is_aligned = all(map(has_aligned_rows, (q, k, v)))
    return q.shape[-2] <= MAX_DECODED and is_aligned and not how.dropout


def _by_flash_attention(call: Call) -> Kernel | None:
    (q, k, v, *_), (y, *_) = call.inputs, call.outputs
    if max(q.shape[-1], v.shape[-1]) * q.dtype.itemsize > MAX_HEAD_BYTES:
        return None
    if v.shape[-2] == 1:  # the gradients of q and k are then 0, and not a difference of roundings
        return None
    if not all(map(_fits, (*call.inputs, y))):
        return None
    inputs = _with_masks(call, call.inputs)
    operands = [*inputs, None, y, None, None, None]
    is_decoding = _is_decoding(q, k, v, call.attrs)
    launch = _decoding(call, operands) if is_decoding else _pass(call, "flash_forward", operands)
    launch = with_optional_words([*(x is not None for x in inputs), True, True], launch)
    return Kernel("attention", launch, reserve=STATISTICS_BYTES * math.prod(q.shape[:-1]))


def _is_for_cudnn(call: Call) -> bool:
    """cuDNN is about twice as fast, but plans for each length. So most lengths are not for it."""
    (q, k, *_), how = call.inputs, call.attrs
    queries, keys = lengths = q.shape[-2], k.shape[-2]
    if how.dropout or not call.settings.cudnn or math.prod(q.shape[:-1]) * keys < LEAST_FOR_CUDNN:
        return False
    if queries % CUDNN_TILE == keys % CUDNN_TILE == 0:
        return True
    if call.settings.repeatable or not cudnn_attention.takes_part_of_a_tile(how, *lengths):
        return False
    if len(_odd_lengths) < MAX_ODD_LENGTHS:
        _odd_lengths.add(lengths)
    return lengths in _odd_lengths


@KERNELS.register(ATTENTION)
def _attention(call: Call) -> Kernel | None:
    q, k, v, *_ = call.inputs
    if capability() < 80 or q.ndim > 4 or q.dtype is dtypes.float64:
        return None
    if q.dtype is dtypes.float32:
        is_short = _is_decoding(q, k, v, call.attrs) and k.shape[-2] <= MAX_DECODED_KEYS
        return _by_flash_attention(call) if q.shape[-2] >= MIN_QUERIES or is_short else None
    return (_is_for_cudnn(call) and cudnn_attention.forward(call)) or _by_flash_attention(call)


@KERNELS.register(ATTENTION_GRAD)
def _attention_grad(call: Call) -> Kernel | None:
    *given, g, y, reserve = call.inputs
    if not all(map(_fits, (g, *call.outputs))):
        return None
    if reserve.nbytes != STATISTICS_BYTES * math.prod(y.shape[:-1]):
        return cudnn_attention.backward(call)
    if _is_decoding(given[0], given[1], given[2], call.attrs):
        return None
    inputs = _with_masks(call, given)
    operands = [*inputs, g, y, *call.outputs]
    passes = [_pass(call, "flash_backward", operands, by_keys) for by_keys in (False, True)]

    def launch(*words: int) -> None:
        for each in passes:
            each(*words)

    present = [*(x is not None for x in inputs), *[True] * 7]
    return Kernel("attention_grad", with_optional_words(present, launch), reserve.nbytes)
