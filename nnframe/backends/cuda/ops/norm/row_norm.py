"""Launches of row_norm.cu: softmax and layer norm. An op's kernel has the op's name."""

from __future__ import annotations

import math

from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    instance,
    with_optional_words,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, threads_per_row, workspace_offsets
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, row_major, same_strides
from nnframe.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_GRAD
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES

LONG_ROW = 1 << 16  # elements
COLUMNS, MIN_ROWS = 32, 64  # of a block of `column_sums`


def _few_and_long(x: Spec, width: int) -> bool:
    """Return whether the rows are better left to the reductions, which split them over blocks."""
    return width > LONG_ROW and x.numel // width < sm_count()


def _by_rows(call: Call, width: int, words: int, *constants: float) -> Launch:
    y = call.outputs[0]
    rows, lanes = y.numel // width, 1 if width % 4 or not all(x.aligned for x in call.inputs) else 4
    group_size = threads_per_row(rows, width)
    function = instance("row_norm.cu", call.op.name, y.dtype, lanes)
    return bind(
        function,
        ceil_div(rows * group_size, THREADS),
        words,
        rows,
        width // lanes,
        group_size,
        *constants,
    )


@KERNELS.register(SOFTMAX_VALUES)
@KERNELS.register(SOFTMAX_GRAD)
def _softmax(call: Call) -> Kernel | None:
    """Take only the axis that is innermost in memory, of operands laid out like the result."""
    (y,), (dim, log) = call.outputs, call.attrs
    alike = all(same_strides(y.shape, x.strides, y.strides) for x in call.inputs)
    if not (alike and y.ndim and y.strides[dim] == 1) or _few_and_long(y, y.shape[dim]):
        return None
    return Kernel(call.op.name, _by_rows(call, y.shape[dim], len(call.inputs) + 1, log))


def _standardizing(call: Call, width: int, words: int) -> Launch:
    return _by_rows(call, width, words, 1 / width, float(call.attrs.eps), call.attrs.centers)


@KERNELS.register(LAYER_NORM, row_major)
def _layer_norm(call: Call) -> Kernel | None:
    x, present = call.inputs[0], (True, len(call.inputs) > 1, len(call.inputs) > 2, True)
    if _few_and_long(x, width := math.prod(x.shape[-call.attrs.dims :])):
        return None
    return Kernel("layer_norm", with_optional_words(present, _standardizing(call, width, 4)))


@KERNELS.register(LAYER_NORM_GRAD, row_major)
def _layer_norm_grad(call: Call) -> Kernel:
    x, width = call.inputs[1], call.outputs[1].numel
    rows, tiles = x.numel // width, ceil_div(width, COLUMNS)
    of_input = _standardizing(call, width, 5)
    splits = min(ceil_div(rows, MIN_ROWS), ceil_div(8 * sm_count(), tiles))
    function = instance("row_norm.cu", "column_sums", x.dtype)
    begin = bind(function, tiles * splits, 5, rows, width, splits)
    finish = bind(function, tiles, 5, splits, width, 1)
    _, weights, biases, end = workspace_offsets(
        *(x.dtype.itemsize * n for n in (2 * rows, *[splits * width] * 2))
    )

    def launch(
        g: int, x: int, weight: int, dx: int, dweight: int, dbias: int, row_stats: int
    ) -> None:
        of_input(g, x, weight, dx, row_stats)
        if weight and splits == 1:
            begin(g, x, row_stats, dweight, dbias)
        elif weight:
            begin(g, x, row_stats, row_stats + weights, row_stats + biases)
            finish(row_stats + biases, row_stats + weights, 0, dweight, dbias)

    present = (True, True, len(call.inputs) > 2, *[True] * 4)
    return Kernel("layer_norm_grad", with_optional_words(present, launch), end)
