"""One entry in a compiled function's cache: a program, its guards and its side effects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from nnframe._utils.pytree import (
    set_child,
    tree_containers,
    tree_leaves,
    tree_map_only,
    tree_structure,
)
from nnframe.compiler.capture.backward import BackwardProgram, CompiledBackward
from nnframe.compiler.capture.guards import Change
from nnframe.compiler.capture.signature import signature
from nnframe.compiler.capture.tracing import Tracing
from nnframe.compiler.executor import Executable
from nnframe.compiler.ir import Symbolic
from nnframe.compiler.passes.pipeline import optimize
from nnframe.compiler.recorder import overlaps, ref
from nnframe.core import edits, hidden
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.sparse.coo import form_of, from_parts, parts_of


def fingerprint(trace: Tracing) -> list[Hashable]:
    """Return what two traces must agree in: each instruction, and last what they return."""
    numbers: dict[Storage, int] = {storage: i for i, storage in enumerate(trace.given)}

    def identity(storage: Storage) -> Hashable:
        if isinstance(storage, Symbolic):
            return numbers.setdefault(storage, len(numbers))
        return storage.literal or (storage.address, storage.nbytes)

    steps = [
        (
            step.op,
            step.attrs,
            *(
                (identity(s), at, spec.shape, spec.strides, spec.dtype)
                for s, at, spec in step.operands
            ),
        )
        for step in trace.instructions
    ]
    outputs = tree_leaves(trace.result, Tensor)
    layout = tree_map_only(Tensor, lambda _: None, trace.result)
    return [*steps, (signature(layout, []), *(identity(x._storage) for x in outputs))]


class CacheEntry:
    """An optimized trace, with what it takes to check a call against it and to replay it."""

    def __init__(self, trace: Tracing, keep_fingerprint: bool) -> None:
        self.fingerprint = fingerprint(trace) if keep_fingerprint else []
        self.guards, self.read_grads = trace.guards, trace.read_grads
        self.inputs = list(trace.inputs.values())
        self.state = signature([place.get() for place in self.inputs], [])
        self.overlaps = overlaps(trace.real)

        self.places = [place for place, _ in trace.stores]
        self.entries = [(i, key) for i, key, _ in trace.entries]
        self.thawed = trace.thawed
        produced = (trace.result, [x[-1] for x in (*trace.stores, *trace.entries)])
        returned = tree_leaves(produced, Tensor)
        self.aliases, returned = trace.aliases, [*returned, *trace.aliases.take_extras()]
        self.count = len(returned)
        self.set_grads = [(owner, form_of(grad)) for owner, grad in trace.grads]
        self.reverse = BackwardProgram(trace, returned)
        grads = [part for _, grad in trace.grads for part in parts_of(grad)]
        outputs = [*map(ref, returned), *self.reverse.residuals, *map(ref, grads)]
        moving = [
            *trace.given[: len(trace.real)],
            *(x._storage for x in returned if isinstance(x._storage, Symbolic)),
        ]
        self.executable = Executable(
            trace.instructions, trace.given, outputs, optimize, moving, trace.origins
        )
        self.captured = set(self.executable.captured)
        self.guards.watch_storages(self.captured)
        result, stored = tree_map_only(Tensor, lambda x: x.detach(), produced)  # lets the tape go
        self.result_structure = tree_structure(result, Tensor)
        self.stored_structure = tree_structure(stored, Tensor) if stored else None

    def bind(self, arguments: list[Tensor]) -> list[Tensor] | str | Change:
        """Return the tensors to run on, or else the reason why this entry does not fit the call."""
        tensors = list(arguments)
        if self.inputs and signature([place.get() for place in self.inputs], tensors) != self.state:
            return f"{' or '.join(place.name for place in self.inputs)} changed its shape"
        if overlaps(tensors) != self.overlaps:
            return "its arguments share memory in another way"
        for owner, form in self.read_grads:
            grad = (tensors[owner] if isinstance(owner, int) else owner)._grad
            if form_of(grad) != form:
                return "a .grad that it reads was set or cleared"
            tensors += parts_of(grad)
        return self.guards.failure() or tensors

    def is_aliased(self, tensors: Sequence[Tensor]) -> bool:
        """Return whether the program would write memory with an alias that it did not trace."""
        storages = [x._storage for x in tensors]
        if hidden.live_mirrors:
            every = [*storages, *self.executable.captured]
            origins = {storage: hidden.origin(storage) for storage in every}
            sizes = Counter(origins.values())
            if any(sizes[origins[every[slot]]] > 1 for slot in self.executable.written):
                return True
        if self.captured.isdisjoint(storages) and (
            self.overlaps or len(set(storages)) == len(storages)
        ):
            return False
        storages += self.executable.captured
        return any(storages.count(storages[slot]) > 1 for slot in self.executable.written)

    def run(self, tensors: Sequence[Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
        for i in self.thawed:
            tensors[i].requires_grad_()
        owners = [
            tensors[owner] if isinstance(owner, int) else owner for owner, _ in self.set_grads
        ]
        for owner in owners:
            owner._grad = None  # so that its memory can take the new one
        outputs = self.executable(tensors)
        first_grad = self.count + len(self.reverse.residuals)
        grads = iter(outputs[first_grad:])
        for owner, (_, form) in zip(owners, self.set_grads):
            owner._grad = from_parts(form, grads)
        if self.reverse.reaches:
            CompiledBackward(self.reverse, tensors, outputs, outputs[self.count : first_grad])
        self.aliases.restore(outputs)
        result = self.result_structure.build(leaves := iter(outputs))
        if self.stored_structure is None:
            return result
        values = self.stored_structure.build(leaves)
        for place, value in zip(self.places, values):
            place.set(value)
        passed = tree_containers([args, kwargs]) if self.entries else []
        for (i, key), value in zip(self.entries, values[len(self.places) :]):
            set_child(passed[i], key, value)
        edits.note()
        return result
