"""A scan's gradient: the step's own backward pass, looped the other way.

The carry's gradient lives in tensors that each step overwrites. What the backward step reads of the
forward one is stacked, a row for each step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnframe.autograd.engine import walk
from nnframe.compiler.ir import Instruction
from nnframe.compiler.scan.loop import Operand, found_by, repeat
from nnframe.compiler.scan.step import StepTrace, fixed, in_order, sliced, stack_for
from nnframe.core import dtypes
from nnframe.core.dispatch import allocate, copy_in
from nnframe.core.modes import thread
from nnframe.core.node import Edge, Node
from nnframe.core.scope import origin_of
from nnframe.core.spec import dense, row_major
from nnframe.core.storage import Storage
from nnframe.core.tape import already_freed
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, TraceError

ROW_ALIGNMENT = 256  # bytes


class Tape(NamedTuple):
    """The step's tape. The first `carried` of `given` and of `results` are the carry."""

    step: StepTrace
    given: Sequence[Tensor]
    results: Sequence[Tensor]
    carried: int
    exits: Sequence[Edge]  # where it reaches tensors from outside

    def carries_behind(self, seeded: set[int]) -> set[int]:
        """Return the parts of the carry that the gradients of these results reach in one step."""
        reached = set(self.step.reached(self.results[i] for i in seeded))
        return {i for i in range(self.carried) if self.given[i]._edge in reached}


class _BackwardStep:
    """One step's backward pass from the `live` results. Zeros for others could turn into NaN."""

    def __init__(self, tape: Tape, live: set[int]) -> None:
        step, given, results, carried, exits = tape
        self.live, self.instructions = live, list[Instruction]()
        self.reached = tape.carries_behind(live)
        self.seeds = {
            i: (step.whole if i < carried else step.row)(results[i]._spec)
            for i in sorted(live | self.reached)
        }
        self.sums: dict[int, Tensor] = {}  # by input
        targets, step.instructions = [*(x._edge for x in given), *exits], self.instructions
        with step.recording(grad=False):
            seeds = [(e, self.seeds[i].clone()) for i in sorted(live) if (e := results[i]._edge)]
            found = walk(
                seeds, set(filter(None, targets)), True, False, {node for node, _ in exits}
            )
            for i, edge in enumerate(targets):
                grad = found[edge].to_dense() if edge in found else None
                if i in self.reached:
                    self.seeds[i].copy_(0 if grad is None else grad)
                elif grad is not None and i < len(given):
                    self.sums[i] = step.row(grad._spec).copy_(grad)
                elif grad is not None:
                    self.sums[i] = step.whole(grad._spec.like(grad.dtype.compute)).add_(grad)


class ScanBackward(Node):
    """The tape's node for a scan. Its inputs are the first carry, xs, and the tape's exits."""

    def __init__(self, tape: Tape, inputs: Sequence[Tensor], steps: int) -> None:
        super().__init__([*(x._current_edge() for x in inputs), *tape.exits], ())
        self.tape, self.steps = tape, steps
        self.origin = origin_of("scan")
        self.tracked = {i for i, x in enumerate(tape.results) if x.requires_grad}
        self.whole = _BackwardStep(tape, self.tracked)

    def keep(
        self, forward: Sequence[Instruction], operands: dict[Storage, Operand]
    ) -> dict[Storage, Operand]:
        """Save what the backward step reads, and return the stacks that the forward loop fills."""
        step, backward = self.tape.step, self.whole.instructions
        written = {ref.storage for launch in forward for ref in launch.outputs}
        read = {ref.storage: ref.spec for launch in backward for ref in launch.inputs}
        stacks = {}
        for storage in (storage for storage in read if storage in written):
            if not step.owns(storage):
                raise TraceError(
                    f"scan: the step overwrites a {read[storage]} tensor from outside it that its "
                    "gradient needs. Put the tensor in the carry, or use a .clone() of it."
                )
            stride = -(-storage.nbytes // ROW_ALIGNMENT) * ROW_ALIGNMENT
            spec = dense((self.steps, stride), dtypes.uint8, read[storage].device)
            stacks[storage] = operands.get(storage) or Operand(allocate(spec), stride)
        known = operands | stacks | found_by(backward, step)
        self.saved: dict[Storage, Operand] | None = {s: known[s] for s in read if s in known}
        return stacks

    def attach(self, outputs: Sequence[Tensor]) -> None:
        self.outputs, self.versions = [x._spec for x in outputs], self._versions()
        for i in self.tracked:
            outputs[i]._edge = (self, i)

    def _versions(self) -> list[int]:
        return [x.tensor._storage.version for x in (self.saved or {}).values()]

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if self.saved is None:
            raise already_freed(self)
        if thread.grad:
            raise AutogradError("scan has no second derivative. Write the loop in Python for that.")
        if self.versions != self._versions():
            raise AutogradError(
                "a tensor that scan's backward needs was modified by an inplace operation after "
                "the forward pass. Write to a .clone() of it, or write after backward()."
            )
        tape, live = self.tape, {i for i, g in enumerate(grads) if g is not None}
        seeds = {
            i: copy_in(g, row_major) if i < tape.carried else in_order(g)
            for i, g in enumerate(grads)
            if g is not None
        }
        sums: dict[int, Tensor] = {}
        for back, times in self._phases(live):
            operands = self.saved | found_by(back.instructions, tape.step)
            for i, own in back.seeds.items():
                if i not in seeds:
                    seeds[i] = allocate(own._spec).zero_()
                operands |= (fixed if i < tape.carried else sliced)([own], [seeds[i]])
            for i, own in back.sums.items():
                is_row = i < len(tape.given)
                if i not in sums:
                    sums[i] = stack_for(own, self.steps) if is_row else allocate(own._spec)
                    sums[i].zero_()
                operands |= (sliced if is_row else fixed)([own], [sums[i]])
            repeat(back.instructions, operands, times)
            live = back.reached if times else live | back.reached
        firsts = {i: seeds[i] for i in live if i < tape.carried}
        return [(firsts | sums).get(i) for i in range(len(needs))]

    def _phases(self, live: set[int]) -> Iterator[tuple[_BackwardStep, range]]:
        """Split the steps, last first, into runs in which the same results have a gradient."""
        of_ys, end = {i for i in live if i >= self.tape.carried}, self.steps
        known = {frozenset(self.whole.live): self.whole}
        while True:
            if (back := known.get(frozenset(live))) is None:
                back = known[frozenset(live)] = _BackwardStep(self.tape, live)
            earlier = of_ys | back.reached
            start = 0 if earlier == live else max(end - 1, 0)
            yield back, range(start, end)[::-1]
            if not start or not earlier:
                return
            live, end = earlier, start

    def release(self) -> None:
        self.saved = None
        del self.tape, self.whole
