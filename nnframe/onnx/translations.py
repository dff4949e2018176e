"""Translates nnframe's ops to ONNX nodes. An op without a translation is decomposed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call
from nnframe.onnx.ir import Value, cast, iota, node, numbers, parts, refused, reshape, source
from nnframe.ops.nn.pool import Axis

GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # ONNX's gates, by their places among ours
TRANSLATIONS: dict[str, Callable[..., Value | Sequence[Value] | None]] = {
    "cat": lambda call, *xs: node(
        "Concat", *(cast(x, call.outputs[0].dtype) for x in xs), axis=call.attrs
    ),
    "cumsum": lambda call, x: node("CumSum", x, 1, reverse=int(call.attrs)),
    "gather": lambda call, x, index: node("GatherElements", x, index, axis=1),
    "gelu": lambda call, x: node("Gelu", x, approximate=call.attrs[0]),
    "iota": lambda call: iota(call.attrs[0]),
    "take": lambda call, x, index: node("Gather", x, index, axis=call.attrs[0]),
    "transfer": lambda call, x: x,
}


def _translates(function: Callable[..., Any]) -> Callable[..., Any]:
    TRANSLATIONS[function.__name__.removeprefix("_")] = function
    return function


def _sliced(call: Call, x: Value) -> Value:
    for axis, (cut, size) in reversed(list(enumerate(zip(call.attrs, call.inputs[0].shape)))):
        if isinstance(cut, int):
            x = node("Gather", x, cut, axis=axis)
        elif cut != range(size):
            x = node("Slice", x, [cut.start], [cut.stop], [axis], [cut.step])
    return x


def viewed(call: Call, x: Value) -> Value:
    shape = call.outputs[0].shape
    match call.op.name:
        case "reshape":
            return reshape(x, shape)
        case "permute":
            return node("Transpose", x, perm=call.attrs)
        case "expand":
            return node("Expand", x, shape)
        case "slice":
            return _sliced(call, x)
    assert call.op.offset  # any other view reads the places that it would in a row-major tensor
    dense = call.inputs[0].new(call.inputs[0].shape)
    places = numbers(call.op.offset(call.attrs, dense))
    for size, stride in zip(shape, call.op.shapes(call.attrs, dense).strides):
        places = node("Add", node("Unsqueeze", places, [-1]), node("Mul", iota(size), stride))
    return node("Gather", reshape(x, [-1]), places)


@_translates
def _scatter(call: Call, target: Value, index: Value, values: Value) -> Value:
    reduction = call.attrs.reduce.name.lower().replace("assign", "none")
    return node("ScatterElements", target, index, values, axis=1, reduction=reduction)


@_translates
def _reduce(call: Call, x: Value) -> Value:
    kind, dims, keepdim, dtype = call.attrs
    if kind.startswith("arg"):
        op, x = f"Arg{kind[3:].capitalize()}", cast(x, x.dtype.compute)
        return node(op, x, dtype=dtype, axis=dims[0], keepdims=int(keepdim))
    op, x = f"Reduce{kind.capitalize()}", cast(x, dtype.compute)
    return cast(node(op, x, dims, keepdims=int(keepdim)) if dims else x, dtype)


@_translates
def _squares(call: Call, x: Value) -> Value:
    """Sum the squares in the input's dtype, as many runtimes have no float64."""
    dims, keepdim, divisor, root = call.attrs
    total = node("ReduceSumSquare", x, dims or None, keepdims=int(keepdim))
    total = total if divisor == 1 else node("Div", total, numbers(divisor, x.dtype))
    return node("Sqrt", total) if root else total


TRANSLATIONS["root_of_squares"] = _squares


@_translates
def _argsort(call: Call, rows: Value) -> Value:
    ranked = node("TopK", rows, call.inputs[0].shape[1:], largest=int(call.attrs))
    return parts(ranked, rows.dtype, dtypes.int64)[1]


@_translates
def _matmul(call: Call, a: Value, b: Value, *bias: Value) -> Value:
    flips = call.attrs[:2]
    if call.inputs[0].ndim == 2:
        return node("Gemm", a, b, *bias, transA=int(flips[0]), transB=int(flips[1]))
    a, b = (node("Transpose", x, perm=(0, 2, 1)) if flip else x for x, flip in zip((a, b), flips))
    return node("Add", node("MatMul", a, b), *bias) if bias else node("MatMul", a, b)


@_translates
def _normalize(call: Call, x: Value, *vectors: Value) -> Value | None:
    if any(vector.dtype is not x.dtype for vector in vectors):
        return None
    mean, variance, weight, bias = (reshape(v, call.inputs[0].shape[1:2]) for v in vectors)
    return node("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(call.attrs[0]))


@_translates
def _softmax(call: Call, x: Value) -> Value | None:
    op = "LogSoftmax" if call.attrs.log else "Softmax"
    return node(op, x, axis=call.attrs.dim) if call.inputs[0].ndim else None


@_translates
def _layer_norm(call: Call, x: Value, *affine: Value) -> Value | None:
    dims, eps, centers = call.attrs
    if not (centers and affine):
        return None
    return node("LayerNormalization", x, *affine, axis=-dims, epsilon=float(eps))


def _sliding(conv: Any, weight: Any) -> dict[str, Any]:
    spacing = {"strides": conv.stride, "dilations": conv.dilation, "pads": conv.padding * 2}
    return spacing | {"kernel_shape": weight.shape[2:], "group": conv.groups}


@_translates
def _conv(call: Call, *operands: Value) -> Value:
    return node("Conv", *operands, **_sliding(call.attrs, call.inputs[1]))


@_translates
def _conv_input_grad(call: Call, x: Value, w: Value) -> Value:
    (conv, shape), (small, weight) = call.attrs, call.inputs
    axes = zip(shape[2:], small.shape[2:], weight.shape[2:], *conv[:3])
    spare = [n + 2 * p - (m - 1) * s - d * (k - 1) - 1 for n, m, k, s, p, d in axes]
    return node("ConvTranspose", x, w, output_padding=spare, **_sliding(conv, weight))


def _overhang(axis: Axis) -> int:
    """Return how far the last window reaches past the input."""
    return axis.span(axis.out - 1)[-1] + 1 - axis.size


def _pooling(window: Sequence[Axis]) -> dict[str, Any] | None:
    """Return a pooling's attributes, or None if its windows are adaptive and differ in size."""
    if any(not axis.kernel and axis.size % axis.out for axis in window):
        return None
    return {
        "kernel_shape": [axis.kernel or axis.size // axis.out for axis in window],
        "strides": [axis.stride if axis.kernel else axis.size // axis.out for axis in window],
        "pads": [axis.padding for axis in window] * 2,
    }


def _is_global(window: Sequence[Axis]) -> bool:
    return all(axis.out == 1 and not axis.kernel for axis in window)


@_translates
def _max_pool(call: Call, x: Value) -> list[Value]:
    window, indices = call.attrs, refused("the indices of a max pool", dtypes.int32)
    if _is_global(window):
        return [node("GlobalMaxPool", x), indices]
    if not (attrs := _pooling(window)):
        return [refused("an adaptive max pool with windows of several sizes", x.dtype), indices]
    attrs["ceil_mode"] = int(any(_overhang(axis) > axis.padding for axis in window))
    return [node("MaxPool", x, dilations=[axis.dilation for axis in window], **attrs), indices]


@_translates
def _sum_pool(call: Call, x: Value) -> Value:
    window, factor = call.attrs
    if _is_global(window):
        y, factor = node("GlobalAveragePool", x), factor * math.prod(a.size for a in window)
    elif attrs := _pooling(window):
        attrs["pads"][2:] = [max(axis.padding, _overhang(axis)) for axis in window]
        y = node("AveragePool", x, count_include_pad=1, **attrs)
        factor *= math.prod(attrs["kernel_shape"])
    else:
        rows, columns = (
            np.array([np.isin(range(axis.size), axis.span(i)) for i in range(axis.out)])
            for axis in window
        )
        y = node("MatMul", node("MatMul", numbers(rows, x.dtype), x), numbers(columns.T, x.dtype))
    return y if math.isclose(factor, 1) else node("Mul", y, numbers(factor, x.dtype))


@_translates
def _recur(call: Call, *operands: Value) -> list[Value] | None:
    """Translate a recurrence, with the input's Gemm before it, which ONNX's operators include."""
    how, cell = call.attrs, call.attrs.cell
    projected, w_hh, states, b_hh, lengths = how.grouped(operands)
    if (product := source(projected)).op != "Gemm":
        return None
    x: Any
    x, w_ih, b_ih = product.inputs
    hidden, gates = call.inputs[1].shape[1], GATES.get(cell.name, (0,))
    order = np.arange(cell.gates * hidden).reshape(-1, hidden)[gates,].reshape(1, -1)
    w, r, *biases = (node("Gather", each, order) for each in (w_ih, w_hh, b_ih, *b_hh))
    bias = node("Concat", *biases, axis=1) if b_hh else node("Pad", *biases, [0, 0, 0, order.size])
    op, _, activation = cell.name.partition("_")
    attrs: dict[str, Any] = {
        "hidden_size": hidden,
        "direction": "reverse" if how.reverse else "forward",
    }
    attrs |= {"linear_before_reset": 1} if cell.apart else {}
    attrs |= {"activations": [activation.capitalize()]} if activation else {}
    x = reshape(x, (*call.inputs[0].shape[:2], x.shape[1]))
    counts = cast(lengths[0], dtypes.int32) if lengths else None
    whole = node(op, x, w, r, bias, counts, *states, **attrs)
    y, *lasts = parts(whole, *[x.dtype] * (1 + cell.states))
    if lengths:  # ONNX leaves open what state a row without steps ends in
        empty = node("Equal", node("Unsqueeze", lengths[0], [1]), 0, dtype=dtypes.bool_)
        lasts = [node("Where", empty, *pair, dtype=x.dtype) for pair in zip(states, lasts)]
    return [node("Squeeze", y, [1]), *lasts]
