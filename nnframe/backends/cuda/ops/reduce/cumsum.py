"""Launches of `cumsum`."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import (
    blocks_for,
    ceil_div,
    next_power_of_two,
    threads_per_row,
)
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import row_major
from nnframe.ops.reduce.cumulative import CUMSUM

ITEMS = 8  # as in cumsum.cu
TILE = ITEMS * THREADS
SHORT_ROW = 64  # which would leave most of a warp's tile empty
LONG_ROW = 4 * TILE  # from which a second launch costs less than one block's walk


def _scan_rows(rows: int, length: int, *kinds: object) -> Kernel:
    if length <= 32 * ITEMS or (length <= LONG_ROW and rows >= 16 * sm_count()):
        group, chunk_length = 32, length
    elif length <= LONG_ROW or rows >= 2 * sm_count():
        group, chunk_length = THREADS, length
    else:
        group, chunk_length = THREADS, TILE * ceil_div(length, TILE * (8 * sm_count() // rows))
    chunks = ceil_div(length, chunk_length)
    blocks, fields = ceil_div(rows * chunks * group, THREADS), (rows, length, chunks, chunk_length)
    scan = bind(instance("cumsum.cu", "scan_rows", *kinds, group), blocks, 3, *fields)
    if chunks == 1:
        return Kernel("cumsum", lambda x, y: scan(x, y, 0))
    add_up = bind(instance("cumsum.cu", "sum_chunks", *kinds), blocks, 2, *fields)

    def launch(x: int, y: int, totals: int) -> None:
        add_up(x, totals)
        scan(x, y, totals)

    return Kernel("cumsum", launch, 8 * rows * chunks)


@KERNELS.register(CUMSUM, row_major)
def _cumsum(call: Call) -> Kernel:
    (x,), (outer, length, inner) = call.inputs, call.inputs[0].shape
    lines, wide = outer * inner, "float64" if x.dtype.is_floating_point else "int64"
    if inner == 1 and length > SHORT_ROW:
        return _scan_rows(outer, length, x.dtype, wide, -1 if call.attrs else 1)
    group_size = threads_per_row(lines, length)
    if inner > 1:
        group_size = min(group_size, THREADS // min(next_power_of_two(lines), 32))
    fields = (lines, length, inner, call.attrs, group_size)
    function = instance("cumsum.cu", "scan_lines", x.dtype, wide)
    return Kernel("cumsum", bind(function, blocks_for(lines * group_size), 2, *fields))
