"""A compiled segment, which runs on the storages of any segment that has the same log."""

from __future__ import annotations

import struct
from typing import Any

from nnframe.compiler.capture.lowering import Lowering
from nnframe.compiler.origins import Origins
from nnframe.compiler.passes.pipeline import optimize
from nnframe.compiler.replay import Arenas, Replay
from nnframe.core import dtypes
from nnframe.core.device import CPU, Device
from nnframe.core.modes import observers
from nnframe.core.primitives import TRANSFER, Transfer
from nnframe.core.runtime.backend import Backend, Memory, Repeat, backend_of
from nnframe.core.runtime.capi import weak_reference
from nnframe.core.runtime.native import Words, new_words
from nnframe.core.runtime.plan import plan_for
from nnframe.core.runtime.segment import UNBORN, Segment, give_memory
from nnframe.core.scope import current_origin
from nnframe.core.spec import ALIGNMENT, dense
from nnframe.core.storage import Storage, host_array, pinned, register, unpin

MAX_LOANS = 3  # for each result, as a model may be called several times before backward
MAX_REPEATS = 8  # sets of addresses


class NumberTable:
    """The numbers that change from call to call, in a device's memory, where a graph finds them."""

    def __init__(self, device: Device, count: int) -> None:
        spec = dense((count * ALIGNMENT,), dtypes.uint8, CPU)
        self.layout = struct.Struct(f"Q{ALIGNMENT - 8}x" * count)
        self.memory, self.host = (backend_of(d).allocate(spec.nbytes) for d in (device, CPU))
        self.storage = Storage(self.memory, self.memory.ptr, spec.nbytes)
        self.upload = None
        if device is not CPU:
            self.upload = plan_for(TRANSFER, Transfer(device, True), None, spec).kernel.launch
        self.numbers: list[int] = []
        self.array: Any = host_array(None, (self.host if self.upload else self.memory).ptr, spec)

    def fill(self, numbers: list[int]) -> Storage:
        if numbers != self.numbers:
            self.numbers = []
            self.layout.pack_into(self.array, 0, *numbers)
            if self.upload is not None:
                self.upload(self.host.ptr, self.memory.ptr)
            self.numbers = numbers
        return self.storage


class Loan:
    """A block that a program lends to one result after another."""

    def __init__(self, block: Memory, borrower: Storage) -> None:
        self.block, self.address, self.borrower = block, block.ptr, weak_reference(borrower)

    def give_away(self, backend: Backend) -> None:
        borrower = self.borrower()
        if borrower is not None and borrower.pager is None:
            register(borrower, backend.pager)


class CompiledSegment:
    """`results` are the slots of the placeholders that were still referenced at the flush."""

    def __init__(
        self, segment: Segment, results: list[int], varying: list[int], arenas: Arenas
    ) -> None:
        self.actions, self.operands = segment.actions, segment.operands
        self.specs, self.results = segment.specs, results
        self.numbers, self.varying = segment.numbers, varying
        lowering = Lowering(segment, results, varying)
        self.traced, self.positions = lowering.program, lowering.positions
        self.origins: Origins | None = None
        self.runs = 0
        self.digest = 0  # its key in the history

        self.given = [slot for slot, spec in enumerate(self.specs) if spec is None] + results
        self.slots = [lowering.slots[slot] for slot in self.given]
        self.tables = [NumberTable(device, len(varying)) for device in lowering.tables]
        places = {s: i for i, s in enumerate([*self.slots, *lowering.tables.values()])}
        self.replay = Replay(optimize(self.traced), places, frozenset(self.slots), arenas)
        self.backends = [backend_of(self.specs[slot].device) for slot in results]  # type: ignore[union-attr]
        self.kinds = [(own.allocation, own.pager, own.is_asynchronous) for own in self.backends]
        self.pins = any(backend_of(device).allocator for device in set(self.replay.devices))
        self.loans: list[list[Loan]] = []  # for each result, once any has borrowed
        self.arenas = arenas
        self.repeats: dict[int, tuple[Words, Repeat]] = {}  # by the digest of their addresses

    def matches(self, segment: Segment, results: list[int]) -> bool:
        if not self.operands.equals(segment.operands) or self.actions != segment.actions:
            return False
        return self.specs == segment.specs and self.results == results

    def changed_numbers(self, segment: Segment) -> list[int]:
        """Return the positions of the numbers that are built in, but differ in this segment."""
        numbers = segment.numbers
        for i in self.varying:
            self.numbers[i] = numbers[i]
        if self.numbers == numbers:
            return []
        return [i for i in range(len(numbers)) if numbers[i] != self.numbers[i]]

    def run(self, segment: Segment) -> None:
        storages = [segment.storages[slot] for slot in self.given]
        first = len(storages) - len(self.results)
        held = pinned(storages) if self.pins else []
        try:
            for i in range(len(self.results)):
                self._provide(i, storages[first + i])
            for table in self.tables:
                storages = [*storages, table.fill([segment.numbers[i] for i in self.varying])]
            if observers:
                starts = [(storage, storage.slot_offset) for storage in storages]
                self.replay.run_observed(starts, self._origins(segment), current_origin())
            else:
                self._launch(storages)
        except BaseException:
            for storage in storages[first : first + len(self.results)]:
                storage.owner, storage.resident_address, storage.pager = None, 0, UNBORN
            raise
        finally:
            unpin(held)
        self.runs += 1

    def _launch(self, storages: list[Storage]) -> None:
        key = new_words()
        for storage in storages:
            key.add(_start(storage))
        key.add(self.arenas.moves)
        known = self.repeats.get(key.digest())
        if known is not None and key.equals(known[0]) and known[1]():
            return
        repeat = self.replay.run([_start(storage) for storage in storages])
        if repeat is not None:
            if len(self.repeats) == MAX_REPEATS:
                self.repeats.clear()
            self.repeats[key.digest()] = key, repeat

    def _provide(self, i: int, storage: Storage) -> None:
        """Give a result its memory.

        On a GPU, gradients and saved activations borrow the block of a predecessor that has died,
        so that a graph meets addresses that it knows. A borrower is not evicted.
        """
        allocation, pager, lends = self.kinds[i]
        if not (lends and (storage.claimed or storage.is_saved)):
            return give_memory(storage, allocation, pager)
        if not self.loans:
            self.loans = [[] for _ in self.results]
        loans = self.loans[i]
        for loan in loans:
            if loan.borrower() is None:
                loan.borrower = weak_reference(storage)
                break
        else:
            if len(loans) == MAX_LOANS:
                loans.pop().give_away(self.backends[i])
            loan = Loan(allocation.function(storage.nbytes or 1), storage)
            loans.append(loan)
        storage.owner, storage.resident_address, storage.pager = loan.block, loan.address, None

    def end_loans(self) -> None:
        """Free the blocks that wait for a borrower, and leave the others to theirs."""
        for loans, backend in zip(self.loans, self.backends):
            for loan in loans:
                loan.give_away(backend)
        self.loans = []

    def _origins(self, segment: Segment) -> Origins:
        if segment.origins:
            self.origins = Origins()
            for step, at in zip(self.traced.instructions, self.positions):
                if at in segment.origins:
                    self.origins.note(step, segment.origins[at])
        return self.origins or Origins()


def _start(storage: Storage) -> int:
    address = storage.resident_address
    if not address:
        address = storage.address
    return address + storage.slot_offset
