"""One recurrent layer over a whole sequence, in one or both directions.

It is an op so that a library can take all of it. Elsewhere it is products around a recurrence.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from nnframe.core import settings
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota, zeros_like
from nnframe.ops.elementwise.binary import where
from nnframe.ops.linalg.matmul import Gemm, flat_gemm, gemm
from nnframe.ops.nn.recurrence import Pass, is_training, recur, unrolled
from nnframe.ops.nn.rnn_cells import Cell
from nnframe.ops.shape.join import cat

T = TypeVar("T")

WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")  # of a direction
FOLDED_STEPS = 8  # from here on, multiplying the projection into the weights pays


def run_direction(
    how: Pass,
    x: Tensor,
    states: list[Tensor],
    weights: Sequence[Tensor],
    lengths: Sequence[Tensor] = (),
) -> list[Tensor]:
    """Run (T, N, I) to the outputs and last states. `lengths` holds one tensor or none."""
    w_ih, w_hh, b_ih, b_hh, *w_hr = weights
    how, apart = how._replace(ragged=bool(lengths)), how.cell.apart
    projected = flat_gemm(x, w_ih, Gemm(False, True, how.tf32), b_ih if apart else b_ih + b_hh)
    if w_hr:
        return _with_projection(how, projected, w_hh, w_hr[0], states, lengths)
    return recur(how, projected, w_hh, *states, *[b_hh] * apart, *lengths)


def _with_projection(
    how: Pass,
    projected: Tensor,
    w_hh: Tensor,
    w_hr: Tensor,
    states: list[Tensor],
    lengths: Sequence[Tensor],
) -> list[Tensor]:
    """An LSTM whose h is projected is a plain one with the weights `w_hh @ w_hr`."""
    (h0, c0), steps, linear = states, len(projected), Gemm(False, True, how.tf32)

    def step(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        h, c = how.cell.step(x, flat_gemm(h, w_hh, linear), h, c)
        return [flat_gemm(h, w_hr, linear), c]

    if steps < FOLDED_STEPS:
        return unrolled(step, how.reverse, projected, states, lengths)
    # h0 need not be a projection of anything, so it enters with each row's first input.
    first = (lengths[0][:, None] if lengths else steps) - 1 if how.reverse else 0
    is_first = iota(steps, h0.device)[:, None, None] == first
    projected = where(is_first, projected + flat_gemm(h0, w_hh, linear), projected)
    folded = gemm(w_hh, w_hr, Gemm(False, False, how.tf32))
    y, h, c = recur(how, projected, folded, zeros_like(c0), c0, *lengths)
    y, h = flat_gemm(y, w_hr, linear), flat_gemm(h, w_hr, linear)
    return [y, where(lengths[0][:, None] == 0, h0, h) if lengths else h, c]


class Layer(NamedTuple):
    cell: Cell
    training: bool = False

    def grouped(self, operands: Sequence[T]) -> tuple[T, list[T], list[T]]:
        """Split the operands into input, states (directions, N, H) and all directions' weights."""
        x, *rest = operands
        return x, rest[: self.cell.states], rest[self.cell.states :]


def _shapes(layer: Layer, *operands: Spec) -> list[Spec]:
    x, states, _ = layer.grouped(operands)
    directions, _, width = states[0].shape
    return [x.new((*x.shape[:2], directions * width)), *(s.new(s.shape) for s in states)]


def _definition(layer: Layer, *operands: Tensor, lengths: Sequence[Tensor] = ()) -> list[Tensor]:
    x, states, weights = layer.grouped(operands)
    how, half = Pass(layer.cell, settings.current.tf32_layers), len(weights) // 2
    if len(states[0]) == 1:
        return run_direction(how, x, states, weights, lengths)
    ahead = run_direction(how, x, [s[:1] for s in states], weights[:half], lengths)
    how = how._replace(reverse=True)
    back = run_direction(how, x, [s[1:] for s in states], weights[half:], lengths)
    return [cat(pair, 0 if i else 2) for i, pair in enumerate(zip(ahead, back))]


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor | None], *saved: Tensor
) -> list[Tensor]:
    *operands, y, reserve = saved
    likes = (y, *call.attrs.grouped(operands)[1])
    incoming = [zeros_like(like) if g is None else g for g, like in zip(grads, likes)]
    results: list[Tensor] = apply(RNN_GRAD, (y, reserve, *incoming, *operands), call.attrs)
    return results


def _gradient_shapes(layer: Layer, *inputs: Spec) -> list[Spec]:
    return [spec.new(spec.shape) for spec in inputs[3 + layer.cell.states :]]


def _products(layer: Layer, operands: Sequence[Spec]) -> int:
    x, _, weights = layer.grouped(operands)
    return x.shape[0] * x.shape[1] * sum(w.numel for w in weights if w.ndim == 2)


# In training, the kernel's reserve follows the outputs and the last states.
RNN = Op(
    "rnn",
    _shapes,
    definition=_definition,
    backward=_backward,
    keeps=(0, -1),
    products=lambda call: _products(call.attrs, call.inputs),
)
RNN_GRAD = Op(
    "rnn_grad", _gradient_shapes, products=lambda call: 2 * _products(call.attrs, call.outputs)
)


def run_layer(cell: Cell, *operands: Tensor, lengths: Sequence[Tensor] = ()) -> list[Tensor]:
    """Return the outputs (T, N, directions * H) and last states. See `Layer.grouped`."""
    if lengths:  # cuDNN has to know them in advance
        return _definition(Layer(cell), *operands, lengths=lengths)
    results: list[Tensor] = apply(RNN, operands, Layer(cell, is_training(operands)))
    return results[: 1 + cell.states]
