"""The C++ norms, softmax, attention and recurrences, against their definitions in float64."""

import math

import numpy as np
import pytest

import nnframe as nf
from nnframe.core.spec import channels_last
from nnframe.ops.nn import rnn_cells as cells
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD, Attention
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD
from nnframe.ops.nn.cross_entropy import CROSS_ENTROPY, CROSS_ENTROPY_GRAD, CrossEntropyOptions
from nnframe.ops.nn.group_norm import GROUP_NORM, GROUP_NORM_GRAD, GroupNormOptions
from nnframe.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_GRAD, LayerNormOptions
from nnframe.ops.nn.recurrence import RECUR, RECUR_GRAD, Pass
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES, Softmax
from tests.backends.cpu.kernels import (
    FLOATS,
    assert_close,
)


def by_definition(op, attrs, inputs, grads):
    """The outputs, and the gradient of each floating input."""
    tensors = [
        nf.tensor(x.astype(np.float64), requires_grad=True) if x.dtype in FLOATS else nf.tensor(x)
        for x in inputs
    ]
    outputs = op.definition(attrs, *tensors)
    outputs = [outputs] if isinstance(outputs, nf.Tensor) else outputs
    sum((y * nf.tensor(g)).sum() for y, g in zip(outputs, grads)).backward()
    return [y.detach().numpy() for y in outputs], [
        x.grad.numpy() for x in tensors if x.grad is not None
    ]


def test_batch_norm(run, draw):
    for shape in (9, 1), (300, 7), (5, 16, 33), (7, 50, 9, 11), (3, 260, 2, 3, 2):
        dtype = draw.pick(np.float32, *FLOATS)
        x, g = (draw.array(shape, dtype, channels_last) for _ in range(2))
        weight, bias = (draw.array(shape[1:2], dtype) for _ in range(2))
        outputs, gradients = by_definition(BATCH_NORM, 1e-5, [x, weight, bias], [g])
        y, *statistics = run(BATCH_NORM, 1e-5, [x, weight, bias])
        assert_close([y, *statistics], outputs)
        assert_close(run(BATCH_NORM_GRAD, 1e-5, [g, x, weight, *statistics]), gradients)


def test_batch_norm_survives_a_large_mean(run, draw):
    x, ones = draw.array((20_000, 3), np.float32) + 1e4, np.ones(3, np.float32)
    _, _, variance = run(BATCH_NORM, 1e-5, [x, ones, ones])
    np.testing.assert_allclose(variance, x.var(0, np.float64), rtol=1e-5)


def test_group_norm(run, draw):
    for shape, groups in (
        ((1, 6, 5), 1),
        ((5, 20, 9, 33), 4),
        ((1, 70, 900), 70),
        ((40, 9, 2, 3), 3),
    ):
        dtype, how = draw.pick(np.float32, *FLOATS), GroupNormOptions(groups, 1e-5)
        x, g = (draw.array(shape, dtype, channels_last) for _ in range(2))
        weight, bias = (draw.array(shape[1:2], dtype) for _ in range(2))
        outputs, gradients = by_definition(GROUP_NORM, how, [x, weight, bias], [g])
        y, *statistics = run(GROUP_NORM, how, [x, weight, bias])
        assert_close([y, *statistics], outputs)
        assert_close(run(GROUP_NORM_GRAD, how, [g, x, weight, *statistics]), gradients)


def test_attention(run, draw):
    for _ in range(12):
        batch, dtype = draw.pick((), (3,), (2, 2)), draw.pick(np.float32, *FLOATS)
        queries, keys = draw.pick(4, 17, 64, 150), draw.pick(1, 17, 64, 300)
        depth, width = (draw.pick(1, 24, 70) for _ in range(2))
        sizes = (queries, depth), (keys, depth), (keys, width), (queries, width)
        *inputs, g = (draw.any_layout((*batch, *size), dtype) for size in sizes)
        if draw.pick(True, False):
            bias = draw.any_layout([draw.pick(n, n, 1) for n in (*batch, queries, keys)], dtype)
            bias[bias < -0.5] = -np.inf
            inputs.append(bias)
        how = Attention(depth**-0.5, draw.pick(True, False), draw.pick(0, 0.3))
        if how.dropout:
            inputs.append(abs(draw.any_layout((*batch, 1, queries + keys), np.float32)) % 1)
        outputs, gradients = by_definition(ATTENTION, how, inputs, [g])
        assert_close(run(ATTENTION, how, inputs), outputs)
        assert_close(run(ATTENTION_GRAD, how, [*inputs, g]), gradients[:3])


def test_layer_norm(run, draw):
    for shape in (1, 9), (301, 7), (5, 16, 33), (37, 96), (3, 2500):
        dtype, how = (
            draw.pick(np.float32, *FLOATS),
            LayerNormOptions(1, 1e-5, draw.pick(True, False)),
        )
        x, g = (draw.array(shape, dtype) for _ in range(2))
        inputs = [x, *(draw.array(shape[-1:], dtype) for _ in range(draw.pick(0, 1, 2)))]
        outputs, gradients = by_definition(LAYER_NORM, how, inputs, [g])
        assert_close(run(LAYER_NORM, how, inputs), outputs)
        assert_close(run(LAYER_NORM_GRAD, how, [g, *inputs[:2]])[: len(inputs)], gradients)


@pytest.mark.parametrize("log", [False, True])
def test_softmax(run, draw, log):
    for shape in (1, 2), (301, 7), (5, 16, 33), (3, 2500):
        x, g = (draw.array(shape, dtype) for dtype in [draw.pick(*FLOATS)] * 2)
        x[..., 0], g[..., 0], how = -np.inf, 0, Softmax(len(shape) - 1, log)
        outputs, gradients = by_definition(SOFTMAX_VALUES, how, [x], [g])
        (y,) = run(SOFTMAX_VALUES, how, [x])
        assert_close([y, *run(SOFTMAX_GRAD, how, [g, y])], outputs + gradients)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy(run, draw, reduction):
    criterion = CrossEntropyOptions(1, reduction)
    for rows, classes in (1, 2), (37, 10), (70, 3), (40, 64), (300, 65), (5, 2500):
        logits = 5 * draw.array((rows, classes), draw.pick(*FLOATS))
        logits[:, 1] = -np.inf
        labels = draw.rng.integers(classes, size=rows)
        g = draw.array([rows] * (reduction == "none"), logits.dtype)
        outputs, gradients = by_definition(CROSS_ENTROPY, criterion, [logits, labels], [g])
        loss, stats = run(CROSS_ENTROPY, criterion, [logits, labels])
        assert_close([loss], outputs)
        assert_close(run(CROSS_ENTROPY_GRAD, criterion, [g, logits, labels, stats]), gradients)


@pytest.mark.parametrize("cell", [cells.LSTM, cells.GRU, cells.RNN_TANH, cells.RNN_RELU], ids=str)
def test_recurrence(run, draw, cell):
    for steps, batch, hidden in (
        (1, 1, 1),
        (1, 21, 70),
        (4, 1, 37),
        (3, 4, 70),
        (3, 7, 16),
        (3, 17, 150),
        (5, 37, 150),
        (2, 9, 270),
    ):
        dtype, rows = draw.pick(np.float32, *FLOATS), cell.gates * hidden
        how = Pass(cell, False, reverse=draw.pick(True, False), ragged=draw.pick(True, False))
        states = [(1, batch, hidden)] * cell.states
        shapes = [(steps, batch, rows), (rows, hidden), *states, *[(rows,)] * cell.apart]
        lengths = [draw.rng.integers(0, steps + 1, batch)] * how.ragged
        inputs = [*(draw.array(shape, dtype) for shape in shapes), *lengths]
        inputs[1] /= math.sqrt(hidden)
        grads = [draw.array(shape, dtype) for shape in ((steps, batch, hidden), *states)]
        outputs, (dx, dw, *rest) = by_definition(RECUR, how, inputs, grads)
        assert_close(run(RECUR, how, inputs), outputs)
        *results, previous, slopes = run(RECUR, how._replace(training=True), inputs)
        assert_close(results, outputs)
        got = run(RECUR_GRAD, how, [slopes, inputs[1], *grads, *lengths])
        dr = got[-cell.apart].reshape(-1, rows)
        assert_close(
            [*got[: 1 + cell.states], dr.T @ previous.reshape(-1, hidden)],
            [dx, *rest[: cell.states], dw],
        )
