"""The backward pass of one step of a scan, which is traced once for each structure of its tape."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from nnframe.autograd.engine import walk
from nnframe.compiler.ir import Instruction, Symbolic
from nnframe.compiler.passes.patterns import renamed
from nnframe.compiler.scan.distribution import tensors_of
from nnframe.compiler.scan.step import Operands, Step, whole
from nnframe.compiler.scan.tracing import Cell, Traced
from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.op import MAP
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode, Saved
from nnframe.core.tensor import Tensor
from nnframe.ops.indexing.gather_scatter import SCATTER, ScatterReduce


class StepTape:
    """The tape of a traced step. Its inputs are the carry, the rows, and then its `exits`."""

    def __init__(self, traced: Traced, cell: Cell) -> None:
        self.traced, self.cell, self.carried = traced, cell, len(traced.states)
        self.edges = traced.trace.reached(traced.results)
        self.exits = [edge for edge in self.edges if edge[0].serial < traced.trace.began]
        self._own: dict[Hashable, BackwardStep] = {}

    @cached_property
    def nodes(self) -> list[Node]:
        """Return the step's own nodes but for leaves, from the oldest."""
        own = {node for node, _ in self.edges if node.serial > self.traced.trace.began}
        return sorted((node for node in own if node.edges), key=lambda node: node.serial)

    def carries_behind(self, seeded: set[int]) -> set[int]:
        """Return the parts of the carry that the gradients of these results reach in one step."""
        reached = set(self.traced.trace.reached(self.traced.results[i] for i in seeded))
        return {i for i in range(self.carried) if self.traced.given[i]._edge in reached}

    def with_sources(self, live: set[int]) -> set[int]:
        """Add the parts of the next carry that these results are computed from.

        Those get a gradient anyway, so a zero can be added to it. That spares the last step a loop.
        """
        results = self.traced.results
        reached = set(self.traced.trace.reached(results[i] for i in live))
        return live | {i for i in range(self.carried) if results[i]._edge in reached}

    @cached_property
    def structure(self) -> Hashable:
        """Return all that a backward step depends on, or None if that includes users' code."""
        places: dict[Edge | None, int] = {edge: i for i, edge in enumerate(self.edges)}
        ends = [places.get(x._edge) for x in self.traced.given + self.traced.results]
        parts: list[Any] = [*ends, *[x._spec for x in self.traced.results]]
        for node, output in self.edges:
            if node.serial < self.traced.trace.began:
                parts.append(node.outputs[output])
            elif (own := self._describe(node)) is not None:
                parts.append((own, output, *map(places.get, node.edges)))
            else:
                return None
        return tuple(parts)

    def _describe(self, node: Node) -> object:
        if node.hooks or type(node) is Leaf:
            return None if node.hooks else Leaf
        if not isinstance(node, OpNode):
            return None if node.attrs is None else (type(node), node.attrs)
        if node.saved is None or node.recompute or node.plan.is_users:
            return None
        places = [*map(self._place, node.saved)]
        return None if None in places else (node.plan, *places)

    def _place(self, saved: Saved) -> Hashable:
        if saved.spec.immediate:
            return saved.storage.resident_address
        number = self.traced.numbers.get(saved.storage)
        is_intact = saved.version == saved.storage.version and number is not None
        return (number, saved.offset) if is_intact else None

    def backward_step(self, live: set[int]) -> BackwardStep:
        key = self.structure, frozenset(live)
        step = self._own.get(key) or self.cell.gradients.get(key)
        if step is None:
            step = self._own[key] = BackwardStep(self, live)
            if self.structure is not None and not step.found:
                self.cell.gradients[key] = step
        return step


def _scatter_in_place(steps: list[Instruction]) -> None:
    """If the last instruction adds zeros with a few scattered rows, scatter into its total.

    So an embedding's gradient costs a step nothing for the rows that it has not looked up.
    """
    total, addend = steps[-1].inputs[0], steps[-1].inputs[-1]
    uses = [i for i, step in enumerate(steps) if addend.storage in tensors_of(step)]
    fill, *scatters = [steps[i] for i in uses[:-1]] or [steps[-1]]
    is_zero = fill.op is MAP and [x.spec.immediate and x.storage.owner for x in fill.inputs] == [0]
    is_sum = all(
        step.op is SCATTER
        and step.attrs.reduce is ScatterReduce.ADD
        and [x.storage is addend.storage for x in step.operands] == [True, False, False, True]
        for step in scatters
    )
    is_alike = addend.is_whole and addend.spec is total.spec and fill.outputs[0].is_whole
    if scatters and is_zero and is_sum and is_alike:
        names = {addend.storage: total.storage}
        steps[:] = [renamed(step, names) for i, step in enumerate(steps[:-1]) if i != uses[0]]


class BackwardStep:
    """One step's backward pass from the `live` results. Zeros for others could turn into NaN.

    It reads `seeds`, and overwrites those of the carry. `sums` are the gradients of its other
    inputs: a row's is written, and an exit's is added to.
    """

    def __init__(self, tape: StepTape, live: set[int]) -> None:
        traced, self.reached = tape.traced, tape.carries_behind(live)
        trace, given, results = traced.trace, traced.given, traced.results
        seeds = {
            i: (trace.whole if i < tape.carried else trace.row)(results[i]._spec)
            for i in sorted(live | self.reached)
        }
        sums: dict[int, Tensor] = {}
        targets, trace.instructions = [*(x._edge for x in given), *tape.exits], []
        with trace.recording(grad=False):
            roots = [(e, seeds[i].clone()) for i in sorted(live) if (e := results[i]._edge)]
            beyond = {node for node, _ in tape.exits}
            found = walk(roots, set(filter(None, targets)), True, False, beyond)
            self.is_sparse = any(found[edge].is_sparse for edge in targets if edge in found)
            for i, edge in enumerate(targets):
                grad = found[edge].to_dense() if edge in found else None
                if i < tape.carried and i in seeds:
                    seeds[i].copy_(0 if grad is None else grad)
                elif grad is not None and i < len(given):
                    sums[i] = trace.row(grad._spec).copy_(grad)
                elif grad is not None:
                    sums[i] = trace.whole(grad._spec.like(grad.dtype.compute)).add_(grad)
                    _scatter_in_place(trace.instructions)

        names = tape.cell.names(traced)
        self.found: Operands = {}  # tensors that only a user's backward function knows
        for storage, _, spec in (x for step in trace.instructions for x in step.operands):
            if not (storage in names or spec.immediate):
                names[storage] = Symbolic(storage.nbytes)
                if not trace.owns(storage):
                    self.found[names[storage]] = whole(storage, spec.device)
        self.step = Step([renamed(step, names) for step in trace.instructions])

        def named(tensors: dict[int, Tensor]) -> dict[int, tuple[Storage, Spec]]:
            return {i: (names.get(x._storage, Symbolic(0)), x._spec) for i, x in tensors.items()}

        self.seeds, self.sums = named(seeds), named(sums)
        self.stacks: dict[Storage, int] | None = None  # see `ScanBackward`
