"""`arange` and random numbers as functions of positions, which loop nests can inline."""

from __future__ import annotations

from collections import defaultdict

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.patterns import Edits, edited
from nnframe.core import dtypes
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.loop_nest import LOOP, LoopNest
from nnframe.core.op import MAP
from nnframe.core.spec import dense, strided
from nnframe.core.storage import Storage
from nnframe.ops.creation import IOTA
from nnframe.ops.random import UNIFORM

POSITIONS = Storage("position", 0, 0)
_INT, _FLOAT = dtypes.int64, dtypes.float32
_COPY = FusionGroup(1, (ScalarOp("load", _INT, (0,)),), (0,))
# Of a position, a seed, a count of draws, and how many draws have been made since that count.
_DRAW = FusionGroup(
    4,
    (
        *(ScalarOp("load", _INT, (k,)) for k in range(4)),
        ScalarOp("add", _INT, (2, 3)),
        ScalarOp("uniform", _FLOAT, (0, 1, 4)),
    ),
    (5,),
)


def _counting(group: FusionGroup, result: Ref, *inputs: Ref) -> Instruction:
    """Return a nest whose first input is the position of each element in the result's memory."""
    shape, device = (result.spec.numel,), result.spec.device
    positions = Ref(POSITIONS, 0, strided(shape, (1,), (1,), dtypes.int32, device, True, True))
    *inputs_, result = (
        nests.with_strides(x, shape, (int(x in (positions, result)),))
        for x in (positions, *inputs, result)
    )
    return Instruction(LOOP, LoopNest(group, shape), tuple(inputs_), (result,))


def drawing(result: Ref, state: Ref, draws: int) -> Instruction:
    """Return the nest for the uniform numbers that come so many draws after a generator's state."""
    seed, count = (nests.with_strides(state, (1,), (0,), k) for k in (0, 1))
    return _counting(_DRAW, result, seed, count, nests.number(draws, state.spec.device))


def is_next_draw(step: Instruction, state: Ref) -> bool:
    if step.op is not MAP or [s.fn for s in step.attrs.steps] != ["load", "load", "add"]:
        return False
    (count, term), (result,) = (step.inputs * 2)[:2], step.outputs
    is_count = count == result and result.offset == state.offset + 8 and result.spec.numel == 1
    return is_count and term.spec.immediate and term.storage.address == 1


def compute_from_positions(program: Program) -> Program:
    """Turn `arange` and random numbers into functions of positions, so that they can be inlined.

    The draws read a copy of their generator's state, which stays as it is while that advances.
    """
    edits: Edits = defaultdict(list)
    known: dict[Storage, tuple[Ref, Ref, int]] = {}  # a state, its copy, and the draws since
    for at, step in enumerate(program.instructions):
        result = step.outputs[0]
        is_counted = result.spec.numel < 1 << 31 and nests.backend_for(step).has_loop_nests
        if step.op is IOTA and is_counted:
            edits[at].append(_counting(_COPY, result))
        elif step.op is UNIFORM and is_counted:
            (state,) = step.inputs
            if state.storage not in known or known[state.storage][0] != state:
                copy = Ref(Symbolic(16), 0, dense((2,), _INT, state.spec.device))
                known[state.storage] = state, copy, 0
                edits[at].append(nests.copying(state, copy))
            _, copy, draws = known[state.storage]
            edits[at].append(drawing(result, copy, draws))
        for written in known.keys() & {x.storage for x in step.outputs}:
            state, copy, draws = known.pop(written)
            if is_next_draw(step, state):
                known[written] = state, copy, draws + 1
    return edited(program, dict(edits))
