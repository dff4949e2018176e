"""Linear scans fused with the maps and sums around them, so that their states are never stored.

A value of a scan's shape that only such neighbours read is *virtual*: each kernel computes it again
from what is stored. The others, and the sums, are *sinks*, which share kernels where they can. A
kernel carries scans through time in one direction. It resumes any other from its checkpoints.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import is_sum_of
from nnframe.core.op import MAP
from nnframe.core.spec import Ints
from nnframe.core.storage import Storage
from nnframe.ops.reduce.linear_scan import LINEAR_SCAN

MAX_MEMBERS, MAX_SINKS = 48, 12  # instructions of one kernel


class Space(NamedTuple):
    shape: Ints
    dim: int

    @property
    def length(self) -> int:
        return self.shape[self.dim]

    def with_length(self, length: int) -> Ints:
        return (*self.shape[: self.dim], length, *self.shape[self.dim + 1 :])


@dataclass(eq=False)
class Sweep:
    """One kernel's pass through time. Instructions are given by their positions."""

    at: int  # the position that it takes
    members: set[int] = field(default_factory=set)
    carried: set[int] = field(default_factory=set)  # its other scans are resumed
    stored: set[Storage] = field(default_factory=set)


class Neighbourhood:
    """The scans of one shape and the instructions that fuse with them, as a list of `sweeps`."""

    def __init__(self, program: Program, space: Space) -> None:
        self.program, self.steps, self.space = program, program.instructions, space
        self.scans = {i for i, x in enumerate(self.steps) if space_of(program, x) == space}
        self.virtual: dict[Storage, int] = {}  # with the position of its producer
        self.members = set(self.scans)
        self._grow()
        self._choose_virtual()
        self.sweeps: list[Sweep] = []
        for i in sorted(self.members):
            if stored := self._stored_by(i):
                self._place(i, stored)

    def is_reversed(self, sweep: Sweep) -> bool:
        return any(self.steps[i].attrs.reverse for i in sweep.carried)

    def resumed(self) -> set[int]:
        return {i for sweep in self.sweeps for i in sweep.members & self.scans - sweep.carried}

    def _is_map(self, i: int) -> bool:
        step = self.steps[i]
        if step.op is not MAP or len(step.outputs) > 1 or step.attrs.guarded:
            return False
        return step.outputs[0].spec.shape == self.space.shape and self.program.is_value(
            step.outputs[0]
        )

    def fuses(self, reader: int, value: Ref) -> bool:
        """Tell whether an instruction could take a value from registers."""
        step = self.steps[reader]
        views = [x for x in step.inputs if x.storage is value.storage]
        if not all(x.coincides(value) for x in views) or not self.program.is_private(value):
            return False
        if reader in self.scans:
            return step.inputs[2].storage is not value.storage
        is_sum = is_sum_of(step, value) and self.program.is_value(step.outputs[0])
        return self._is_map(reader) or (is_sum and value.spec.dtype.is_floating_point)

    def _is_fusable(self, i: int) -> bool:
        value = self.steps[i].outputs[0]
        if not (i in self.scans or self._is_map(i)):
            return False
        return self.program.is_private(value) and all(
            self.fuses(j, value) for j in self.program.readers[value.storage]
        )

    def _grow(self) -> None:
        """Follow the values that could be virtual, from the scans in both directions."""
        for i in (pending := sorted(self.scans)):  # which grows meanwhile
            step = self.steps[i]
            sources = (j for x in step.inputs for j in self.program.writers[x.storage][:1])
            found = {j for j in sources if self._is_fusable(j)}
            if self._is_fusable(i):
                found.update(self.program.readers[step.outputs[0].storage])
            pending += found - self.members
            self.members |= found

    def _choose_virtual(self) -> None:
        """A value is stored if its sources change before they are needed, or are too many."""
        end = max(self.members)
        for i in sorted(self.members):
            step = self.steps[i]
            is_stable = not any(self.program.is_written(x, i, end) for x in step.inputs)
            if self._is_fusable(i) and is_stable and len(self._closure(i)) <= MAX_MEMBERS // 2:
                self.virtual[step.outputs[0].storage] = i

    def _closure(self, i: int) -> set[int]:
        """Return an instruction, and those that compute its virtual inputs."""
        found = {i}
        for j in (pending := [i]):
            new = {self.virtual.get(x.storage, j) for x in self.steps[j].inputs} - found
            pending += new
            found |= new
        return found

    def _stored_by(self, i: int) -> set[Storage]:
        outputs = {x.storage for x in self.steps[i].outputs} - self.virtual.keys()
        return {s for s in outputs if self.program.readers[s] or not self.program.is_temporary(s)}

    def _can_join(self, sweep: Sweep, members: set[int], new: set[int]) -> bool:
        """Tell whether instructions can move up into a kernel that has some of their values."""
        if members.isdisjoint(sweep.members) or len(sweep.stored) >= MAX_SINKS:
            return False
        later = self.sweeps[self.sweeps.index(sweep) + 1 :]
        if len(members | sweep.members) > MAX_MEMBERS or any(members & x.carried for x in later):
            return False
        if any(self._closure(i) & sweep.carried for i in new):
            return False
        made = [self.steps[i].outputs[0] for i in sweep.members if self._is_map(i) and not new]
        for i in members - sweep.members:
            for x in self.steps[i].inputs:
                is_at_hand = x.storage in self.virtual or any(map(x.coincides, made))
                if not is_at_hand and self.program.is_written(x, sweep.at, i):
                    return False
        return True

    def _place(self, i: int, stored: set[Storage]) -> None:
        members = self._closure(i)
        new = (members & self.scans).difference(*(sweep.carried for sweep in self.sweeps))
        joinable = (x for x in reversed(self.sweeps) if self._can_join(x, members, new))
        if (sweep := next(joinable, None)) is None:
            self.sweeps.append(sweep := Sweep(i))
        self._carry(sweep, members, new)
        sweep.stored |= stored

    def _carry(self, sweep: Sweep, members: set[int], new: set[int]) -> None:
        """Carry the new scans in a kernel, or in one before it if they go the other way."""
        ways = [self.steps[i].attrs.reverse for i in (*sweep.carried, *sorted(new, reverse=True))]
        for i in sorted(new, reverse=True):
            if any(i in other.carried for other in self.sweeps):
                continue
            if self.steps[i].attrs.reverse == ways[0]:
                sweep.carried.add(i)
            else:
                self.sweeps.insert(self.sweeps.index(sweep), earlier := Sweep(sweep.at))
                self._carry(earlier, self._closure(i), self._closure(i) & new)
        sweep.members |= members


def space_of(program: Program, step: Instruction) -> Space | None:
    if step.op is not LINEAR_SCAN or step.outputs[0].spec.dtype.is_complex:
        return None
    space = Space(step.outputs[0].spec.shape, step.attrs.dim)
    return space if space.length > 1 and all(map(program.is_value, step.outputs)) else None
