"""From a step's instructions to a program for a number of steps: a loop, and what surrounds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from nnframe.compiler.executor import Executable
from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic, eliminate_dead_code
from nnframe.compiler.loop import Body, Loop
from nnframe.compiler.passes.decompose import decompose
from nnframe.compiler.passes.pipeline import optimize
from nnframe.compiler.passes.positions import drawing, is_next_draw
from nnframe.compiler.passes.simplify import eliminate_common_subexpressions, functionalize
from nnframe.compiler.scan.batched import Batch
from nnframe.compiler.scan.distribution import Distribution, is_overwritten, tensors_of
from nnframe.compiler.scan.packing import pack_weights
from nnframe.compiler.scan.rows import split_rows
from nnframe.core.modes import Mode, using
from nnframe.core.spec import ALIGNMENT
from nnframe.core.storage import Storage
from nnframe.ops.creation import iota
from nnframe.ops.random import UNIFORM

MAX_STACKED = 1 << 30  # bytes of temporaries for all the steps of one loop


def padded(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _with_results(program: Program, strides: Mapping[Storage, int]) -> Program:
    """Declare as results the stacks that the program fills, as writes to those can be fused."""
    aligned = (s for s, stride in strides.items() if stride and stride % ALIGNMENT == 0)
    results = frozenset(s for s in aligned if is_overwritten(program, s))
    return replace(program, outer=program.outer - results, results=results)


class Schedule:
    """A step on `operands`, of which those with a stride are slices. It holds no tensor.

    Unless `may_move`, as when operands overlap, all instructions stay in the loop.
    """

    def __init__(
        self, steps: Sequence[Instruction], operands: Mapping[Storage, int], may_move: bool
    ) -> None:
        self.operands, self.strides = list(operands), dict(operands)
        self.draws: list[tuple[Ref, Ref, int]] = []  # a generator, its states, and a step's draws
        passes = functionalize, eliminate_common_subexpressions, decompose, eliminate_dead_code
        program = Program(list(steps), frozenset(operands), frozenset())
        program = reduce(lambda program, run: run(program), passes, program)
        if may_move:
            program = pack_weights(self._count_draws(program), self.strides)
        self.parts = parts = Distribution(program, self.strides, may_move)

        outside = {s for i in parts.before | parts.after for s in tensors_of(parts.steps[i])}
        stacked = (outside & parts.varying) - parts.summed - self.strides.keys()
        self.strides |= {storage: padded(storage.nbytes) for storage in stacked}
        self.max_steps = max(MAX_STACKED // max(sum(s.nbytes for s in stacked), 1), 1)

        inside = [parts.steps[i] for i in sorted(parts.inside)]
        used = dict.fromkeys(x.storage for step in inside for x in step.operands)
        outside |= {step.outputs[0].storage for step in inside if step.op.has_effect}
        shared = [storage for storage in used if storage in outside or storage in self.strides]
        loop = Program(inside, frozenset(shared), frozenset())
        filled = [s for s in shared if self.strides.get(s) and is_overwritten(loop, s)]
        strides = {s: self.strides.get(s, 0) for s in sorted(shared, key=filled.__contains__)}
        self.body = Body(
            _with_results(loop, strides), [*strides], [*strides.values()], optimize, len(filled)
        )
        if may_move:
            self.body = replace(self.body, split_rows=split_rows)
        self.executable = lru_cache(maxsize=16)(self._executable)

    def _count_draws(self, program: Program) -> Program:
        """Give each step a generator's state of its own, so that its draws can leave the loop."""
        steps: dict[int, Instruction] = dict(enumerate(program.instructions))
        for state in dict.fromkeys(x.inputs[0] for x in steps.values() if x.op is UNIFORM):
            users = {i: x for i, x in steps.items() if state.storage in tensors_of(x)}
            is_plain = all(x.op is UNIFORM or is_next_draw(x, state) for x in users.values())
            if not (is_plain and nests.backend_for(steps[min(users)]).has_loop_nests):
                continue
            own, draws = Ref(Symbolic(state.spec.nbytes), 0, state.spec), 0
            for i, step in users.items():
                if step.op is UNIFORM:
                    steps[i] = drawing(step.outputs[0], own, draws)
                else:
                    del steps[i]
                    draws += 1
            self.draws.append((state, own, draws))
            self.strides[own.storage] = own.storage.nbytes
        return Program(list(steps.values()), frozenset(self.strides), frozenset())

    def _executable(self, steps: int, reverse: bool) -> Executable:
        batch, parts = Batch(self.strides, steps), self.parts
        with using(without=Mode), batch.recording(grad=False):
            for state, own, draws in self.draws:
                first, all_states = batch.tensor(state)[0], batch.tensor(own)
                times = iota(steps, first.device).unsqueeze(1)
                ahead = (steps - 1 - times if reverse else times) * draws
                all_states.copy_(first + ahead * iota(2, first.device))
                first[1].add_(steps * draws)
            self._add_outside(batch, parts.before)
            if parts.inside:
                homes = [(batch.home(storage), 0) for storage in self.body.operands]
                batch.add(Loop(self.body, steps, reverse).on(homes))
            self._add_outside(batch, parts.after)
        given = [batch.home(storage) for storage in self.operands]
        strides = dict(zip(given, map(self.strides.__getitem__, self.operands)))
        return Executable(
            batch.instructions, given, (), lambda program: optimize(_with_results(program, strides))
        )

    def _add_outside(self, batch: Batch, positions: set[int]) -> None:
        for i in sorted(positions):
            step = self.parts.steps[i]
            if self.parts.is_sum(i):
                batch.add_sum(step)
            elif self.parts.is_invariant(i):
                batch.add_once(step)
            else:
                batch.add_for_all(step)
