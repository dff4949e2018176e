"""Recorded instructions as a function from tensors to tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.origins import Origins
from nnframe.compiler.replay import Replay
from nnframe.core import hidden, writes
from nnframe.core.hidden import live_exports
from nnframe.core.modes import current_thread, observers, using
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.launch import address_of
from nnframe.core.runtime.native import allocate_storage
from nnframe.core.runtime.segment import defer, is_any_shared, placeholder
from nnframe.core.scope import Origin, current_origin
from nnframe.core.storage import Storage, pin, pinned, register, unpin
from nnframe.core.tensor import Tensor, wrap


class Executable:
    """Call it with a tensor for each of `given`; it returns one for each of `outputs`.

    Its operands are those tensors, the real storages that it has captured, and the storages that it
    makes. Inside a compiled function it is one step of the segment.
    """

    def __init__(
        self,
        instructions: list[Instruction],
        given: Sequence[Storage],
        outputs: Sequence[Ref],
        optimize: Callable[[Program], Program],
    ) -> None:
        used = [ref for step in instructions for ref in step.operands if not ref.spec.immediate]
        real = {r.storage: r.spec for r in (*used, *outputs) if not isinstance(r.storage, Symbolic)}
        self.captured = [wrap(storage, storage.spec or spec) for storage, spec in real.items()]
        outer = frozenset([*given, *real])
        made = {ref.storage: ref.spec.device for ref in outputs if ref.storage not in outer}
        self.made: list[tuple[Any, Any, int, Any]] = [
            (backend_of(device).allocation, backend_of(device).pager, storage.nbytes, storage.spec)
            for storage, device in made.items()
        ]
        self.slots = {storage: slot for slot, storage in enumerate([*given, *real, *made])}
        self.arity = len(self.slots)
        self.outputs = [(self.slots[storage], spec, offset) for storage, offset, spec in outputs]

        self.traced = Program(instructions, outer, frozenset(made))
        self.written = [self.slots[storage] for storage in outer if self.traced.writers[storage]]
        self.pins = any(backend_of(ref.spec.device).allocator for ref in used)
        self.profile: Any = None  # the compiler's estimate of it
        self.optimize = optimize
        self.replay: Replay | None = None  # a step that is only ever inlined needs none

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        operands, deferral = tensors + self.captured, current_thread().deferral
        for slot in self.written:
            x = operands[slot]
            if x._storage.readonly:
                raise writes.read_only("a fused op")
        if deferral is None or is_any_shared(operands):
            self._allocate_and_launch(operands)
        else:
            for _, _, nbytes, spec in self.made:
                operands.append(wrap(placeholder(spec, nbytes), spec))
            defer(deferral, self, operands, [])
        for slot in self.written:
            x = operands[slot]
            x._storage.version += 1
            if x._storage.mirror is not None or x._storage.mirrors is not None:
                with using(grad=False):
                    writes.update_mirrors(x._storage)
        results = []
        for slot, spec, offset in self.outputs:
            x = operands[slot]
            results.append(wrap(x._storage, spec, x._offset + offset))
        return results

    def _allocate_and_launch(self, operands: list[Tensor]) -> None:
        if live_exports:
            hidden.fetch(operands)
        held = pinned([x._storage for x in operands]) if self.pins else []
        try:
            for allocation, pager, nbytes, spec in self.made:
                storage = allocate_storage(allocation, nbytes, spec)
                if pager is not None:
                    pin(storage)
                    held.append(register(storage, pager))
                operands.append(wrap(storage, spec))
            self.launch(operands, None)
        finally:
            unpin(held)
        if live_exports:
            hidden.store([operands[slot] for slot in self.written])

    def launch(self, operands: list[Tensor], origin: Origin | None) -> None:
        """Run on all operands, which the caller keeps from being evicted."""
        if self.replay is None:
            self.replay = Replay(self.optimize(self.traced), self.slots)
        if observers:
            starts = [(x._storage, x._offset) for x in operands]
            self.replay.run_observed(starts, Origins(), origin or current_origin())
        else:
            self.replay.run([address_of(x) for x in operands])
