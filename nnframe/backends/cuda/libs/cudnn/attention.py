"""Attention in half precision. cuDNN knows these two graphs, and has a fused kernel for each."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn import engines
from nnframe.backends.cuda.libs.cudnn.enums import Pointwise, Reduction
from nnframe.backends.cuda.libs.cudnn.graph import Network, Value, flipped
from nnframe.backends.cuda.runtime.launch import lay_out
from nnframe.core import dtypes
from nnframe.core.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, dense_strides
from nnframe.ops.nn.attention import cudnn_overreads_keys

OLDEST_CUDNN = 91600  # before it, the gradient is wrong unless the keys come in multiples of 128


def _four_axes(spec: Spec) -> tuple[Ints, Ints]:
    """As (batch, heads, rows, columns)."""
    shape = (1, 1, 1, *spec.shape)[-4:]
    steps = zip(shape, broadcast_strides(spec, shape), dense_strides(shape))
    return shape, tuple(own if n > 1 else usual for n, own, usual in steps)


def _suits(spec: Spec) -> bool:
    """Each row must be dense, and start on a multiple of 16 bytes."""
    shape, (*outer, inner) = _four_axes(spec)
    whole = all(n and n % 8 == 0 for n in (shape[-1], *outer))
    return spec.aligned and inner == 1 and whole


def _operand(net: Network, spec: Spec, transposed: bool = False) -> Value:
    shape, strides = (flipped(own) if transposed else own for own in _four_axes(spec))
    return net.operand(shape, spec.dtype, strides)


def _mask(net: Network, spec: Spec, queries: int) -> Value:
    """cuDNN misreads one that is shared by the queries, unless its stride says so."""
    (batch, heads, rows, keys), (*outer, down, across) = _four_axes(spec)
    return net.operand(
        (batch, heads, queries, keys), spec.dtype, (*outer, down * (rows > 1), across)
    )


def _scores(net: Network, call: Call, q: Value, keys: Value, bias: Sequence[Value]) -> Value:
    scores = net.map(Pointwise.MUL, net.multiply(q, keys), net.constant(call.attrs.scale))
    return net.map(Pointwise.ADD, scores, *bias) if bias else scores


def _without_the_future(net: Network, call: Call, scores: Value) -> Value:
    if not call.attrs.causal:
        return scores
    query, key = (net.map(Pointwise.GEN_INDEX, scores, axis=axis) for axis in (2, 3))
    seen = net.map(Pointwise.CMP_GE, query, key)
    return net.map(Pointwise.BINARY_SELECT, scores, net.constant(-math.inf), seen)


def forward(call: Call) -> Kernel | None:
    """The reserve is the logarithm of each query's sum of exponentials."""
    specs, masks = call.inputs[:3], call.inputs[3:]
    plain = all(x.aligned and x.is_dense() and x.shape[-1:] == specs[1].shape[-2:-1] for x in masks)
    if not (cudnn.VERSION >= OLDEST_CUDNN and plain and all(map(_suits, specs))):
        return None
    net = Network()
    q, keys, v = (_operand(net, x, i == 1) for i, x in enumerate(specs))
    bias = [_mask(net, x, q.shape[2]) for x in masks]
    y, log_sums = _operand(net, call.outputs[0]), net.operand((*q.shape[:3], 1), dtypes.float32)

    scores = _without_the_future(net, call, _scores(net, call, q, keys, bias))
    largest = net.reduce(Reduction.MAX, scores)
    powers = net.map(Pointwise.EXP, net.map(Pointwise.SUB, scores, largest))
    sums = net.reduce(Reduction.ADD, powers)
    net.map(Pointwise.ADD, largest, net.map(Pointwise.LOG, sums), into=log_sums)
    weights = net.map(Pointwise.DIV, powers, sums, into=net.virtual(scores.shape, q.dtype))
    net.multiply(weights, v, into=y)

    chosen = engines.first(net, call.settings)
    return chosen and Kernel("cuDNN attention", *chosen, reserve=4 * math.prod(log_sums.shape))


def backward(call: Call) -> Kernel | None:
    lengths = (spec.shape[-2] for spec in call.inputs[:2])
    if not _suits(call.inputs[-3]) or cudnn_overreads_keys(call.attrs, *lengths):
        return None
    net, repeatable = Network(), call.settings.repeatable
    q, keys, values = (_operand(net, x, i > 0) for i, x in enumerate(call.inputs[:3]))
    bias = [_mask(net, x, q.shape[2]) for x in call.inputs[3:-3]]
    g, y = (_operand(net, x) for x in call.inputs[-3:-1])
    log_sums = net.operand((*q.shape[:3], 1), dtypes.float32)
    dq, dk, dv = (_operand(net, spec) for spec in call.outputs)
    levels = net.operand(log_sums.shape, dtypes.float32)

    dots = net.reduce(Reduction.ADD, net.map(Pointwise.MUL, g, y))
    net.map(Pointwise.MUL, dots, net.constant(1), into=levels)  # no dropout to make up for
    shifted = net.map(Pointwise.SUB, _scores(net, call, q, keys, bias), log_sums)
    weights = net.map(Pointwise.EXP, _without_the_future(net, call, shifted))
    net.multiply(net.transpose(weights, q.dtype), g, into=dv)
    excess = net.map(Pointwise.SUB, net.multiply(g, values), levels)
    unscaled = net.map(Pointwise.MUL, excess, weights)
    dscores = net.map(Pointwise.MUL, unscaled, net.constant(call.attrs.scale))
    net.multiply(net.transpose(dscores, q.dtype), q, into=dk)
    k = net.transpose(keys, dtypes.float32)
    if repeatable:
        net.multiply(dscores, k, into=dq)
    else:  # a float32 sum in memory asks for the faster kernel, which adds atomically
        wide = net.multiply(dscores, k, into=net.operand(dq.shape, dtypes.float32))
        net.map(Pointwise.IDENTITY, wide, into=dq)

    if not (chosen := engines.first(net, call.settings)):
        return None
    own = [levels] if repeatable else [levels, dq]
    *starts, end = lay_out(*(4 * math.prod(value.shape) for value in own), chosen[1])

    def launch(*words: int) -> None:
        chosen[0](*words[:-1], *[words[-1] + start for start in starts])

    return Kernel("cuDNN attention_grad", launch, end)
