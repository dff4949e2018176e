"""The part of a recurrent layer that has to go step by step, in one direction.

Whatever does not depend on the previous step is an ordinary product outside this op. States have
the shape (1, N, H), and may leave out leading 1s. Past its length, a row keeps its states and its
output is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from nnframe.autograd.tangents import active_guard
from nnframe.core.dispatch import apply
from nnframe.core.modes import thread
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import zeros_like
from nnframe.ops.elementwise.binary import where
from nnframe.ops.linalg.matmul import Gemm, flat_gemm, gemm
from nnframe.ops.nn.rnn_cells import Cell
from nnframe.ops.shape.join import cat
from nnframe.ops.shape.views import as_shape

T = TypeVar("T")


class Pass(NamedTuple):
    cell: Cell
    tf32: bool
    reverse: bool = False
    ragged: bool = False
    training: bool = False

    def grouped(self, operands: Sequence[T]) -> tuple[T, T, list[T], list[T], list[T]]:
        """Split the operands into projected input, weight, states, and any bias and lengths.

        Only a cell that keeps its products apart has a bias here. The others' is in the input's.
        """
        projected, weight, *rest = operands
        states, both = self.cell.states, self.cell.states + self.cell.apart
        return projected, weight, rest[:states], rest[states:both], rest[both:]


def _shapes(how: Pass, *operands: Spec) -> list[Spec]:
    """Give the outputs and last states. Training adds each step's previous h and derivatives."""
    projected, weight, states, _, _ = how.grouped(operands)
    (steps, batch, _), hidden = projected.shape, weight.shape[1]
    y = projected.new((steps, batch, hidden))
    slopes = y.new((steps, batch, how.cell.slopes, hidden), y.dtype.compute)
    return [y, *(state.new(state.shape) for state in states), *[y, slopes] * how.training]


def unrolled(
    step: Callable[..., list[Tensor]],
    reverse: bool,
    projected: Tensor,
    states: list[Tensor],
    lengths: Sequence[Tensor],
) -> list[Tensor]:
    """Unroll `step(x, *states)` in plain ops, and return the outputs and the last states."""
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for t in range(len(projected))[order]:
        following = step(projected[t : t + 1], *states)
        y = following[0]
        if lengths:
            running = t < lengths[0][:, None]
            y = where(running, y, 0)
            following = [where(running, new, old) for new, old in zip(following, states)]
        states = following
        outputs.append(y)
    return [cat(outputs[order]), *states]


def _definition(how: Pass, *operands: Tensor) -> list[Tensor]:
    projected, weight, states, bias, lengths = how.grouped(operands)
    if (dtype := weight.dtype) is not dtype.compute:
        wide = [x.to(dtype.compute) for x in (projected, weight, *states, *bias)]
        return [y.to(dtype) for y in recur(how, *wide, *lengths)]

    def step(x: Tensor, *states: Tensor) -> list[Tensor]:
        r = flat_gemm(states[0], weight, Gemm(False, True, how.tf32), *bias)
        return how.cell.step(x, r, *states)

    first = [as_shape(state, (1, projected.shape[1], weight.shape[1])) for state in states]
    y, *last = unrolled(step, how.reverse, projected, first, lengths)
    return [y, *(as_shape(state, states[0].shape) for state in last)]


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor | None], *saved: Tensor
) -> list[Tensor | None]:
    how: Pass = call.attrs
    *operands, previous, slopes = saved
    _, weight, states, _, lengths = how.grouped(operands)
    gy, *last = grads[: 1 + len(states)]
    zero = zeros_like(states[0]) if any(g is None for g in last) else states[0]
    incoming = [
        zeros_like(previous) if gy is None else gy,
        *(zero if g is None else g for g in last),
    ]
    dx, *first = apply(RECUR_GRAD, (slopes, weight, *incoming, *lengths), how)
    dr = as_shape(first.pop() if how.cell.apart else dx, (-1, len(weight)))
    h = as_shape(previous, (len(dr), -1))
    dw = gemm(dr, h, Gemm(True, False, how.tf32)) if needs[1] else None
    return [dx, dw, *first, *([dr.sum(0)] if how.cell.apart else [])]


def _gradient_shapes(how: Pass, slopes: Spec, weight: Spec, gy: Spec, *rest: Spec) -> list[Spec]:
    """Give the gradients of the projected input, the first states and, if apart, h's GEMM."""
    dx = gy.new((*gy.shape[:2], weight.shape[0]))
    return [dx, *(g.new(g.shape) for g in rest[: how.cell.states]), *[dx] * how.cell.apart]


def _products(call: Call) -> int:
    (steps, batch, *_), weight = call.inputs[0].shape, call.inputs[1]
    return steps * batch * weight.numel


RECUR = Op(
    "recur", _shapes, definition=_definition, backward=_backward, keeps=(-2, -1), products=_products
)
RECUR_GRAD = Op("recur_grad", _gradient_shapes, products=_products)


def is_training(operands: Sequence[Tensor]) -> bool:
    return (thread.grad or active_guard() is not None) and any(x.requires_grad for x in operands)


def recur(how: Pass, *operands: Tensor) -> list[Tensor]:
    """Return the outputs (T, N, H) and the last states. `Pass.grouped` lists the operands."""
    results: list[Tensor] = apply(RECUR, operands, how._replace(training=is_training(operands)))
    return results[: 1 + how.cell.states]
