"""The backward pass of a compiled function whose results are differentiated outside it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from nnframe.autograd.engine import walk
from nnframe.compiler.capture.tracing import Owner, Tracing, unrepeatable
from nnframe.compiler.executor import Executable
from nnframe.compiler.ir import Ref, Symbolic
from nnframe.compiler.passes.pipeline import optimize
from nnframe.compiler.recorder import ref
from nnframe.core import dtypes
from nnframe.core.dispatch import allocate
from nnframe.core.modes import is_tracing, thread, using
from nnframe.core.node import Edge, Leaf, Node, Partial
from nnframe.core.spec import dense
from nnframe.core.storage import Storage
from nnframe.core.tape import already_freed
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError
from nnframe.sparse.coo import SparseCOOTensor, form_of, from_parts, parts_of


def _exits(trace: Tracing, output: Tensor) -> dict[Edge, Owner | None]:
    """Return the edges by which gradients of `output` leave the trace; none if it is freed."""
    exits: dict[Edge, Owner | None] = {}
    seen, stack = set(), [output._current_edge()]
    while stack:
        if (edge := stack.pop()) is None or edge in seen:
            continue
        seen.add(edge)
        node = edge[0]
        if isinstance(node, Leaf):
            tensor = node.retained[0]() if node.retained else None
            if tensor is not None and (owner := trace.owner(tensor)) is not None:
                exits[edge] = owner
        elif node.serial < trace.began:
            exits[edge] = None
        elif getattr(node, "saved", ()) is None and not getattr(node, "recompute", None):
            return {}
        else:
            stack += node.edges
    return exits


class BackwardProgram:
    """The VJP of a traced function, recorded by running its tape right after the trace."""

    def __init__(self, trace: Tracing, outputs: Sequence[Tensor]) -> None:
        reached = {i: exits for i, x in enumerate(outputs) if (exits := _exits(trace, x))}
        self.exits = {edge: owner for exits in reached.values() for edge, owner in exits.items()}
        self.reaches = {i: [edge in exits for edge in self.exits] for i, exits in reached.items()}
        self.specs = [outputs[i]._spec.like() for i in reached]
        self.error: str | None = None
        self.residuals: list[Ref] = []
        if not reached:
            return
        start, given = len(trace.instructions), len(trace.given)
        beyond = {node for node, _ in self.exits}
        found: dict[Edge, Tensor] = {}
        with using(grad=False), trace.watching(None, ()):
            seeds = [allocate(spec) for spec in self.specs]
            edges = [edge for i in reached if (edge := outputs[i]._edge)]
            try:
                found = walk(list(zip(edges, seeds)), self.exits, False, False, beyond)
                # A sparse one holds the forward pass's indices, which stay only if they are read.
                found |= {edge: g.clone() for edge, g in found.items() if g.is_sparse}
            except AutogradError as error:
                self.error = str(error)  # as in eager mode, it only matters if backward is called
            for place, _ in trace.guards.changes():
                raise unrepeatable(f"{place.name} in a hook or a backward method")
        self.instructions = [] if self.error else trace.instructions[start:]
        del trace.instructions[start:], trace.lines[start:]
        self.origins = trace.origins
        self.forms = [form_of(found.get(edge)) for edge in self.exits]
        self.outputs = [ref(part) for edge in self.exits for part in parts_of(found.get(edge))]
        self.seeds = [seed._storage for seed in seeds]

        made = {r.storage for step in trace.instructions for r in step.outputs}
        read = {
            r.storage: r.spec
            for step in self.instructions
            for r in step.inputs
            if not r.spec.immediate
        }
        self.arguments = {i: s for i, s in enumerate(trace.given[:given]) if s in read}
        self.captured = [storage for storage in read if not isinstance(storage, Symbolic)]
        kept = [
            s
            for s in read
            if s in made and isinstance(s, Symbolic) and s not in self.arguments.values()
        ]
        self.residuals = [Ref(s, 0, dense((s.nbytes,), dtypes.uint8, read[s].device)) for s in kept]

    @cached_property
    def executable(self) -> Executable:
        moving = [*self.arguments.values(), *self.seeds]
        given = [*moving, *(residual.storage for residual in self.residuals)]
        return Executable(self.instructions, given, self.outputs, optimize, moving, self.origins)


class CompiledBackward(Node):
    """The tape's node for one call of a compiled function."""

    def __init__(
        self,
        reverse: BackwardProgram,
        given: Sequence[Tensor],
        outputs: Sequence[Tensor],
        residuals: Sequence[Tensor],
    ) -> None:
        self.reverse = reverse
        owners = (
            (edge, given[x] if isinstance(x, int) else x) for edge, x in reverse.exits.items()
        )
        super().__init__(
            [edge if x is None else x._current_edge() for edge, x in owners], reverse.specs
        )
        arguments = [given[i].detach() for i in reverse.arguments]
        self.saved: tuple[list[Tensor], Sequence[Tensor]] | None = (arguments, residuals)
        self.versions = [storage.version for storage in self._storages(arguments, residuals)]
        for place, i in enumerate(reverse.reaches):
            outputs[i]._edge = (self, place)

    def _storages(self, arguments: Sequence[Tensor], residuals: Sequence[Tensor]) -> list[Storage]:
        return [*(x._storage for x in (*arguments, *residuals)), *self.reverse.captured]

    def backward(
        self, grads: list[Tensor | None], needs: tuple[bool, ...]
    ) -> list[Tensor | Partial | None]:
        reverse = self.reverse
        if self.saved is None:
            raise already_freed(self)
        if reverse.error:
            raise AutogradError(reverse.error)
        if thread.grad or is_tracing():
            raise AutogradError(
                "a compiled function's backward cannot itself be differentiated or traced. "
                "Compile the whole step, with that backward inside it."
            )
        if self.versions != [storage.version for storage in self._storages(*self.saved)]:
            raise AutogradError(
                "a tensor that a compiled function's backward needs was modified by an inplace "
                "operation after the forward pass. Write to a .clone() of it, or after backward()."
            )
        seeds = [
            g if g is not None and g._spec is spec else allocate(spec).copy_(0 if g is None else g)
            for g, spec in zip(grads, reverse.specs)
        ]
        results = iter(reverse.executable([*self.saved[0], *seeds, *self.saved[1]]))
        found = [from_parts(form, results) for form in reverse.forms]
        sent = [g._for_the_tape() if isinstance(g, SparseCOOTensor) else g for g in found]
        ways = [way for way, g in zip(reverse.reaches.values(), grads) if g is not None]
        return [g if any(reached) else None for g, *reached in zip(sent, *ways)]

    def release(self) -> None:
        self.saved = None
