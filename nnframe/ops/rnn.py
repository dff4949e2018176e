"""One LSTM layer over a whole sequence, in one or both directions."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dispatch import apply
from nnframe.core.kernel import Call
from nnframe.core.mode import mode
from nnframe.core.op import Op
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import same_dtype
from nnframe.ops.creation import zeros_like
from nnframe.ops.join import cat, stack
from nnframe.ops.linalg import linear

WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")  # of each direction, in this order


def _shapes(training: bool, x: Spec, h0: Spec, c0: Spec, *weights: Spec) -> tuple[Spec, ...]:
    (steps, batch, width), (directions, _, hidden) = x.shape, h0.shape
    same_dtype("lstm", input=x, weight=weights[0], hidden_state=h0, cell_state=c0)
    expected = [
        (4 * hidden, width),
        (4 * hidden, hidden),
        (4 * hidden,),
        (4 * hidden,),
    ] * directions
    for name, weight, shape in zip(WEIGHT_NAMES * directions, weights, expected, strict=True):
        same_dtype("lstm", True, input=x, **{name: weight})
        if weight.shape != shape:
            raise ShapeError(
                f"lstm: {width} inputs and {hidden} hidden units need a {name} of shape {shape}, "
                f"but it is {tuple(weight.shape)}."
            )
    return x.new((steps, batch, directions * hidden)), h0.new(h0.shape), c0.new(c0.shape)


def lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _definition(training: bool, *operands: Tensor) -> list[Tensor]:
    dtype = operands[0].dtype
    x, h0, c0, *weights = (operand.to(dtype.compute) for operand in operands)
    passes = []
    for direction in range(len(h0)):
        w_ih, w_hh, b_ih, b_hh = weights[4 * direction : 4 * direction + 4]
        order = slice(None, None, -1 if direction else 1)
        h, c, outputs = h0[direction], c0[direction], []
        for projected in linear(x, w_ih, b_ih + b_hh).unbind()[order]:
            h, c = lstm_cell(projected + linear(h, w_hh), c)
            outputs.append(h)
        passes.append((stack(outputs[order]), h, c))
    ys, hs, cs = zip(*passes)
    return [result.to(dtype) for result in (cat(ys, 2), stack(hs), stack(cs))]


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor | None], *saved: Tensor
) -> list[Tensor | None]:
    x, h0, c0, *weights, y, reserve = saved
    incoming = [zeros_like(like) if g is None else g for g, like in zip(grads, (y, h0, c0))]
    results = apply(LSTM_GRAD, (*incoming, x, h0, c0, y, reserve, *weights), needs[0])
    return [results.pop() if needs[0] else None, *results]


def _gradient_shapes(need_dx: bool, *operands: Spec) -> list[Spec]:
    _, _, _, x, h0, c0, _, _, *weights = operands
    return [spec.new(spec.shape) for spec in (h0, c0, *weights, *[x] * need_dx)]


# In training, the kernel's reserve follows the outputs y, hN and cN.
LSTM = Op("lstm", _shapes, definition=_definition, backward=_backward, keeps=(0, 3))
LSTM_GRAD = Op("lstm_grad", _gradient_shapes)


def lstm_layer(x: Tensor, h0: Tensor, c0: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """(T, N, I) to the outputs (T, N, D * H) and the last states (D, N, H), for D directions."""
    operands = (x, h0, c0, *weights)
    training = mode.grad and any(operand.requires_grad for operand in operands)
    results: list[Tensor] = apply(LSTM, operands, training)
    return results[:3]
