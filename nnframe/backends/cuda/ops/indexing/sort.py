"""Stable sorting."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    bind,
    blocks_for,
    ceil_div,
    instance,
    next_power_of_two,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, row_major
from nnframe.ops.indexing.sort import ARGSORT

TILE = 4 * THREADS  # as in sort.cu


def merge_sort(x: Spec, descending: bool = False) -> Kernel:
    """Return a kernel that writes the indices that sort each dense row."""
    rows, length = x.shape
    tiles = ceil_div(length, TILE)
    span = next_power_of_two(length) if tiles == 1 else tiles * TILE
    function, blocks = instance("sort.cu", "sort_tiles", x.dtype), ceil_div(rows * span, TILE)
    begin = bind(function, blocks, 2, rows, length, span, descending)
    if tiles == 1:
        return Kernel("merge sort", begin)
    function, blocks = instance("sort.cu", "merge_runs", x.dtype), blocks_for(x.numel)
    runs = [TILE << level for level in range((tiles - 1).bit_length())]
    merges = [bind(function, blocks, 3, rows, length, run, descending) for run in runs]

    def launch(x: int, y: int, spare: int) -> None:
        source, target = (spare, y) if len(merges) % 2 else (y, spare)
        begin(x, source)
        for merge in merges:
            merge(x, source, target)
            source, target = target, source

    return Kernel("merge sort", launch, 8 * x.numel)


@KERNELS.register(ARGSORT, row_major)
def _argsort(call: Call) -> Kernel:
    return merge_sort(call.inputs[0], call.attrs)
