"""Which GEMMs and convolutions read half precision itself, and not float32 copies."""

from __future__ import annotations

from nnframe.backends.cpu.conv import PASSES, conv_fields, operands_of, winograd_tiles
from nnframe.backends.cpu.descriptor import Descriptor
from nnframe.backends.cpu.registry import gemm_fields
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.nn.conv import CONV_INPUT_GRAD, CONV_WEIGHT_GRAD

FEW_ROWS = 64  # of a GEMM; more repay a float32 copy of B
MAX_GEMV_ROWS = 2  # more repay packing B for the bfloat16 instructions
MIN_RUN = 16  # elements that lie side by side in a window; shorter runs are slow to gather
MIN_AMX_CHANNELS = 64  # below which Winograd's method in float32 is faster than AMX


def describe_half(call: Call, unit: str | None) -> Descriptor | None:
    """`unit` is "amx", "vectors" for AVX512-BF16, or None for a processor that has neither."""
    y = call.outputs[0]
    if unit and y.dtype is dtypes.bfloat16 and not _is_gemv(call):
        return _describe_bfloat16(call, unit)
    if call.op is not MATMUL or y.dtype not in dtypes.HALVES:
        return None
    rows, columns = y.shape[-2:]
    if rows > min(columns // 4, FEW_ROWS):  # widening in blocks is for a B far larger than A
        return None
    return Descriptor("widening_matmul", (y.dtype, gemm_fields(call)))


def _is_gemv(call: Call) -> bool:
    """Tell whether a row or two multiply a B that is contiguous along K."""
    if call.op is not MATMUL:
        return False
    _, rows, columns, _, (_, (_, along_k, _)), _ = gemm_fields(call)
    return bool(along_k == 1 and rows <= min(columns // 4, MAX_GEMV_ROWS))


def _describe_bfloat16(call: Call, unit: str) -> Descriptor | None:
    if call.op is MATMUL:
        return Descriptor("bfloat16_matmul", (unit == "amx", gemm_fields(call)))
    if call.op not in PASSES:
        return None
    conv, _, w, y = operands_of(call)
    if conv.groups > 1 or (call.op is CONV_INPUT_GRAD and {*conv.stride} != {1}):
        return None
    run = w.shape[call.op is not CONV_INPUT_GRAD] * (w.shape[3] if conv.dilation[1] == 1 else 1)
    beats_winograd = unit == "amx" and min(w.shape[:2]) >= MIN_AMX_CHANNELS
    if run < MIN_RUN or (winograd_tiles(conv, w, y) and not beats_winograd):
        return None
    name = "conv_weight_grad" if call.op is CONV_WEIGHT_GRAD else "conv"
    return Descriptor(f"bfloat16_{name}", (unit == "amx", conv_fields(call)))
