"""Training-mode batch norm, group norm and their gradients; see channel_norm.cuh."""

from __future__ import annotations

from nnframe.backends.cuda.ops import epilogue
from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    instance,
    with_optional_words,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import (
    ceil_div,
    channel_lanes,
    next_power_of_two,
    workspace_offsets,
)
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, channels_last
from nnframe.ops.compiler_ops import GATED_NORM_GRAD, RECTIFIED_NORM_GRAD, Epilogue
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD
from nnframe.ops.nn.group_norm import GROUP_NORM, GROUP_NORM_GRAD, GroupNormOptions

IN_FLIGHT = 4  # as in channel_norm.cuh
L2_BYTES = 1 << 23  # bytes of an operand that is likely to be in the L2 cache
CACHE_LINE = 128  # bytes
MAX_PARTS = 64  # more of a large operand's sums are added up by a launch in between
MIN_ROWS = 8  # of an image; fewer would leave its blocks nearly idle


class _Grid:
    """The tiling of (images, rows, channels) that both launches of a pass use."""

    def __init__(self, source: str, x: Spec, images: int = 1) -> None:
        channels, lanes, large = x.shape[1], channel_lanes(x), x.nbytes > L2_BYTES
        rows, packs = x.numel // channels // images, channels // lanes
        widest = (
            max(CACHE_LINE // x.dtype.itemsize, 32) if large else 16
        )  # lines count only in DRAM
        columns = min(next_power_of_two(packs), widest // lanes)
        tiles = images * ceil_div(packs, columns)
        # Each block of the second launch reads every split's sums, so there must not be too many.
        most = min(sm_count(), ceil_div(4 * sm_count(), tiles))
        if large:  # two blocks fit on a multiprocessor, and each takes a while to begin and end
            most = max(2 * sm_count() // tiles, 1)
        self.splits = min(ceil_div(rows, IN_FLIGHT * THREADS // columns), most)
        self.parts = 1 if large and self.splits > MAX_PARTS else self.splits
        self.source, self.kinds, self.rows, self.channels = source, (x.dtype, lanes), rows, channels
        self.tiling = images, rows, packs, columns, self.splits, self.parts
        self.blocks, self.workspace = tiles * self.splits, images * self.splits * channels * 2 * 8

    def bind(self, kernel: str, words: int, *constants: float) -> Launch:
        function = instance(self.source, kernel, *self.kinds)
        return bind(function, self.blocks, words, *self.tiling, *constants)


def _adding_up(grid: _Grid) -> Launch:
    if grid.parts == grid.splits:
        return lambda sums: None
    function, columns = instance(grid.source, "add_splits"), 4
    tiling = 1, 1, grid.channels, columns, 1, grid.splits
    return bind(function, ceil_div(grid.channels, columns), 1, *tiling)


@epilogue.register(BATCH_NORM, channels_last)
def _batch_norm(call: Call, fused: Epilogue) -> Kernel | None:
    if fused.gate:
        return None
    grid = _Grid("batch_norm.cu", call.inputs[0])
    moments, add_up = grid.bind("moments", 2), _adding_up(grid)
    normalize = grid.bind("normalize", 8, 1 / grid.rows, float(call.attrs), fused.relu)

    def launch(x: int, weight: int, bias: int, addend: int, gate: int, *rest: int) -> None:
        moments(x, rest[-1])
        add_up(rest[-1])
        normalize(x, weight, bias, addend, *rest)

    return epilogue.kernel("batch_norm", call, fused, launch, grid.workspace)


def _second_pass(call: Call, grid: _Grid) -> Launch:
    """Return a launch on (g, x, weight, mean, variance, bias, dx, dweight, dbias, sums)."""
    function = instance(grid.source, "gradient", *grid.kinds, call.op is RECTIFIED_NORM_GRAD)
    gradient = bind(function, grid.blocks, 10, *grid.tiling, 1 / grid.rows, float(call.attrs))
    add_up = _adding_up(grid)

    def launch(*words: int) -> None:
        add_up(words[-1])
        gradient(*words)

    return launch


@KERNELS.register(BATCH_NORM_GRAD, channels_last)
def _batch_norm_grad(call: Call) -> Kernel:
    grid = _Grid("batch_norm.cu", call.inputs[1])
    partial_sums, finish = grid.bind("gradient_sums", 4, 1), _second_pass(call, grid)

    def launch(g: int, x: int, weight: int, mean: int, variance: int, *rest: int) -> None:
        partial_sums(g, x, mean, rest[-1])
        finish(g, x, weight, mean, variance, 0, *rest)

    return Kernel(call.op.name, launch, grid.workspace)


@KERNELS.register(RECTIFIED_NORM_GRAD)
def _rectified_norm_grad(call: Call) -> Kernel:
    grid = _Grid("batch_norm.cu", call.inputs[1])
    partial_sums, finish = (
        grid.bind("relu_grad_sums", 7, float(call.attrs)),
        _second_pass(call, grid),
    )

    def launch(*words: int) -> None:
        partial_sums(*words[:6], words[-1])
        finish(*words)

    return Kernel(call.op.name, launch, grid.workspace)


@KERNELS.register(GATED_NORM_GRAD)
def _gated_norm_grad(call: Call) -> Kernel:
    grid = _Grid("batch_norm.cu", call.inputs[1])
    partial_sums, finish = grid.bind("gated_sums", 7), _second_pass(call, grid)

    def launch(*words: int) -> None:
        g, x, weight, mean, variance, gate, addend, *results, gated, sums = words
        partial_sums(g, x, mean, gate, addend, gated, sums)
        finish(gated, x, weight, mean, variance, 0, *results, sums)

    present = (*[True] * 6, len(call.inputs) > 6, *[True] * 5)
    return Kernel(call.op.name, with_optional_words(present, launch), grid.workspace)


class _GroupGrid(_Grid):
    def __init__(self, x: Spec, how: GroupNormOptions) -> None:
        super().__init__("group_norm.cu", x, x.shape[0])
        self.group, self.groups = self.channels // how.number, x.shape[0] * how.number
        self.fields = self.channels, self.group, 1 / (self.rows * self.group), float(how.eps)

    def by_warps(self, kernel: str, warps: int, words: int) -> Launch:
        function = instance(self.source, kernel, self.kinds[0])
        return bind(function, ceil_div(32 * warps, THREADS), words, *self.tiling, *self.fields)


@KERNELS.register(GROUP_NORM, channels_last)
def _group_norm(call: Call) -> Kernel | None:
    grid = _GroupGrid(call.inputs[0], call.attrs)
    if grid.rows < MIN_ROWS:
        return None
    moments, join = grid.bind("moments", 2), grid.by_warps("group_moments", grid.groups, 4)
    normalize = grid.bind("normalize", 6, *grid.fields)

    def launch(*words: int) -> None:
        x, *_, means, variances, sums = words
        moments(x, sums)
        join(x, sums, means, variances)
        normalize(*words[:-1])

    return Kernel("group_norm", launch, grid.workspace)


@KERNELS.register(GROUP_NORM_GRAD, channels_last)
def _group_norm_grad(call: Call) -> Kernel:
    grid = _GroupGrid(call.inputs[1], call.attrs)
    partial_sums = grid.bind("gradient_sums", 4, grid.group)
    join = grid.by_warps("group_sums", max(grid.groups, grid.channels), 6)
    gradient = grid.bind("gradient", 7, *grid.fields)
    _, mean_grads, end = workspace_offsets(grid.workspace, 2 * call.inputs[3].nbytes)

    def launch(*words: int) -> None:
        g, x, weight, means, variances, dx, dweight, dbias, sums = words
        partial_sums(g, x, means, sums)
        join(weight, variances, sums, dweight, dbias, sums + mean_grads)
        gradient(g, x, weight, means, variances, dx, sums + mean_grads)

    return Kernel("group_norm_grad", launch, end)
