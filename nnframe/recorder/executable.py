"""Recorded instructions as a function from tensors to tensors."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from weakref import WeakSet

from nnframe.core import hidden, writes
from nnframe.core.device import Device
from nnframe.core.kernel import backend_of
from nnframe.core.mode import using
from nnframe.core.origin import here, landmark
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.watching import watchers
from nnframe.recorder.origins import Origins
from nnframe.recorder.program import Instruction, Program, Ref, Symbolic
from nnframe.recorder.replay import Replay

SPARE_SETS = 3
chained: WeakSet[Executable] = WeakSet()  # their graphs hold the addresses of what they captured


class _Results:
    """Makes the storages for some of a program's results."""

    def __init__(self, devices: Mapping[Storage, Device]) -> None:
        self.sizes = [(backend_of(device).allocate, s) for s, device in devices.items()]
        self.spares: list[tuple[list[Storage], int]] = []

    def fresh(self) -> list[Storage]:
        return [
            Storage(memory := allocate(s.nbytes or 1), memory.ptr, s.nbytes, s.spec)
            for allocate, s in self.sizes
        ]

    def reused(self) -> list[Storage]:
        """Earlier ones if nothing holds them now, so that a graph meets addresses that it knows."""
        for storages, unheld in self.spares:
            if sum(map(sys.getrefcount, storages)) == unheld:
                for storage in storages:
                    storage.claimed, storage.shared, storage.export = False, False, None
                return storages
        storages = self.fresh()
        self.spares[SPARE_SETS - 1 :] = [(storages, sum(map(sys.getrefcount, storages)))]
        return storages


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
        origins: Origins | None = None,
    ) -> None:
        self.origins = origins or Origins()
        used = [ref for step in instructions for ref in step.operands if not ref.spec.immediate]
        real = (ref.storage for ref in (*used, *outputs) if not isinstance(ref.storage, Symbolic))
        self.captured = list(dict.fromkeys(real))
        outer = frozenset([*given, *self.captured])
        made = {ref.storage: ref.spec.device for ref in outputs if ref.storage not in outer}
        fresh = {s: device for s, device in made.items() if moving is None or s in moving}
        steady = {s: device for s, device in made.items() if s not in fresh}
        self.fresh, self.steady = _Results(fresh), _Results(steady)
        slots = {s: slot for slot, s in enumerate([*given, *self.captured, *fresh, *steady])}
        self.outputs = [(slots[storage], spec, offset) for storage, offset, spec in outputs]

        self.traced = Program(instructions, outer, frozenset(made))
        self.program = optimize(self.traced)
        self.written = [slots[storage] for storage in outer if self.program.writers[storage]]
        self.written_given = [slot for slot in self.written if slot < len(given)]
        self.replay = Replay(self.program, slots, moving)
        # For the arena and the results that are reused, which only a chained program has.
        self.lock = nullcontext() if moving is None else threading.Lock()
        if moving is not None:
            chained.add(self)

    @landmark("launch")
    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        for slot in self.written_given:
            if tensors[slot]._storage.readonly:
                raise writes.read_only("a compiled function")
        if hidden.live_exports:
            hidden.fetch([*tensors, *(hidden.whole(s) for s in self.captured if s.spec)])
        with self.lock:
            found = self.captured + self.fresh.fresh()
            if self.steady.sizes:
                found += self.steady.reused()
            storages = [x._storage for x in tensors] + found
            for slot in self.written:
                storages[slot].version += 1
            if watchers and (self not in chained or any(x.splits for x in watchers)):
                offsets = [x._offset for x in tensors] + [0] * len(found)
                self.replay.show(list(zip(storages, offsets)), self.origins, here())
            else:
                addresses = [x._storage.address + x._offset for x in tensors]
                self.replay.run(addresses + [storage.address for storage in found])
        given = len(tensors)
        if hidden.live_exports:
            wholes = (storages[slot] for slot in self.written if slot >= given)
            hidden.store([tensors[slot] for slot in self.written_given])
            hidden.store(hidden.whole(storage) for storage in wholes if storage.spec)
        if hidden.live_mirrors:
            with using(grad=False):
                for slot in self.written:
                    hidden.update_mirrors(storages[slot])
        return [
            wrap(storages[slot], spec, offset + tensors[slot]._offset if slot < given else offset)
            for slot, spec, offset in self.outputs
        ]
