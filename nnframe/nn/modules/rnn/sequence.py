"""Runs the stacked layers of an `RNNBase` over a padded batch of sequences."""

from __future__ import annotations

from typing import Any

from nnframe.core import settings
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.modes import thread
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.functional.dropout import dropout
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.rnn.operands import (
    Architecture,
    States,
    architecture_of,
    as_state,
    checked_states,
    checked_weights,
    under_autocast,
    zero_states,
)
from nnframe.nn.utils.rnn import checked_lengths
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.nn.recurrence import Pass
from nnframe.ops.nn.rnn import run_direction, run_layer
from nnframe.ops.nn.rnn_cells import CELLS
from nnframe.ops.shape.join import cat

PIECE = 1 << 22  # elements of gates that are held at a time where no sequence is kept


def run(
    rnn: Module, input: Tensor, batch_first: bool, hx: Any, lengths: Any, sequences: bool
) -> tuple[Tensor, Any]:
    """Return the outputs, or without `sequences` only the last, and the last state."""
    is_stepwise = lengths is not None or rnn.proj_size  # PyTorch lowers any other LSTM as a whole
    input, hx = under_autocast(input, hx, rnn.mode == "GRU" or (rnn.mode == "LSTM" and is_stepwise))
    x, form = _time_major(rnn, input, batch_first), architecture_of(rnn)
    batched = input.ndim == 3
    ragged = [] if lengths is None else [checked_lengths(type(rnn).__name__, lengths, x)]
    if ragged and thread.grad:  # NaN in the padding would reach the weights' gradients
        x = where(iota(len(x), x.device)[:, None, None] < ragged[0][:, None], x, 0)
    firsts = _first_states(rnn, form, x, hx, batched)
    layers = _whole if sequences or thread.grad else _in_pieces
    y, lasts = layers(rnn, x, checked_weights(rnn, form, x), firsts, ragged)
    if not sequences:
        y = cat(lasts[-1][0].unbind(), 1)
        y = where(ragged[0][:, None] == 0, 0, y) if ragged else y
    states = [cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*lasts)]
    if not batched:
        y, states = y.squeeze(-2), [state.squeeze(1) for state in states]
    elif batch_first and sequences:
        y = y.transpose(0, 1)
    return y, as_state(states)


def _time_major(rnn: Module, input: Tensor, batch_first: bool) -> Tensor:
    name, axes = type(rnn).__name__, "batch, steps" if batch_first else "steps, batch"
    if not isinstance(input, Tensor):
        raise not_a_tensor(name, input)
    if input.ndim not in (2, 3) or input.shape[-1] != rnn.input_size:
        raise ShapeError(
            f"{name}: expected an input of shape ({axes}, {rnn.input_size}), or the same "
            f"without a batch, but got {tuple(input.shape)}. Its last dim must be input_size."
        )
    batch = input.transpose(0, 1) if batch_first and input.ndim == 3 else input
    x = batch if input.ndim == 3 else input.unsqueeze(1)
    if not len(x):
        raise ShapeError(f"{name}: the input {tuple(input.shape)} has no steps.")
    return x


def _first_states(
    rnn: Module, form: Architecture, x: Tensor, hx: Any, batched: bool
) -> list[States]:
    """Return each layer's states, each of shape (directions, N, H)."""
    directions, batch = len(form.shapes) // rnn.num_layers, x.shape[1]
    if hx is None:
        return [zero_states(form, x, directions, batch)] * rnn.num_layers
    leading: Ints = (len(form.shapes), *[batch] * batched)
    states = checked_states(
        rnn, form, x, hx, leading, " The layers come first, also with batch_first."
    )
    states = states if batched else [state.unsqueeze(1) for state in states]
    if rnn.num_layers == 1:
        return [states]
    return [list(layer) for layer in zip(*(state.split(directions) for state in states))]


def _between(rnn: Module, layer: int, x: Tensor) -> Tensor:
    return dropout(x, rnn.dropout, rnn.training) if layer else x


def _whole(
    rnn: Module, x: Tensor, weights: list[list[Tensor]], firsts: list[States], lengths: list[Tensor]
) -> tuple[Tensor, list[States]]:
    """Return the outputs of as many layers as have first states, and their last states."""
    lasts = []
    for i, states in enumerate(firsts):
        own = weights[2 * i] + weights[2 * i + 1] if rnn.bidirectional else weights[i]
        x, *last = run_layer(CELLS[rnn.mode], _between(rnn, i, x), *states, *own, lengths=lengths)
        lasts.append(last)
    return x, lasts


def _in_pieces(
    rnn: Module, x: Tensor, weights: list[list[Tensor]], firsts: list[States], lengths: list[Tensor]
) -> tuple[Tensor, list[States]]:
    """Return the same last states, from a few steps at a time to save memory.

    Only a layer below a bidirectional one keeps its outputs.
    """
    size = max(1, PIECE // max(1, x.shape[1] * CELLS[rnn.mode].gates * rnn.hidden_size))

    def pieces(x: Tensor, reverse: bool) -> Any:
        for t in range(0, len(x), size)[:: -1 if reverse else 1]:
            yield x[t : t + size], [length - t for length in lengths]

    if not rnn.bidirectional:
        for piece, left in pieces(x, False):
            _, firsts = _whole(rnn, piece, weights, firsts, left)
        return x, firsts
    x, lasts = _whole(rnn, x, weights, firsts[:-1], lengths)
    x, ends = _between(rnn, len(lasts), x), []
    for way, own in enumerate(weights[-2:]):
        how = Pass(CELLS[rnn.mode], settings.current.tf32_layers, reverse=bool(way))
        states = [state[way : way + 1] for state in firsts[-1]]
        for piece, left in pieces(x, how.reverse):
            _, *states = run_direction(how, piece, states, own, left)
        ends.append(states)
    return x, [*lasts, [cat(pair) for pair in zip(*ends)]]
