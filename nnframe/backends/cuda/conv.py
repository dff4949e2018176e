"""The three passes of a convolution: by cuDNN, or by our plain kernels where it has no engine."""

from __future__ import annotations

from dataclasses import replace

from nnframe.backends.cuda import engines
from nnframe.backends.cuda.elementwise import copies, group_launch
from nnframe.backends.cuda.launch import KERNELS, bind, blocks_for, instance, lay_out
from nnframe.core.group import Group, Member, Step
from nnframe.core.kernel import Call, Kernel
from nnframe.core.spec import Ints, Spec, channels_last
from nnframe.ops.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv


def _geometry(conv: Conv, x: Spec, w: Spec, y: Spec) -> Ints:
    """A `Convolution` of plain.cu."""
    height, width = zip(
        x.shape[2:], y.shape[2:], w.shape[2:], conv.stride, conv.padding, conv.dilation
    )
    return (x.shape[0], conv.groups, w.shape[1], w.shape[0] // conv.groups, *height, *width)


def _pass(call: Call, conv: Conv, which: engines.Pass, plain: str, geometry: Ints) -> Kernel:
    """A kernel on the first two inputs and the output, all channels-last."""
    result = call.outputs[0]
    if chosen := engines.choose(which, conv, (*call.inputs[:2], result), call.settings):
        return Kernel(f"cuDNN {call.op}", *chosen)
    function = instance("plain.cu", plain, result.dtype)
    return Kernel(f"plain {call.op}", bind(function, blocks_for(result.numel), 3, *geometry))


@KERNELS.register(CONV, channels_last)
def _conv(call: Call) -> Kernel:
    (x, w, *bias), (y,), conv = call.inputs, call.outputs, call.attrs
    kernel = _pass(call, conv, engines.FORWARD, "convolve", _geometry(conv, x, w, y))
    if not bias:
        return kernel
    wide, channels = y.dtype.compute, bias[0].new((y.shape[1], 1, 1))
    steps = (Step("load", wide, (0,)), Step("load", wide, (1,)), Step("add", wide, (0, 1)))
    add = group_launch(Group(2, steps, (2,)), [Member((y, channels), (y,), (0, 1, 2))])

    def launch(x: int, w: int, bias: int, y: int, *workspace: int) -> None:
        kernel.launch(x, w, y, *workspace)
        add(y, bias, y)

    return replace(kernel, launch=launch)


@KERNELS.register(CONV_INPUT_GRAD, channels_last)
def _input_gradient(call: Call) -> Kernel:
    (g, w), (dx,), conv = call.inputs, call.outputs, call.attrs[0]
    return _pass(call, conv, engines.INPUT_GRADIENT, "input_gradient", _geometry(conv, dx, w, g))


@KERNELS.register(CONV_WEIGHT_GRAD, channels_last, channels_last, None)
def _weight_gradient(call: Call) -> Kernel:
    (g, x, _), (dw,), conv = call.inputs, call.outputs, call.attrs
    kernel = _pass(
        call, conv, engines.WEIGHT_GRADIENT, "weight_gradient", _geometry(conv, x, dw, g)
    )
    if dw.is_dense(channels_last):
        return replace(kernel, launch=lambda g, x, _, *rest: kernel.launch(g, x, *rest))

    reorder = copies([(dw.new(dw.shape, order=channels_last), dw)])
    _, rest, end = lay_out(dw.nbytes, kernel.workspace)

    def launch(g: int, x: int, _: int, dw: int, workspace: int) -> None:
        kernel.launch(g, x, workspace, *([workspace + rest] if kernel.workspace else []))
        reorder(workspace, dw)

    return Kernel(kernel.name, launch, end)
