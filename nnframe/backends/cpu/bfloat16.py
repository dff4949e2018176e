"""Which GEMMs and convolutions run in bfloat16 itself, and not on float32 copies."""

from __future__ import annotations

from nnframe.backends.cpu.conv import conv_fields, operands_of, winograd_tiles
from nnframe.backends.cpu.descriptor import Descriptor
from nnframe.backends.cpu.registry import gemm_fields
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD

MIN_RUN = 16  # elements that lie side by side in a window; shorter runs are slow to gather
MIN_AMX_CHANNELS = 64  # below which Winograd's method in float32 is faster than AMX


def describe_bfloat16(call: Call, unit: str | None) -> Descriptor | None:
    """`unit` is "amx", "vectors" for AVX512-BF16, or None for a processor that has neither."""
    if unit is None or call.outputs[0].dtype is not dtypes.bfloat16:
        return None
    if call.op is MATMUL:
        return Descriptor("bfloat16_matmul", (unit == "amx", gemm_fields(call)))
    if call.op not in (CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD):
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
