"""RNN, GRU and LSTM. They run on nnframe's kernels, except where those have other equations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core import settings
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.utils.rnn import checked_lengths
from nnframe.onnx.operators.registry import OPERATORS, choice
from nnframe.onnx.translations import GATES
from nnframe.ops.checks import same_dtype
from nnframe.ops.nn import rnn_cells as cells
from nnframe.ops.nn.recurrence import Pass, unrolled
from nnframe.ops.nn.rnn import run_direction

_CELLS = {  # by their activations; the first is the default
    "GRU": {"sigmoid tanh": cells.GRU},
    "LSTM": {"sigmoid tanh tanh": cells.LSTM},
    "RNN": {"tanh": cells.RNN_TANH, "relu": cells.RNN_RELU},
}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _peeking_lstm(w: Tensor, b: Tensor, peepholes: Tensor, x: Tensor, h: Tensor, c: Tensor) -> Any:
    i, f, g, o = (x + F.linear(h, w, b)).chunk(4, -1)
    peek_i, peek_o, peek_f = peepholes.chunk(3)
    c = (f + peek_f * c).sigmoid() * c + (i + peek_i * c).sigmoid() * g.tanh()
    return [(o + peek_o * c).sigmoid() * c.tanh(), c]


def _gru_that_resets_first(w: Tensor, b: Tensor, x: Tensor, h: Tensor) -> Any:
    gates = 2 * h.shape[-1]
    reset, keep = (x[..., :gates] + F.linear(h, w[:gates], b[:gates])).sigmoid().chunk(2, -1)
    new = (x[..., gates:] + F.linear(reset * h, w[gates:], b[gates:])).tanh()
    return [new + keep * (h - new)]


def _in_our_order(op: str, x: Tensor) -> Tensor:
    order = GATES.get(op, (0,))
    pieces = x.chunk(len(order))
    return nf.cat([pieces[order.index(gate)] for gate in range(len(order))])


def _recurrent(
    op: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    choice("input_forget", input_forget, {0: None})
    ways, usual = choice("direction", direction, _REVERSED), next(iter(_CELLS[op]))
    named = " ".join((activations or [])[: len(usual.split())]).lower() or usual
    cell = choice("activations", named, _CELLS[op])
    choice("activations", " ".join(activations or []).lower().replace(named, "").strip(), {"": 0})

    x, hidden = x.transpose(0, 1) if layout else x, r.size(-1)
    rows, state = cell.gates * hidden, (len(ways), x.size(1), hidden)
    b = x.new_zeros(len(ways), 2 * rows) if b is None else b
    firsts = [
        x.new_zeros(state) if given is None else given.transpose(0, 1) if layout else given
        for given in (initial_h, initial_c)[: cell.states]
    ]
    found = [tuple(each.shape) for each in (w, r, b, *firsts)]
    wanted = [(len(ways), rows, *x.shape[2:]), (len(ways), rows, hidden), (len(ways), 2 * rows)]
    if x.ndim != 3 or not len(x) or found != (wanted := wanted + [state] * cell.states):
        raise ShapeError(
            f"{op}: expected an input (steps, batch, size) with some steps, and weights, biases "
            f"and states of the shapes {wanted}, but got {tuple(x.shape)} and {found}."
        )
    for each in (w, r, b, *firsts):
        same_dtype(op, input=x._spec, weight=each._spec)
    lengths = [] if sequence_lens is None else [checked_lengths(op, sequence_lens, x)]

    results = []
    for way, reverse in enumerate(ways):
        weights = [_in_our_order(op, each) for each in (w[way], r[way], *b[way].chunk(2))]
        states = [first[way : way + 1] for first in firsts]
        step: Callable[..., Any] | None = None
        if peepholes is not None:
            step = partial(_peeking_lstm, weights[1], weights[3], peepholes[way])
        elif op == "GRU" and not linear_before_reset:
            step = partial(_gru_that_resets_first, weights[1], weights[3])
        if step:
            results.append(unrolled(step, reverse, F.linear(x, *weights[::2]), states, lengths))
        else:
            how = Pass(cell, settings.current.tf32_layers, reverse)
            results.append(run_direction(how, x, states, weights, lengths))
    outputs, *ends = zip(*results)
    y, lasts = nf.stack(outputs, 1), [nf.cat(pair) for pair in ends]
    if lengths:  # as in ONNX Runtime
        lasts = [nf.where(lengths[0][:, None] == 0, 0, last) for last in lasts]
    return [y.movedim(2, 0), *(last.transpose(0, 1) for last in lasts)] if layout else [y, *lasts]


OPERATORS |= {op: partial(_recurrent, op) for op in _CELLS}
