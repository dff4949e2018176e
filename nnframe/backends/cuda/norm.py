"""Batch norm in training, and its gradient: each takes sums, and then applies them."""

from __future__ import annotations

from nnframe.backends.cuda import epilogue
from nnframe.backends.cuda.launch import (
    KERNELS,
    Launch,
    bind,
    ceil_div,
    channel_lanes,
    instance,
    power_of_two,
)
from nnframe.backends.cuda.nvrtc import THREADS
from nnframe.backends.cuda.runtime import processors
from nnframe.core.kernel import Call, Kernel
from nnframe.core.spec import Spec, channels_last
from nnframe.ops.fused import Epilogue
from nnframe.ops.norm import BATCH_NORM, BATCH_NORM_GRAD

BATCH = 4  # as in batch_norm.cu
CACHED = 1 << 23  # bytes of an operand that is likely to be in the L2 cache
LINE = 128  # bytes
MOST_PARTS = 64  # more of a large operand's sums are added up by a launch in between


class _Grid:
    """The blocks that both launches of a pass share out a (rows, channels) matrix to."""

    def __init__(self, x: Spec) -> None:
        channels, large = x.shape[1], x.nbytes > CACHED
        lanes = channel_lanes(x)
        rows, packs = x.numel // channels, channels // lanes
        widest = max(LINE // x.dtype.itemsize, 32) if large else 16  # lines count only in DRAM
        columns = min(power_of_two(packs), widest // lanes)
        tiles = ceil_div(packs, columns)
        # Each block of the second launch reads every split's sums, so there must not be too many.
        most = min(processors(), ceil_div(4 * processors(), tiles))
        if large:  # two blocks fit on a multiprocessor, and each takes a while to begin and end
            most = max(2 * processors() // tiles, 1)
        splits = min(ceil_div(rows, BATCH * THREADS // columns), most)
        parts = 1 if large and splits > MOST_PARTS else splits
        self.kinds, self.tiling = (x.dtype, lanes), (rows, packs, columns, splits, parts)
        self.per_row = 1 / rows
        self.blocks, self.workspace = tiles * splits, splits * channels * 2 * 8
        self.add_splits: Launch = lambda sums: None
        if parts < splits:
            function, tiling = instance("batch_norm.cu", "add_splits"), (1, channels, 4, 1, splits)
            self.add_splits = bind(function, ceil_div(channels, 4), 1, *tiling)

    def bind(self, kernel: str, words: int, *constants: float) -> Launch:
        function = instance("batch_norm.cu", kernel, *self.kinds)
        return bind(function, self.blocks, words, *self.tiling, *constants)


@epilogue.register(BATCH_NORM, channels_last)
def _batch_norm(call: Call, then: Epilogue) -> Kernel | None:
    if then.gate:
        return None
    grid = _Grid(call.inputs[0])
    moments = grid.bind("moments", 2)
    normalize = grid.bind("normalize", 8, grid.per_row, float(call.attrs), then.relu)

    def launch(x: int, weight: int, bias: int, addend: int, gate: int, *rest: int) -> None:
        moments(x, rest[-1])
        grid.add_splits(rest[-1])
        normalize(x, weight, bias, addend, *rest)

    return epilogue.kernel("batch_norm", call, then, launch, grid.workspace)


@KERNELS.register(BATCH_NORM_GRAD, channels_last)
def _batch_norm_grad(call: Call) -> Kernel:
    grid = _Grid(call.inputs[1])
    add_up = grid.bind("gradient_sums", 4)
    gradient = grid.bind("gradient", 9, grid.per_row, float(call.attrs))

    def launch(*words: int) -> None:
        g, x, _, mean, *_, sums = words
        add_up(g, x, mean, sums)
        grid.add_splits(sums)
        gradient(*words)

    return Kernel("batch_norm_grad", launch, grid.workspace)
