"""Softmax and layer norm, in float32 or float64. Each op has the kernel of its name."""

from __future__ import annotations

import math

from nnframe.backends.cuda.runtime.device import processors
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    ceil_div,
    filled,
    instance,
    lay_out,
    team_for,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core.backend import Call, Kernel
from nnframe.core.spec import Spec, row_major, same_strides
from nnframe.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_GRAD
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES

LONG_ROW = 1 << 16  # elements
COLUMNS, LEAST_ROWS = 32, 64  # of a block of `column_sums`


def _few_and_long(x: Spec, width: int) -> bool:
    """Such rows are better left to the reductions, which split them over blocks."""
    return width > LONG_ROW and x.numel // width < processors()


def _by_rows(call: Call, width: int, words: int, *constants: float) -> Launch:
    y = call.outputs[0]
    rows, lanes = y.numel // width, 1 if width % 4 or not all(x.aligned for x in call.inputs) else 4
    team = team_for(rows, width)
    function = instance("row_norm.cu", call.op.name, y.dtype, lanes)
    return bind(
        function, ceil_div(rows * team, THREADS), words, rows, width // lanes, team, *constants
    )


@KERNELS.register(SOFTMAX_VALUES)
@KERNELS.register(SOFTMAX_GRAD)
def _softmax(call: Call) -> Kernel | None:
    """Only along the axis that is innermost in memory, for operands that lie as the result does."""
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
    return Kernel("layer_norm", filled(present, _standardizing(call, width, 4)))


@KERNELS.register(LAYER_NORM_GRAD, row_major)
def _layer_norm_grad(call: Call) -> Kernel:
    x, width = call.inputs[1], call.outputs[1].numel
    rows, tiles = x.numel // width, ceil_div(width, COLUMNS)
    of_input = _standardizing(call, width, 5)
    splits = min(ceil_div(rows, LEAST_ROWS), ceil_div(8 * processors(), tiles))
    function = instance("row_norm.cu", "column_sums", x.dtype)
    begin = bind(function, tiles * splits, 5, rows, width, splits)
    finish = bind(function, tiles, 5, splits, width, 1)
    _, weights, biases, end = lay_out(
        *(x.dtype.itemsize * n for n in (2 * rows, *[splits * width] * 2))
    )

    def launch(g: int, x: int, weight: int, dx: int, dweight: int, dbias: int, lines: int) -> None:
        of_input(g, x, weight, dx, lines)
        if weight and splits == 1:
            begin(g, x, lines, dweight, dbias)
        elif weight:
            begin(g, x, lines, lines + weights, lines + biases)
            finish(lines + biases, lines + weights, 0, dweight, dbias)

    present = (True, True, len(call.inputs) > 2, *[True] * 4)
    return Kernel("layer_norm_grad", filled(present, launch), end)
