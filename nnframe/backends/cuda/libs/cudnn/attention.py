"""Half-precision attention, as the two graphs that cuDNN matches to its flash attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn import engines
from nnframe.backends.cuda.libs.cudnn.enums import Pointwise, Reduction
from nnframe.backends.cuda.libs.cudnn.graph import GraphTensor, OperationGraph, flipped
from nnframe.backends.cuda.runtime.sizes import has_aligned_rows, workspace_offsets
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, dense_strides
from nnframe.ops.nn.attention import Attention


def takes_part_of_a_tile(how: Attention, queries: int, keys: int) -> bool:
    """Tell whether cuDNN's gradient is right for keys that are no multiple of 128.

    It weights the unused half of a last tile, which gives NaN if all real scores are very negative
    (pytorch#196678). Before 9.16 it is wrong for any such number of keys.
    """
    return cudnn.VERSION >= 91600 and (keys % 128 != 64 or (how.causal and queries <= keys))


def _four_axes(spec: Spec) -> tuple[Ints, Ints]:
    """Return the shape and strides as (batch, heads, rows, columns)."""
    shape = (1, 1, 1, *spec.shape)[-4:]
    steps = zip(shape, broadcast_strides(spec, shape), dense_strides(shape))
    return shape, tuple(own if n > 1 else usual for n, own, usual in steps)


def _operand(graph: OperationGraph, spec: Spec, transposed: bool = False) -> GraphTensor:
    shape, strides = (flipped(own) if transposed else own for own in _four_axes(spec))
    return graph.operand(shape, spec.dtype, strides)


def _mask(graph: OperationGraph, spec: Spec, queries: int) -> GraphTensor:
    """Add the bias. cuDNN misreads one that the queries share, unless its row stride is 0."""
    (batch, heads, rows, keys), (*outer, down, across) = _four_axes(spec)
    return graph.operand(
        (batch, heads, queries, keys), spec.dtype, (*outer, down * (rows > 1), across)
    )


def _scores(
    graph: OperationGraph,
    call: Call,
    q: GraphTensor,
    keys: GraphTensor,
    bias: Sequence[GraphTensor],
) -> GraphTensor:
    scores = graph.pointwise(Pointwise.MUL, graph.matmul(q, keys), graph.constant(call.attrs.scale))
    return graph.pointwise(Pointwise.ADD, scores, *bias) if bias else scores


def _causal_mask(graph: OperationGraph, call: Call, scores: GraphTensor) -> GraphTensor:
    if not call.attrs.causal:
        return scores
    query, key = (graph.pointwise(Pointwise.GEN_INDEX, scores, axis=axis) for axis in (2, 3))
    seen = graph.pointwise(Pointwise.CMP_GE, query, key)
    return graph.pointwise(Pointwise.BINARY_SELECT, scores, graph.constant(-math.inf), seen)


def forward(call: Call) -> Kernel | None:
    """Plan the forward pass, whose reserve is each query's log-sum-exp."""
    specs, masks = call.inputs[:3], call.inputs[3:]
    dense = all(x.aligned and x.is_dense() and x.shape[-1:] == specs[1].shape[-2:-1] for x in masks)
    if not (dense and all(map(has_aligned_rows, specs))):
        return None
    graph = OperationGraph()
    q, keys, v = (_operand(graph, x, i == 1) for i, x in enumerate(specs))
    bias = [_mask(graph, x, q.shape[2]) for x in masks]
    y, logsumexp = (
        _operand(graph, call.outputs[0]),
        graph.operand((*q.shape[:3], 1), dtypes.float32),
    )

    scores = _causal_mask(graph, call, _scores(graph, call, q, keys, bias))
    largest = graph.reduce(Reduction.MAX, scores)
    powers = graph.pointwise(Pointwise.EXP, graph.pointwise(Pointwise.SUB, scores, largest))
    sums = graph.reduce(Reduction.ADD, powers)
    graph.pointwise(Pointwise.ADD, largest, graph.pointwise(Pointwise.LOG, sums), into=logsumexp)
    weights = graph.pointwise(
        Pointwise.DIV, powers, sums, into=graph.virtual(scores.shape, q.dtype)
    )
    graph.matmul(weights, v, into=y)

    chosen = engines.first(graph, call.settings)
    return chosen and Kernel("cuDNN attention", *chosen, reserve=4 * math.prod(logsumexp.shape))


def _into_group(graph: OperationGraph, a: GraphTensor, b: GraphTensor, into: GraphTensor) -> None:
    """Add a product for each head of the queries, summed over those that share their keys."""
    if a.shape[1] == into.shape[1]:
        graph.matmul(a, b, into)
    else:
        each = graph.virtual((*a.shape[:-1], b.shape[-1]), into.dtype)
        graph.reduce(Reduction.ADD, graph.matmul(a, b, each), into)


def backward(call: Call) -> Kernel | None:
    graph, repeatable = OperationGraph(), call.settings.repeatable
    q, keys, values = (_operand(graph, x, i > 0) for i, x in enumerate(call.inputs[:3]))
    bias = [_mask(graph, x, q.shape[2]) for x in call.inputs[3:-3]]
    g, y = (_operand(graph, x) for x in call.inputs[-3:-1])
    logsumexp = graph.operand((*q.shape[:3], 1), dtypes.float32)
    dq, dk, dv = (_operand(graph, spec) for spec in call.outputs)
    delta = graph.operand(logsumexp.shape, dtypes.float32)

    dots = graph.reduce(Reduction.ADD, graph.pointwise(Pointwise.MUL, g, y))
    graph.pointwise(Pointwise.MUL, dots, graph.constant(1), into=delta)  # no dropout to make up for
    shifted = graph.pointwise(Pointwise.SUB, _scores(graph, call, q, keys, bias), logsumexp)
    weights = graph.pointwise(Pointwise.EXP, _causal_mask(graph, call, shifted))
    _into_group(graph, graph.transpose(weights, q.dtype), g, dv)
    excess = graph.pointwise(Pointwise.SUB, graph.matmul(g, values), delta)
    unscaled = graph.pointwise(Pointwise.MUL, excess, weights)
    dscores = graph.pointwise(Pointwise.MUL, unscaled, graph.constant(call.attrs.scale))
    _into_group(graph, graph.transpose(dscores, q.dtype), q, dk)
    k = graph.transpose(keys, dtypes.float32)
    if repeatable:
        graph.matmul(dscores, k, into=dq)
    else:  # a float32 sum in memory asks for the faster kernel, which adds atomically
        wide = graph.matmul(dscores, k, into=graph.operand(dq.shape, dtypes.float32))
        graph.pointwise(Pointwise.IDENTITY, wide, into=dq)

    if not (chosen := engines.first(graph, call.settings)):
        return None
    own = [delta] if repeatable else [delta, dq]
    *starts, end = workspace_offsets(*(4 * math.prod(value.shape) for value in own), chosen[1])

    def launch(*words: int) -> None:
        chosen[0](*words[:-1], *[words[-1] + start for start in starts])

    return Kernel("cuDNN attention_grad", launch, end)
