"""Recorded instructions as a function from tensors to tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from nnframe.core.device import Device
from nnframe.core.kernel import Memory, backend_of
from nnframe.core.mode import using
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.writes import read_only, update_mirrors
from nnframe.recorder.program import Instruction, Program, Ref, Symbolic
from nnframe.recorder.replay import Replay

SPARE_BLOCKS = 3


class _Source:
    """Where a result's memory comes from.

    One that is `steady` hands a block out again once nothing holds it, so that a captured graph
    meets the addresses that it knows.
    """

    def __init__(self, nbytes: int, device: Device, steady: bool) -> None:
        self.nbytes, self.allocate, self.steady = nbytes, backend_of(device).allocate, steady
        self.blocks: list[tuple[Memory, weakref.ref[Storage]]] = []

    def __call__(self) -> Storage:
        for i, (memory, holder) in enumerate(self.blocks):
            if holder() is None:
                storage = Storage(memory, memory.ptr, self.nbytes)
                self.blocks[i] = (memory, weakref.ref(storage))
                return storage
        memory = self.allocate(self.nbytes or 1)
        storage = Storage(memory, memory.ptr, self.nbytes)
        if self.steady:
            self.blocks[SPARE_BLOCKS - 1 :] = [(memory, weakref.ref(storage))]
        return storage


class Executable:
    """Call it with a tensor for each of `given`; it returns one for each of `outputs`.

    `moving` has the storages among those whose addresses differ from call to call. With it, the
    program is chained; without it, launched one by one.
    """

    def __init__(
        self,
        instructions: list[Instruction],
        given: Sequence[Storage],
        outputs: Sequence[Ref],
        optimize: Callable[[Program], Program],
        moving: Sequence[Storage] | None = None,
    ) -> None:
        used = [ref for step in instructions for ref in step.operands if not ref.spec.immediate]
        self.captured = list(
            {r.storage: 0 for r in (*used, *outputs) if not isinstance(r.storage, Symbolic)}
        )
        outer = frozenset([*given, *self.captured])
        made = {ref.storage: ref.spec.device for ref in outputs if ref.storage not in outer}
        self.sources = [
            _Source(s.nbytes, d, moving is not None and s not in moving) for s, d in made.items()
        ]
        slots = {storage: slot for slot, storage in enumerate([*given, *self.captured, *made])}
        self.outputs = [(slots[storage], spec, offset) for storage, offset, spec in outputs]

        self.traced = Program(instructions, outer, frozenset(made))
        self.program = optimize(self.traced)
        self.written = [slots[storage] for storage in outer if self.program.writers[storage]]
        self.replay = Replay(
            self.program, slots, None if moving is None else {slots.get(s, -2) for s in moving}
        )

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        found = [*self.captured, *[source() for source in self.sources]]
        storages = [x._storage for x in tensors] + found
        written = [storages[slot] for slot in self.written]
        for storage in written:
            if storage.readonly:
                raise read_only("a compiled function")
            storage.version += 1
        self.replay.run(
            [x._storage.address + x._offset for x in tensors] + [s.address for s in found]
        )
        for storage in written:
            if storage.mirror or storage.mirrors:
                with using(grad=False):
                    update_mirrors(storage)
        given = len(tensors)
        return [
            wrap(storages[slot], spec, offset + tensors[slot]._offset if slot < given else offset)
            for slot, spec, offset in self.outputs
        ]
