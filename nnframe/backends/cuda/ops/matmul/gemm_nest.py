"""Launches of gemm_nest.cuh, where they are faster than cuBLASLt and a loop nest after it."""

from __future__ import annotations

import ctypes
import struct
import threading

from nnframe.backends.cuda.ops.elementwise import loop_nest, nest_codegen
from nnframe.backends.cuda.runtime.device import capability, sm_count
from nnframe.backends.cuda.runtime.launch import KERNELS, compiled, declare, launch_step
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.recording import issue
from nnframe.backends.cuda.runtime.sizes import ceil_div
from nnframe.backends.cuda.runtime.steps import Argument, Step, c_step
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec
from nnframe.ops.compiler_ops import GEMM_NEST, GemmNest

# As in gemm_nest.cuh.
TILE_ROWS, TILE_COLUMNS, BOX, LANES, ALL_THREADS = 128, 256, 64, 8, THREADS + 384
SHARED_BYTES = 211 << 10
SLOTS = 2
MAX_EPILOGUE_STEPS, MAX_BYTES_PER_POINT = 64, 16  # more would need more warps and registers
MAX_CACHED, BAND = 16 << 20, 8  # a larger B is read once for a band of so many pairs of tiles

# Estimates for an H200.
PRODUCTS_PER_BYTE = 75  # that cuBLASLt computes in the time of moving a byte
SLOWDOWN = 1.08  # of our main loop against cuBLASLt's
LEAST_SAVED = 8 << 20  # bytes; fewer do not repay the time to compile

# From cuda.h.
CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1
CU_TENSOR_MAP_SWIZZLE_128B = 3
CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3

_TEMPLATE = """#include "gemm_nest.cuh"

__global__ __cluster_dims__(2, 1, 1) __launch_bounds__(ALL_THREADS, 1) void gemm_nest(
    const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right,
    const __grid_constant__ Problem problem,
    const __grid_constant__ Arguments<{words}, {numbers}> a) {{
    extern __shared__ Shared<{dtype}> shared[];
    static_assert(sizeof shared[0] == {shared_bytes});
    using Index = {index};
    using Staged = StagedTile<{dtype}, {parts}, Index, {slots}>;
    const GemmNest<{dtype}, {parts}, {k_major:d}, {biased:d}> gemm = {{problem, shared[0]}};
    gemm.run<Staged>(left, right, [&](Staged tile) {{
        {body}
    }});
}}
"""


class _TensorMap:
    """TMA's description of a matrix with contiguous rows, which each launch writes anew."""

    def __init__(self, rows: int, columns: int, stride: int) -> None:
        self._encode = declare("cuTensorMapEncodeTiled", "piip pppp iiii")
        self._buffer = ctypes.create_string_buffer(128 + 63)
        self.address = ceil_div(ctypes.addressof(self._buffer), 64) * 64
        box, steps = struct.pack("2I", BOX, BOX), struct.pack("2I", 1, 1)
        self._layout: list[Argument] = [[columns, rows], [2 * stride], [box], [steps]]

    def pointing_to(self, matrix: int) -> Step:
        modes = 0, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 0
        head = self.address, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix
        return c_step(self._encode, *head, *self._layout, *modes)


def _tensor_map(x: Spec, flip: bool) -> _TensorMap | None:
    (rows, columns), (down, across) = (x[:: -1 if flip else 1] for x in (x.shape, x.strides))
    fits = across == 1 and down >= columns and down % LANES == 0 and max(rows, columns) < 1 << 30
    return _TensorMap(rows, columns, down) if fits and x.aligned else None


def row_tiles(call: Call) -> int:
    return ceil_div(call.attrs.product(call).shape[0], TILE_ROWS)


def _pairs(call: Call) -> int:
    """Return the number of pairs of tiles, each of which is work for a cluster."""
    return ceil_div(row_tiles(call), 2) * ceil_div(call.attrs.product(call).shape[1], TILE_COLUMNS)


def is_faster(call: Call, plan: loop_nest.Plan) -> bool:
    """Tell whether the traffic that fusing hides outweighs a slower main loop and partial tiles."""
    point_bytes = sum(x.dtype.itemsize for x in plan.large)
    if len(plan.nest.group.steps) > MAX_EPILOGUE_STEPS or point_bytes > MAX_BYTES_PER_POINT:
        return False
    depth, waves = call.inputs[0].shape[1], ceil_div(_pairs(call), sm_count() // 2)
    padded = waves * sm_count() * TILE_ROWS * TILE_COLUMNS * ceil_div(depth, BOX) * BOX
    lost = (SLOWDOWN * padded - call.attrs.product(call).numel * depth) / PRODUCTS_PER_BYTE
    saved = sum(x.numel * x.dtype.itemsize for x in plan.large[: -call.attrs.keeps or None])
    return bool(saved * (1 - 1 / waves) - lost >= LEAST_SAVED)  # the last epilogue overlaps nothing


def _source(attrs: GemmNest, variant: nest_codegen.Variant, is_k_major: bool) -> str:
    return _TEMPLATE.format(
        words=len(variant.operands),
        numbers=variant.numbers,
        dtype=variant.operands[0].dtype.name,
        shared_bytes=SHARED_BYTES,
        index=variant.tiling.index_type,
        parts=len(attrs.parts),
        slots=SLOTS,
        k_major=is_k_major,
        biased=attrs.gemm_inputs > 2,
        body="\n        ".join(nest_codegen.epilogue_statements(attrs.nest.group, variant)),
    )


@KERNELS.register(GEMM_NEST)
def _gemm_nest(call: Call) -> Kernel | None:
    attrs, (a, b, *biases) = call.attrs, call.inputs[: call.attrs.gemm_inputs]
    if capability() != 90 or a.dtype not in dtypes.HALVES or attrs.gemm.a or len(attrs.parts) > 2:
        return None
    plan = loop_nest.Plan(attrs.loop(call))
    is_dense = all(bias.aligned and bias.strides == (1,) for bias in biases)
    sums = {step.dtype for step in plan.nest.group.steps if step.fn == "column_sum"}
    if sums - {dtypes.float32}:  # their table would not fit in shared memory
        return None
    if not (is_dense and plan.allows_lanes(LANES) and is_faster(call, plan)):
        return None
    is_column_major = b.strides[1] != 1
    left, right = _tensor_map(a, False), _tensor_map(b, is_column_major)
    if not (left and right):
        return None
    variant, numbers = plan.in_vectors(LANES, SLOTS).variant()
    variant = variant._replace(staged=len(attrs.parts))
    function = compiled(_source(attrs, variant, attrs.gemm.b != is_column_major), "gemm_nest")
    blocks = 2 * min(_pairs(call), sm_count() // 2)
    sizes = plan.rows, plan.width, a.shape[1], BAND if b.nbytes > MAX_CACHED else 1
    lock = threading.Lock()  # over the tensor maps

    def launch(*words: int) -> None:
        problem: list[Argument] = [words[2] if biases else 0, *sizes]
        operands = *[0] * variant.staged, *words[attrs.gemm_inputs :]
        arguments: list[Argument] = [*operands, *plan.grid(1), *numbers]
        parameters = left.address, right.address, problem, arguments
        function.allow_shared(SHARED_BYTES)
        step = launch_step(function, blocks, ALL_THREADS, SHARED_BYTES, *parameters)
        issue(left.pointing_to(words[0]), right.pointing_to(words[1]), step, lock=lock)

    return Kernel("GEMM with a loop nest", launch)
