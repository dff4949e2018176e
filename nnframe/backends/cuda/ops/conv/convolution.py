"""The three passes of a convolution: by our tiles if small, else by cuDNN, else by definition."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from nnframe.backends.cuda.libs.cudnn import engines, graph
from nnframe.backends.cuda.ops import epilogue
from nnframe.backends.cuda.ops.elementwise.map import copies, group_launch
from nnframe.backends.cuda.ops.matmul import implicit_gemm
from nnframe.backends.cuda.ops.upcast import Planned, in_float32
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    blocks_for,
    instance,
    lay_out,
)
from nnframe.core.backend import Call, Kernel
from nnframe.core.fusion_group import FusionGroup, Member, ScalarOp
from nnframe.core.spec import Ints, Spec, channels_last
from nnframe.ops.compiler_ops import Epilogue
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv


def _geometry(conv: Conv, x: Spec, w: Spec, y: Spec) -> Ints:
    """A `Convolution` of naive_conv.cu."""
    height, width = zip(
        x.shape[2:], y.shape[2:], w.shape[2:], conv.stride, conv.padding, conv.dilation
    )
    return (x.shape[0], conv.groups, w.shape[1], w.shape[0] // conv.groups, *height, *width)


class _Pass(NamedTuple):
    """One of the three, as each of the ways to run it knows it."""

    operands: Callable[
        [Conv, Spec, Spec, Spec], tuple[implicit_gemm.Operand, implicit_gemm.Operand] | None
    ]
    tiled_work: int  # multiplications; cuDNN is faster past it
    narrow: int  # channels; with so few its tiles are half empty, and the limit four times higher
    engine: graph.Operation
    plain: str


_FORWARD = _Pass(implicit_gemm.forward, 1 << 28, 16, graph.FORWARD, "convolve")
_INPUT_GRADIENT = _Pass(
    implicit_gemm.input_gradient, 1 << 28, 32, graph.INPUT_GRADIENT, "input_gradient"
)
_WEIGHT_GRADIENT = _Pass(
    implicit_gemm.weight_gradient, 1 << 30, 16, graph.WEIGHT_GRADIENT, "weight_gradient"
)


def _tiled(call: Call, conv: Conv, which: _Pass, then: Epilogue) -> Kernel | None:
    specs = (*call.inputs[:2], call.outputs[0])
    suits = call.settings.tf32_layers and conv.groups == 1 and implicit_gemm.suits(*specs)
    operands = which.operands(conv, *specs) if suits else None
    narrow = min(spec.shape[1] for spec in specs) <= which.narrow
    planned = operands and implicit_gemm.plan(
        *operands, then.relu, which.tiled_work * (4 if narrow else 1)
    )
    return epilogue.kernel(f"tiled {call.op}", call, then, *planned) if planned else None


def _bare(call: Call, conv: Conv, which: _Pass, geometry: Ints) -> Kernel:
    """A kernel on the first two inputs and the output, all channels-last."""
    operands = *call.inputs[:2], (result := call.outputs[0])

    def choose(specs: Sequence[Spec]) -> Planned | None:
        return engines.choose(which.engine, conv, tuple(specs), call.settings)

    if call.settings.cudnn:
        if chosen := choose(operands):
            return Kernel(f"cuDNN {call.op}", *chosen)
        if chosen := in_float32(operands, choose):
            return Kernel(f"cuDNN {call.op} in float32", *chosen)
        warnings.warn(
            f"cuDNN has no engine for {call.op} on {operands[0]} and {operands[1]}, so a plain "
            "kernel runs it, which is many times slower.",
            RuntimeWarning,
            stacklevel=2,
        )
    function = instance("naive_conv.cu", which.plain, result.dtype)
    return Kernel(f"plain {call.op}", bind(function, blocks_for(result.numel), 3, *geometry))


def _bias_pass(y: Spec, then: Epilogue) -> Launch:
    """A launch on (y, bias, addend, gate, y) that adds the bias and goes on with the epilogue."""
    wide, inputs, words = y.dtype.compute, [y], [0]
    steps = [ScalarOp("load", wide, (0,))]

    def combine(fn: str, spec: Spec, word: int) -> None:
        steps.append(ScalarOp("load", wide, (len(inputs),)))
        steps.append(ScalarOp(fn, wide, (len(steps) - 2, len(steps) - 1)))
        inputs.append(spec)
        words.append(word)

    combine("add", y.new((y.shape[1], 1, 1)), 1)
    if then.add:
        steps.append(ScalarOp("cast", y.dtype, (len(steps) - 1,)))
        combine("add", y, 2)
    if then.relu:
        steps.append(ScalarOp("relu", wide, (len(steps) - 1,)))
    if then.gate:
        combine("gate", y, 3)
    group = FusionGroup(len(inputs), tuple(steps), (len(steps) - 1,))
    launch = group_launch(group, [Member(tuple(inputs), (y,), tuple(range(len(inputs) + 1)))])
    pick = itemgetter(*words, 4)
    return lambda *words: launch(*pick(words))


@epilogue.register(CONV, channels_last)
def _conv(call: Call, then: Epilogue) -> Kernel | None:
    (x, w, *bias), (y,), conv = call.inputs, call.outputs, call.attrs
    if tiled := _tiled(call, conv, _FORWARD, then):
        return tiled
    if not bias and not epilogue.is_empty(then):
        return None
    kernel = _bare(call, conv, _FORWARD, _geometry(conv, x, w, y))
    if not bias:
        return kernel
    finish = _bias_pass(y, then)

    def launch(x: int, w: int, bias: int, addend: int, gate: int, y: int, workspace: int) -> None:
        kernel.launch(x, w, y, *([workspace] if kernel.workspace else []))
        finish(y, bias, addend, gate, y)

    return epilogue.kernel(kernel.name, call, then, launch, kernel.workspace)


@epilogue.register(CONV_INPUT_GRAD, channels_last)
def _input_gradient(call: Call, then: Epilogue) -> Kernel | None:
    (g, w), (dx,), conv = call.inputs, call.outputs, call.attrs[0]
    tiled = _tiled(call, conv, _INPUT_GRADIENT, then)
    if tiled or not epilogue.is_empty(then):
        return tiled
    return _bare(call, conv, _INPUT_GRADIENT, _geometry(conv, dx, w, g))


@KERNELS.register(CONV_WEIGHT_GRAD, channels_last, channels_last, None)
def _weight_gradient(call: Call) -> Kernel:
    (g, x, _), (dw,), conv = call.inputs, call.outputs, call.attrs
    call = replace(call, inputs=(g, x))
    kernel = _tiled(call, conv, _WEIGHT_GRADIENT, Epilogue(call.op, conv))
    kernel = kernel or _bare(call, conv, _WEIGHT_GRADIENT, _geometry(conv, x, dw, g))
    if dw.is_dense(channels_last):
        return replace(kernel, launch=lambda g, x, _, *rest: kernel.launch(g, x, *rest))

    reorder = copies([(dw.new(dw.shape, order=channels_last), dw)])
    _, rest, end = lay_out(dw.nbytes, kernel.workspace)

    def launch(g: int, x: int, _: int, dw: int, workspace: int) -> None:
        kernel.launch(g, x, workspace, *([workspace + rest] if kernel.workspace else []))
        reorder(workspace, dw)

    return Kernel(kernel.name, launch, end)
