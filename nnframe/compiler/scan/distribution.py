"""Loop distribution: what need not wait for the carry runs before or after the loop.

There it runs for all steps at once. So an input's projection becomes one large GEMM, and so does a
weight's gradient, whose steps join the contracted axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from nnframe.compiler.ir import Instruction, Program
from nnframe.compiler.passes.pieces import is_assembled
from nnframe.core.loop_nest import LOOP
from nnframe.core.op import MAP
from nnframe.core.storage import Storage
from nnframe.ops.indexing.gather_scatter import GATHER
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD
from nnframe.ops.nn.layer_norm import LAYER_NORM
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES
from nnframe.ops.reduce.reduction import REDUCE

_ANY_OPERANDS = LOOP, REDUCE, GATHER, SOFTMAX_VALUES, SOFTMAX_GRAD
_WITH_WEIGHTS = MATMUL, CONV, CONV_INPUT_GRAD, LAYER_NORM  # whose other inputs must not vary


def tensors_of(step: Instruction, role: str = "operands") -> set[Storage]:
    return {ref.storage for ref in getattr(step, role) if not ref.spec.immediate}


def is_overwritten(program: Program, storage: Storage) -> bool:
    """Tell whether the program's first use of a storage replaces all of it."""
    first = next(iter(program.writers[storage]), None)
    if first is None or any(i <= first for i in program.readers[storage][:1]):
        return False
    is_whole = any(x.storage is storage and x.is_whole for x in program.instructions[first].outputs)
    return is_whole or is_assembled(replace(program, outer=frozenset()), storage)


def varying_storages(program: Program, sliced: Iterable[Storage]) -> set[Storage]:
    """Return the storages of a loop's body that differ from step to step, or within a step."""
    found = set(sliced)
    for storage, writers in list(program.writers.items()):
        steps = [program.instructions[i] for i in writers]
        is_carried = not (program.is_temporary(storage) or is_overwritten(program, storage))
        is_reused = any(i < writers[-1] for i in {*program.readers[storage]} - {*writers} if steps)
        has_effect = any(step.op.has_effect or step.op.is_users for step in steps)
        if steps and (is_carried or is_reused or has_effect):
            found.add(storage)
    for storage in (pending := list(found)):  # which grows meanwhile
        for i in program.readers[storage] + program.writers[storage]:
            pending += (new := tensors_of(program.instructions[i], "outputs") - found)
            found |= new
    return found


def _functions(step: Instruction) -> list[str]:
    """Return what a map does to floats, apart from loading them."""
    if step.op is not MAP or not all(x.spec.dtype.is_floating_point for x in step.operands):
        return ["other"]
    return [each.fn for each in step.attrs.steps if each.fn != "load"]


class Distribution:
    """The positions of a body's instructions that go `before` the loop, `inside` and `after` it.

    Outside the loop, a `summed` storage holds the sum of all steps' values, any other that is
    `varying` holds them all, and the rest are computed once.
    """

    def __init__(self, program: Program, strides: Mapping[Storage, int], may_move: bool) -> None:
        self.program, self.steps = program, program.instructions
        self.sliced = {storage for storage, stride in strides.items() if stride}
        self.varying = varying_storages(program, self.sliced)
        self.carried = (self.varying & strides.keys()) - self.sliced
        self.summed: set[Storage] = set()
        self.before: set[int] = set()
        self.after: set[int] = set()
        if may_move:
            self._find_sums()
            self.before = self._hoisted()
            self.after = self._sunk()
        self.inside = set(range(len(self.steps))) - self.before - self.after

    def _earlier(self, i: int) -> set[int]:
        return {j for j in self._conflicts(i) if j < i}

    def _later(self, i: int) -> set[int]:
        return {j for j in self._conflicts(i) if j > i}

    def _conflicts(self, i: int) -> Iterable[int]:
        for storage in tensors_of(self.steps[i]):
            yield from self.program.writers[storage]
        for storage in tensors_of(self.steps[i], "outputs"):
            yield from self.program.readers[storage]

    def is_invariant(self, i: int) -> bool:
        return self.varying.isdisjoint(tensors_of(self.steps[i]))

    def _can_batch(self, i: int) -> bool:
        step = self.steps[i]
        if not self.carried.isdisjoint(tensors_of(step)):
            return False
        if step.op in _WITH_WEIGHTS:
            return self.varying.isdisjoint(ref.storage for ref in step.inputs[1:])
        return step.op in _ANY_OPERANDS or (step.op is MAP and not step.attrs.guarded)

    def _is_accumulation(self, i: int) -> bool:
        """Tell whether an instruction adds a summed value to a total that nothing else uses."""
        step, total = self.steps[i], self.steps[i].outputs[0]
        uses = self.program.readers[total.storage] + self.program.writers[total.storage]
        if total.storage not in self.carried or uses != [i, i] or _functions(step) != ["add"]:
            return False
        return step.inputs[0].coincides(total) and step.inputs[-1].storage in self.summed

    def is_sum(self, i: int) -> bool:
        return self.steps[i].outputs[0].storage in self.summed or self._is_accumulation(i)

    def _can_sum(self, step: Instruction) -> bool:
        """Tell whether the sum of all steps' results takes one instruction."""
        if step.op is MAP:
            is_linear = {*_functions(step)} <= {"add", "sub", "neg"}
            return is_linear and self.summed.issuperset(ref.storage for ref in step.inputs)
        is_gemm = step.op is MATMUL and len(step.inputs) == step.inputs[0].spec.ndim == 2
        is_total = step.op is REDUCE and step.attrs.kind == "sum"
        factors = {ref.storage for ref in step.inputs[:2]}
        can_stack = factors <= self.varying and factors.isdisjoint(self.carried | self.summed)
        return (is_gemm or is_total or step.op is CONV_WEIGHT_GRAD) and can_stack

    def _find_sums(self) -> None:
        """Start from all values, and drop those that are needed for a single step."""
        program = self.program
        values = {x.outputs[0].storage: x for x in self.steps if program.is_private(x.outputs[0])}
        self.summed = values.keys() & self.varying
        for _ in values:  # first by their readers, as a GEMM's factors are no sums
            kept = {s for s in self.summed if all(map(self._passes_sums_on, program.readers[s]))}
            if kept == self.summed:
                movable = self._movable(reversed(range(len(self.steps))), self._later, True)
                kept = {s for s in kept if program.writers[s][0] in movable}
                kept = {s for s in kept if self._can_sum(values[s])}
            if kept == self.summed:
                break
            self.summed = kept

    def _passes_sums_on(self, i: int) -> bool:
        return self.steps[i].op is MAP and self.is_sum(i)

    def _movable(
        self, order: Iterable[int], blockers: Callable[[int], set[int]], is_after: bool
    ) -> set[int]:
        found: set[int] = set()
        for i in order:
            can = is_after if self.is_sum(i) else self.is_invariant(i) or self._can_batch(i)
            if can and blockers(i) <= found:
                found.add(i)
        return found

    def _hoisted(self) -> set[int]:
        """Take the costly instructions with their sources, and maps that shrink their results."""
        movable, chosen = self._movable(range(len(self.steps)), self._earlier, False), set[int]()
        for i in sorted(movable, reverse=True):
            if i in chosen or self.steps[i].op is not MAP or self.is_invariant(i):
                chosen |= {i} | self._earlier(i)
        for i in sorted(movable - chosen):
            step, sources = self.steps[i], self._earlier(i)
            read = sum(storage.nbytes for storage in tensors_of(step, "inputs") & self.varying)
            follows = not all(map(self.is_invariant, sources)) and sources <= chosen
            if follows and step.outputs[0].spec.nbytes <= read:
                chosen.add(i)
        return chosen

    def _sunk(self) -> set[int]:
        """Take the costly instructions with their readers, and the maps that need no new stack."""
        rest = [i for i in reversed(range(len(self.steps))) if i not in self.before]
        movable, chosen = self._movable(rest, self._later, True), set[int]()
        for i in sorted(movable):
            if i in chosen or self.steps[i].op is not MAP:
                chosen |= {i} | self._later(i)
        stacked = self.sliced.union(*(tensors_of(self.steps[i]) for i in chosen | self.before))
        for i in sorted(movable - chosen, reverse=True):
            read = tensors_of(self.steps[i], "inputs") & self.varying
            if read <= stacked and self._later(i) <= chosen:
                chosen.add(i)
        return chosen
