"""The fused op under `ctc_loss`: the forward recursion over a lattice of frames and states."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.pointwise import pointwise
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.pad import pad

NEVER = -1e30  # stands for log 0, as -inf would make the gradients NaN


def log_sum(*terms: Tensor) -> Tensor:
    top = reduce(Tensor.maximum, terms).detach()
    return top + reduce(Tensor.add, [(term - top).exp() for term in terms]).log()


@pointwise
def _ctc_step(stay: Tensor, step: Tensor, skip: Tensor, barrier: Tensor, score: Tensor) -> Tensor:
    return log_sum(stay, step, skip + barrier) + score


def _shapes(_: None, scores: Spec, barrier: Spec) -> Spec:
    frames, batch, states = scores.shape
    return scores.new((frames + 1, batch, states + 2))


def _definition(_: None, scores: Tensor, barrier: Tensor) -> Tensor:
    """Return the log-probability of each state before the first frame and after each.

    Two states that are never reached come first, so that every state has two before it. `barrier`
    is added to a path that skips a state.
    """
    start = (iota(scores.shape[2] + 2, scores.device) != 2).to(scores.dtype) * NEVER
    alphas = [start.expand(len(barrier), -1)]
    for frame in scores.unbind():
        alpha = alphas[-1]
        alpha = _ctc_step(alpha[:, 2:], alpha[:, 1:-1], alpha[:, :-2], barrier, frame)
        alphas.append(pad(alpha, (2, 0), value=NEVER))
    return stack(alphas)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor | None]:
    _, barrier, alphas = saved
    return apply(CTC_GRAD, (grads[0], alphas, barrier)), None


CTC = Op("ctc", _shapes, definition=_definition, backward=_backward, keeps=(0,))
CTC_GRAD = Op("ctc_grad", lambda _, g, alphas, barrier: g.new((g.shape[0] - 1, *barrier.shape)))
