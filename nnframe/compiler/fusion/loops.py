"""Loop fusion: nests that read or write the same elements become one kernel.

Each nest joins the recent one with which it shares the most bytes. What stands between the two
moves before them or after them, as its dependencies say.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from nnframe.compiler.fusion import nests
from nnframe.compiler.fusion.inlining import updates
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.pieces import are_disjoint
from nnframe.core.loop_nest import LOOP
from nnframe.core.op import MAP
from nnframe.core.storage import Storage
from nnframe.ops.reduce.reduction import REDUCE

WINDOW = 32  # instructions over which a nest may move
MAX_HELD = 2.5  # times its largest operand: the temporaries that a nest may keep alive by moving
LARGE = 1 << 18  # points from which a loop nest's own kernel beats those of maps and reductions


class _Node(NamedTuple):
    step: Instruction
    nest: Instruction | None
    reads: frozenset[Storage]
    writes: frozenset[Storage]

    @classmethod
    def of(cls, step: Instruction, nest: Instruction | None) -> _Node:
        reads = frozenset([ref.storage for ref in step.inputs if not ref.spec.immediate])
        return cls(step, nest, reads, frozenset([ref.storage for ref in step.outputs]))

    def must_follow(self, reads: set[Storage], writes: set[Storage]) -> bool:
        if self.step.op.has_effect or (self.step.op is MAP and self.step.attrs.guarded):
            return True
        return bool(writes & self.reads or self.writes & writes or self.writes & reads)


def _on_same_loops(
    first: Instruction, second: Instruction
) -> tuple[Instruction, Instruction] | None:
    """Return both with the same axes. A nest may have one point for each row of the other."""
    a, b = nests.points(first), nests.points(second)
    if a == b * first.attrs.width and first.attrs.reduces_rows and not second.attrs.width:
        second = nests.widened(second, first.attrs.width)
    elif b == a * second.attrs.width and second.attrs.reduces_rows and not first.attrs.width:
        first = nests.widened(first, second.attrs.width)
    elif a != b:
        return None
    return nests.aligned(first, second)


def _saved_bytes(first: Instruction, second: Instruction) -> int:
    """Return what fusing saves, or 0 if `second` needs elements of other points than its own."""
    saved, points = 0, nests.points(first)
    for output, register in zip(first.outputs, first.attrs.group.results):
        is_final = first.attrs.group.steps[register].fn != "column_sum"
        for ref in second.inputs:
            if ref.storage is output.storage:
                if ref != output or not is_final:
                    return 0
                saved += 2 * ref.spec.numel * ref.spec.dtype.itemsize
        if any(x.storage is output.storage and not are_disjoint(x, output) for x in second.outputs):
            return 0
    shared = (x.spec for x in {*first.inputs} & {*second.inputs} if not x.spec.immediate)
    return saved + sum(x.numel * x.dtype.itemsize for x in shared if x.numel == points)


class _Scheduler:
    def __init__(self, program: Program) -> None:
        self.program, self.done = program, list[_Node]()
        self.reads = Counter(ref.storage for step in program.instructions for ref in step.inputs)

    def place(self, node: _Node) -> None:
        for _, at, pair in sorted(self._candidates(node), key=lambda x: x[:2], reverse=True):
            before, after = self._partition(at)
            if any(node.must_follow({*x.reads}, {*x.writes}) for x in after):
                continue
            waits = any(node.reads & x.writes for x in before)
            if waits and self._holds_too_much(self.done[at], node):
                continue
            if both := self._fused(self.done[at], node, pair):
                self.done[at:] = before
                self.place(_Node.of(both, both))
                self.done += after
                return
        self.done.append(node)

    def _candidates(self, node: _Node) -> list[tuple[int, int, tuple[Instruction, Instruction]]]:
        found = []
        for at in range(max(len(self.done) - WINDOW, 0), len(self.done)) if node.nest else ():
            other = self.done[at]
            if not (other.nest and node.nest and node.reads & (other.reads | other.writes)):
                continue
            pair = None if node.writes & other.reads else _on_same_loops(other.nest, node.nest)
            if pair and (saved := _saved_bytes(*pair)):
                found.append((saved, at, pair))
        return found

    def _partition(self, at: int) -> tuple[list[_Node], list[_Node]]:
        """Split the nodes after one into those that may precede it and those that may not."""
        before, after = list[_Node](), list[_Node]()
        reads, writes = {*self.done[at].reads}, {*self.done[at].writes}
        for node in self.done[at + 1 :]:
            if node.must_follow(reads, writes):
                after.append(node)
                reads |= node.reads
                writes |= node.writes
            else:
                before.append(node)
        return before, after

    def _holds_too_much(self, first: _Node, second: _Node) -> bool:
        """Tell whether delaying a nest keeps many operands alive, as with a running total."""
        own = [x for x in first.reads - second.reads if self.program.is_temporary(x)]
        held = sum(x.nbytes for x in own if self.reads[x] == 1)
        return held > MAX_HELD * max(x.nbytes for x in first.reads | first.writes)

    def _fused(
        self, first: _Node, second: _Node, pair: tuple[Instruction, Instruction]
    ) -> Instruction | None:
        inside = Counter(ref.storage for node in (first, second) for ref in node.step.inputs)

        def is_needed(output: Ref) -> bool:
            storage = output.storage
            return not self.program.is_temporary(storage) or self.reads[storage] > inside[storage]

        if both := nests.fused(*pair, is_needed):
            self.reads.subtract(inside)
            self.reads.update(ref.storage for ref in both.inputs)
        return both


def _final(node: _Node) -> Instruction:
    """Return a nest in the form whose kernel suits it. Maps can still share a launch."""
    step, nest = node.step, node.nest
    if nest and nests.points(nest) >= LARGE and nests.backend_for(nest).has_loop_nests:
        return nest if step.op is LOOP or len(nest.attrs.shape) > 1 else step
    return (step.op is LOOP and nests.as_map(step)) or step


def _map_for_readers(program: Program, nest: Instruction, takers: set[int]) -> Instruction | None:
    """Return a nest as a map in its readers' shape, if they all can take one in.

    So a gradient is cast and clipped inside the optimizer's update, and squared inside its norm.
    """
    value, readers = nest.outputs[0], program.readers[nest.outputs[0].storage]
    if nest.attrs.width or len(nest.outputs) > 1 or not (readers and takers.issuperset(readers)):
        return None
    view = next(x for x in program.instructions[readers[0]].inputs if x.storage is value.storage)
    is_same = view.is_whole and program.is_value(value)
    own = nests.restricted(nest, value, view, view.spec.shape) if is_same else None
    return own and nests.as_map(own)


def fuse_loops(program: Program) -> Program:
    scheduler, skipped, steps = _Scheduler(program), updates(program), program.instructions
    found = [None if i in skipped else nests.as_nest(step) for i, step in enumerate(steps)]
    takers = skipped | {i for i, step in enumerate(steps) if step.op is REDUCE and not found[i]}
    for step, nest in zip(steps, found):
        if (
            nest
            and nests.points(nest) >= LARGE
            and (own := _map_for_readers(program, nest, takers))
        ):
            scheduler.place(_Node.of(step if step.op is MAP else own, None))
        else:
            scheduler.place(_Node.of(step, nest))
    return program.with_(list(map(_final, scheduler.done)))
