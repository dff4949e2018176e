"""The primitive under linear recurrences, and the fused form that the compiler gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnframe.core.dispatch import apply
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor

CHUNK = 16  # the steps between two checkpoints
SCAN_STEPS = "scan", "resume", "resume_reverse"


class Direction(NamedTuple):
    dim: int
    reverse: bool


def states_before(how: Direction, a: Array, b: Array, first: Array) -> tuple[Array, Array]:
    """Return the state before each step, and after the last."""
    a, b, state = (np.moveaxis(x, how.dim, 0) for x in (a, b, first))
    states, state = np.empty(a.shape, a.dtype), state[:1].astype(np.result_type(a, np.float64))
    for t in range(len(a))[:: -1 if how.reverse else 1]:
        states[t : t + 1], state = state, a[t] * state + b[t]
    return np.moveaxis(states, 0, how.dim), np.moveaxis(state, 0, how.dim)


def _shapes(how: Direction, a: Spec, b: Spec, first: Spec) -> tuple[Spec, Spec]:
    return a.new(a.shape), a.new(first.shape)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor | None], *saved: Tensor
) -> Sequence[Tensor]:
    (a, _, first, states), (g, g_last) = saved, grads
    zero, back = a.new_zeros(()), call.attrs._replace(reverse=not call.attrs.reverse)
    g, g_last = (zero.expand_as(x) if own is None else own for own, x in ((g, a), (g_last, first)))
    adjoints, g_first = apply(LINEAR_SCAN, (a.conj(), g, g_last), back)
    return adjoints * states.conj(), adjoints, g_first


# The exclusive scan of state = a * state + b. The inputs are a and b, which have one shape, and the
# first state, which has size 1 along the dim. Being exclusive, it is its own transpose backwards,
# and no gradient needs a shift in time.
LINEAR_SCAN: Op = Op(
    "linear_scan",
    _shapes,
    lambda call, *arrays: states_before(call.attrs, *arrays),
    backward=_backward,
    keeps=(0,),
    takes_complex=True,
)


class ScanNest(NamedTuple):
    """A group with linear scans among its steps, evaluated at each point of `shape`.

    Each operand has that rank, with size 1 wherever it does not vary. The further steps are
      "scan" of the registers of a, b and the first state, which goes the nest's way;
      "last" of a scan, which is its last state;
      "checkpoint" of a scan, which is its state on entering each CHUNK of steps;
      "resume" and "resume_reverse" of a, b and such checkpoints, which compute a scan again;
      "sum" of a register, along the axes on which its output has size 1.
    Of these, only scans can be used by later steps.
    """

    group: FusionGroup
    shape: Ints
    direction: Direction


SCAN_NEST = Op("scan_nest", lambda nest, *specs: ())
