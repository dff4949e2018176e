"""Convolution and its gradients: by our kernels if small or depthwise, else by cuDNN or naively."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from nnframe.backends.cuda.libs.cudnn import engines, graph
from nnframe.backends.cuda.ops import epilogue
from nnframe.backends.cuda.ops.conv import depthwise
from nnframe.backends.cuda.ops.elementwise.map import copies, group_launch
from nnframe.backends.cuda.ops.matmul import implicit_gemm
from nnframe.backends.cuda.ops.upcast import in_float32
from nnframe.backends.cuda.runtime.launch import KERNELS, Launch, Planned, bind, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for, workspace_offsets
from nnframe.core.fusion_group import FusionGroup, Member, ScalarOp
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, channels_last
from nnframe.ops.compiler_ops import Epilogue
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv


def _geometry(conv: Conv, x: Spec, w: Spec, y: Spec) -> Ints:
    """Return the fields of naive_conv.cu's `Convolution`."""
    height, width = zip(
        x.shape[2:], y.shape[2:], w.shape[2:], conv.stride, conv.padding, conv.dilation
    )
    return (x.shape[0], conv.groups, w.shape[1], w.shape[0] // conv.groups, *height, *width)


class _Pass(NamedTuple):
    """The forward pass or one of the gradients, as each implementation names it."""

    operands: Callable[
        [Conv, Spec, Spec, Spec], tuple[implicit_gemm.Operand, implicit_gemm.Operand] | None
    ]
    max_work: int  # multiplications; cuDNN is faster than the implicit GEMM past it
    few_channels: int  # up to which cuDNN's tiles are half empty, and `max_work` is quadrupled
    depthwise: Callable[[Conv, Spec, Spec, Spec], Kernel]
    engine: graph.Operation
    naive: str


_FORWARD = _Pass(implicit_gemm.forward, 1 << 28, 16, depthwise.forward, graph.FORWARD, "conv_fprop")
_INPUT_GRADIENT = _Pass(
    implicit_gemm.input_gradient,
    1 << 28,
    32,
    depthwise.input_gradient,
    graph.INPUT_GRADIENT,
    "conv_dgrad",
)
_WEIGHT_GRADIENT = _Pass(
    implicit_gemm.weight_gradient,
    1 << 30,
    16,
    depthwise.weight_gradient,
    graph.WEIGHT_GRADIENT,
    "conv_wgrad",
)


def _by_implicit_gemm(call: Call, conv: Conv, which: _Pass, fused: Epilogue) -> Kernel | None:
    specs = (*call.inputs[:2], call.outputs[0])
    suits = call.settings.tf32_layers and conv.groups == 1 and implicit_gemm.suits(*specs)
    operands = which.operands(conv, *specs) if suits else None
    is_narrow = min(spec.shape[1] for spec in specs) <= which.few_channels
    planned = operands and implicit_gemm.plan(
        *operands, fused.relu, which.max_work * (4 if is_narrow else 1)
    )
    return epilogue.kernel(f"implicit GEMM {call.op}", call, fused, *planned) if planned else None


def _plain(call: Call, conv: Conv, which: _Pass, x: Spec, w: Spec, y: Spec) -> Kernel:
    """Return a kernel without bias or epilogue, on channels-last operands."""
    if depthwise.suits(conv, x, w, y):
        return which.depthwise(conv, x, w, y)
    operands = *call.inputs[:2], (result := call.outputs[0])

    def choose(specs: Sequence[Spec]) -> Planned | None:
        return engines.choose(which.engine, conv, tuple(specs), call.settings)

    if call.settings.cudnn:
        if chosen := choose(operands):
            return Kernel(f"cuDNN {call.op}", *chosen)
        if chosen := in_float32(operands, choose):
            return Kernel(f"cuDNN {call.op} in float32", *chosen)
        warnings.warn(
            f"cuDNN has no engine for {call.op} on {operands[0]} and {operands[1]}, so a naive "
            "kernel runs it, which is many times slower.",
            RuntimeWarning,
            stacklevel=2,
        )
    function = instance("naive_conv.cu", which.naive, result.dtype)
    launch = bind(function, blocks_for(result.numel), 3, *_geometry(conv, x, w, y))
    return Kernel(f"naive {call.op}", launch)


def _epilogue_pass(y: Spec, fused: Epilogue) -> Launch:
    """Return a launch on (y, bias, addend, gate, y) that applies the bias and the epilogue."""
    wide, inputs, words = y.dtype.compute, [y], [0]
    steps = [ScalarOp("load", wide, (0,))]

    def combine(fn: str, spec: Spec, word: int) -> None:
        steps.append(ScalarOp("load", wide, (len(inputs),)))
        steps.append(ScalarOp(fn, wide, (len(steps) - 2, len(steps) - 1)))
        inputs.append(spec)
        words.append(word)

    combine("add", y.new((y.shape[1], 1, 1)), 1)
    if fused.add:
        steps.append(ScalarOp("cast", y.dtype, (len(steps) - 1,)))
        combine("add", y, 2)
    if fused.relu:
        steps.append(ScalarOp("relu", wide, (len(steps) - 1,)))
    if fused.gate:
        combine("gate", y, 3)
    group = FusionGroup(len(inputs), tuple(steps), (len(steps) - 1,))
    launch = group_launch(group, [Member(tuple(inputs), (y,), tuple(range(len(inputs) + 1)))])
    pick = itemgetter(*words, 4)
    return lambda *words: launch(*pick(words))


@epilogue.register(CONV, channels_last)
def _conv(call: Call, fused: Epilogue) -> Kernel | None:
    (x, w, *bias), (y,), conv = call.inputs, call.outputs, call.attrs
    if own := _by_implicit_gemm(call, conv, _FORWARD, fused):
        return own
    if not bias and not epilogue.is_empty(fused):
        return None
    kernel = _plain(call, conv, _FORWARD, x, w, y)
    if not bias:
        return kernel
    finish = _epilogue_pass(y, fused)

    def launch(x: int, w: int, bias: int, addend: int, gate: int, y: int, workspace: int) -> None:
        kernel.launch(x, w, y, *([workspace] if kernel.workspace else []))
        finish(y, bias, addend, gate, y)

    return epilogue.kernel(kernel.name, call, fused, launch, kernel.workspace)


@epilogue.register(CONV_INPUT_GRAD, channels_last)
def _input_gradient(call: Call, fused: Epilogue) -> Kernel | None:
    (g, w), (dx,), conv = call.inputs, call.outputs, call.attrs[0]
    own = _by_implicit_gemm(call, conv, _INPUT_GRADIENT, fused)
    if own or not epilogue.is_empty(fused):
        return own
    return _plain(call, conv, _INPUT_GRADIENT, dx, w, g)


@KERNELS.register(CONV_WEIGHT_GRAD, channels_last, channels_last, None)
def _weight_gradient(call: Call) -> Kernel:
    (g, x, _), (dw,), conv = call.inputs, call.outputs, call.attrs
    call = replace(call, inputs=(g, x))
    kernel = _by_implicit_gemm(call, conv, _WEIGHT_GRADIENT, Epilogue(call.op, conv))
    kernel = kernel or _plain(call, conv, _WEIGHT_GRADIENT, x, dw, g)
    if dw.is_dense(channels_last):
        return replace(kernel, launch=lambda g, x, _, *rest: kernel.launch(g, x, *rest))

    reorder = copies([(dw.new(dw.shape, order=channels_last), dw)])
    _, rest, end = workspace_offsets(dw.nbytes, kernel.workspace)

    def launch(g: int, x: int, _: int, dw: int, workspace: int) -> None:
        kernel.launch(g, x, workspace, *([workspace + rest] if kernel.workspace else []))
        reorder(workspace, dw)

    return Kernel(kernel.name, launch, end)
