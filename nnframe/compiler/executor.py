"""Recorded instructions as a function from tensors to tensors."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.origins import Origins
from nnframe.compiler.replay import Replay
from nnframe.core import hidden, writes
from nnframe.core.backend import Memory, backend_of
from nnframe.core.device import Device
from nnframe.core.hidden import live_exports
from nnframe.core.launch import address_of
from nnframe.core.modes import observers, using
from nnframe.core.native import allocate_storage
from nnframe.core.scope import current_origin
from nnframe.core.storage import Storage, new_storage, pin, pinned, register, unpin
from nnframe.core.tensor import Tensor, wrap

SPARE_SETS = 3


class _Results:
    """Makes the storages for some of a program's results."""

    def __init__(self, devices: Mapping[Storage, Device]) -> None:
        backends = {storage: backend_of(device) for storage, device in devices.items()}
        self.kinds = [(own.allocation, own.pager, s.nbytes, s.spec) for s, own in backends.items()]
        # Sets of memory that the program owns, each with the storages that it is lent to.
        self.spares: list[tuple[list[Memory], list[weakref.ref[Storage]]]] = []

    def add_fresh(self, storages: list[Storage], held: list[Storage]) -> None:
        for allocation, pager, nbytes, spec in self.kinds:
            storages.append(storage := allocate_storage(allocation, nbytes, spec))
            if pager is not None:
                pin(storage)
                held.append(register(storage, pager))

    def add_lent(self, storages: list[Storage]) -> None:
        """Lend a set whose borrowers have died, so that a graph meets addresses that it knows."""
        for blocks, borrowers in self.spares:  # noqa: B007 (the loop picks one)
            if not any(map(operator.call, borrowers)):
                break
        else:
            blocks, borrowers = [take.function(n or 1) for take, _, n, _ in self.kinds], []
            self.spares[SPARE_SETS - 1 :] = [(blocks, borrowers)]
        borrowers.clear()
        for memory, (_, _, nbytes, spec) in zip(blocks, self.kinds):
            storages.append(storage := new_storage(memory, memory.ptr, nbytes, spec))
            borrowers.append(weakref.ref(storage))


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
        self.lock = None if moving is None else threading.Lock()
        self.pins = any(backend_of(ref.spec.device).allocator for ref in used)
        if moving is not None:  # its graphs hold the addresses of what it captured
            weakref.finalize(self, unpin, pinned(self.captured)).atexit = False

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self.run(list(tensors))

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        storages = [x._storage for x in tensors]
        for slot in self.written_given:
            storage = storages[slot]
            if storage.readonly:
                raise writes.read_only("a compiled function")
        if live_exports:
            hidden.fetch([*tensors, *[hidden.whole(s) for s in self.captured if s.spec]])
        held = []
        if self.pins:
            held = pinned(storages + self.captured if self.lock is None else storages.copy())
        storages += self.captured
        try:
            if self.lock is None:
                self._launch(tensors, storages, held)
            else:
                with self.lock:
                    self._launch(tensors, storages, held)
        finally:
            unpin(held)
        self._share_writes(tensors, storages)
        results = []
        for slot, spec, offset in self.outputs:
            start = tensors[slot]._offset if slot < len(tensors) else 0
            results.append(wrap(storages[slot], spec, start + offset))
        return results

    def _launch(self, tensors: list[Tensor], storages: list[Storage], held: list[Storage]) -> None:
        self.fresh.add_fresh(storages, held)
        if self.steady.kinds:
            self.steady.add_lent(storages)
        for slot in self.written:
            storage = storages[slot]
            storage.version += 1
        if observers:
            starts = list(zip_longest(storages, [x._offset for x in tensors], fillvalue=0))
            self.replay.run_observed(starts, self.origins, current_origin())  # type: ignore[arg-type]
            return
        addresses = [address_of(x) for x in tensors]
        for slot in range(len(tensors), len(storages)):
            storage = storages[slot]
            addresses.append(storage.resident_address or storage.address)
        self.replay.run(addresses)

    def _share_writes(self, tensors: list[Tensor], storages: list[Storage]) -> None:
        """Repeat the program's writes on exports and mirrors."""
        for slot in self.written:
            storage = storages[slot]
            if live_exports and slot < len(tensors):
                hidden.store([tensors[slot]])
            elif live_exports and storage.spec:
                hidden.store([hidden.whole(storage)])
            if storage.mirror is not None or storage.mirrors is not None:
                with using(grad=False):
                    writes.update_mirrors(storage)
