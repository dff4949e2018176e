"""Recorded instructions as a function from tensors to tensors."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import zip_longest

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.origins import Origins
from nnframe.compiler.replay import Replay
from nnframe.core import hidden, writes
from nnframe.core.backend import Memory, backend_of
from nnframe.core.device import Device
from nnframe.core.modes import observers, using
from nnframe.core.scope import current_origin
from nnframe.core.storage import Storage, pin, unpin
from nnframe.core.tensor import Tensor, wrap

SPARE_SETS = 3


class _Results:
    """Makes the storages for some of a program's results."""

    def __init__(self, devices: Mapping[Storage, Device]) -> None:
        self.kinds = [(backend_of(device), s.nbytes, s.spec) for s, device in devices.items()]
        # Sets of memory that the program owns, each with the storages that it is lent to.
        self.spares: list[tuple[list[Memory], list[weakref.ref[Storage]]]] = []

    def _allocate(self) -> list[Memory]:
        return [backend.allocate(nbytes or 1) for backend, nbytes, _ in self.kinds]

    def _storages(self, blocks: Sequence[Memory]) -> list[Storage]:
        return [Storage(block, block.ptr, *kind[1:]) for block, kind in zip(blocks, self.kinds)]

    def fresh(self) -> list[Storage]:
        storages = self._storages(self._allocate())
        for storage, (backend, _, _) in zip(storages, self.kinds):
            if backend.allocator is not None:
                backend.allocator.register(storage)
        return storages

    def lent(self) -> list[Storage]:
        """Lend a set whose borrowers have died, so that a graph meets addresses that it knows."""
        for spare in self.spares:
            if not any(map(operator.call, spare[1])):
                break
        else:
            self.spares[SPARE_SETS - 1 :] = [spare := (self._allocate(), [])]
        storages = self._storages(spare[0])
        spare[1][:] = map(weakref.ref, storages)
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
        self.pins = any(backend_of(ref.spec.device).allocator for ref in used)
        if moving is not None:  # its graphs hold the addresses of what it captured
            pin(self.captured)
            weakref.finalize(self, unpin, self.captured).atexit = False
        self.is_chained = moving is not None

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        for slot in self.written_given:
            if tensors[slot]._storage.readonly:
                raise writes.read_only("a compiled function")
        if hidden.live_exports:
            hidden.fetch([*tensors, *(hidden.whole(s) for s in self.captured if s.spec)])
        storages = [x._storage for x in tensors] + self.captured
        pinned = storages[: len(tensors) if self.is_chained else None] if self.pins else []
        pin(pinned)
        try:
            with self.lock:
                storages += (made := self.fresh.fresh())
                if self.pins:
                    pin(made)
                    pinned += made
                if self.steady.kinds:
                    storages += self.steady.lent()
                self._run(storages, [x._offset for x in tensors])
        finally:
            unpin(pinned)
        given = len(tensors)
        if hidden.live_exports:
            wholes = (storages[slot] for slot in self.written if slot >= given)
            hidden.store([tensors[slot] for slot in self.written_given])
            hidden.store(hidden.whole(storage) for storage in wholes if storage.spec)
        if hidden.live_mirrors:
            with using(grad=False):
                for slot in self.written:
                    writes.update_mirrors(storages[slot])
        return [
            wrap(storages[slot], spec, offset + tensors[slot]._offset if slot < given else offset)
            for slot, spec, offset in self.outputs
        ]

    def _run(self, storages: list[Storage], offsets: list[int]) -> None:
        for slot in self.written:
            storages[slot].version += 1
        if observers:
            starts = list(zip_longest(storages, offsets, fillvalue=0))
            self.replay.run_observed(starts, self.origins, current_origin())  # type: ignore[arg-type]
        else:
            addresses = [storage.resident_address or storage.address for storage in storages]
            addresses[: len(offsets)] = map(operator.add, addresses, offsets)
            self.replay.run(addresses)
