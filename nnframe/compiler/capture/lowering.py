"""From a segment's log to the compiler's IR."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import count, islice

from nnframe.compiler.capture.interpreter import immediate
from nnframe.compiler.executor import Executable
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.recorder import instruction_for
from nnframe.core.device import Device
from nnframe.core.primitives import COPY
from nnframe.core.runtime.plan import Plan, plan_for
from nnframe.core.runtime.segment import IMMEDIATE, Segment
from nnframe.core.spec import ALIGNMENT, Spec, dense
from nnframe.core.storage import Storage

Operands = list[tuple[int, int]]  # each one's slot and offset


def steps_of(segment: Segment) -> Iterator[tuple[Plan | Executable, Operands]]:
    words = iter(segment.operands.signed())
    for action in segment.actions:
        yield action, list(islice(zip(words, words), action.arity))


class Lowering:
    """A segment as a program on placeholders, which holds none of its tensors.

    The numbers at the `varying` positions are read from a table in memory, one for each device.
    All others are built in.
    """

    def __init__(self, segment: Segment, results: Sequence[int], varying: Sequence[int]) -> None:
        self.slots: list[Storage] = [
            Symbolic(spec.nbytes, None, spec) if spec else Symbolic(s.nbytes - s.slot_offset)
            for spec, s in zip(segment.specs, segment.storages)
        ]
        self.tables: dict[Device, Storage] = {}
        self._rows = {position: row for row, position in enumerate(varying)}
        self._numbers = zip(count(), segment.numbers)
        self._constants: dict[tuple[Spec, int], Storage] = {}

        instructions: list[Instruction] = []
        self.positions: list[int] = []  # of each instruction's step
        for at, (action, operands) in enumerate(steps_of(segment)):
            is_plan = isinstance(action, Plan)
            instructions += (self._planned if is_plan else self._inlined)(action, operands)  # type: ignore[arg-type]
            self.positions += [at] * (len(instructions) - len(self.positions))
        outer = [storage for storage, spec in zip(self.slots, segment.specs) if spec is None]
        made = frozenset(self.slots[slot] for slot in results)
        self.program = Program(instructions, frozenset([*outer, *self.tables.values()]), made)

    def _number(self, spec: Spec, device: Device) -> Ref:
        position, bits = next(self._numbers)
        if position in self._rows:
            table = self.tables.setdefault(device, Symbolic(ALIGNMENT * len(self._rows)))
            return Ref(table, ALIGNMENT * self._rows[position], dense((), spec.dtype, device))
        if (spec, bits) not in self._constants:  # equal numbers are one operand, for the passes
            self._constants[spec, bits] = immediate(bits, spec)
        return Ref(self._constants[spec, bits], 0, spec)

    def _planned(self, plan: Plan, operands: Operands) -> list[Instruction]:
        refs = [
            self._number(spec, plan.device)
            if slot == IMMEDIATE
            else Ref(self.slots[slot], at, spec)
            for (slot, at), spec in zip(operands, plan.call.inputs + plan.outputs)
        ]
        inputs, outputs = refs[: len(plan.call.inputs)], refs[len(plan.call.inputs) :]
        if not plan.pieces:
            return [instruction_for(plan, inputs, outputs)]
        return [
            instruction_for(
                plan_for(COPY, (spec.dtype, None), spec, source.spec),
                [source],
                [Ref(outputs[0].storage, offset, spec)],
            )
            for source, (spec, offset) in zip(inputs, plan.pieces)
        ]

    def _inlined(self, executable: Executable, operands: Operands) -> list[Instruction]:
        homes = {own: (self.slots[slot], at) for own, (slot, at) in zip(executable.slots, operands)}

        def moved(refs: Collection[Ref]) -> tuple[Ref, ...]:
            for own, _, spec in refs:
                if own not in homes:
                    homes[own] = own if spec.immediate else Symbolic(own.nbytes, None, own.spec), 0
            return tuple(Ref(homes[own][0], homes[own][1] + at, spec) for own, at, spec in refs)

        return [
            step._replace(inputs=moved(step.inputs), outputs=moved(step.outputs))
            for step in executable.traced.instructions
        ]
