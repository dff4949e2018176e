"""A program with its kernels prepared and its memory planned, ready to run on any addresses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, partial
from itertools import groupby

from nnframe.compiler.ir import Program, Ref
from nnframe.compiler.memory_plan import Arena, LiveRange
from nnframe.compiler.origins import Origins
from nnframe.compiler.schedule import dependencies, extents
from nnframe.core.device import Device
from nnframe.core.dispatch import launch_observed
from nnframe.core.modes import LaunchEvent
from nnframe.core.runtime.backend import Backend, Launch, Memory, Repeat, Runner, backend_of
from nnframe.core.runtime.launch import LaunchList
from nnframe.core.runtime.plan import device_of, prepare
from nnframe.core.scope import Origin
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap

TINY = 512  # bytes


class Arenas:
    """The memory for the temporaries of programs that never run at the same time.

    Each queue of each device has one block, which grows to the largest need.
    """

    def __init__(self) -> None:
        self._blocks: dict[Hashable, tuple[Memory, int, int]] = {}  # with its address and size
        self.moves = 0

    def address(self, backend: Backend, nbytes: int) -> int:
        key = backend, backend.queue()
        if key not in self._blocks or self._blocks[key][2] < nbytes:
            self.moves += 1
            self._blocks.pop(key, None)
            self._blocks[key] = (memory := backend.allocate(nbytes)), memory.ptr, nbytes
        return self._blocks[key][1]

    @property
    def nbytes(self) -> int:
        return sum(nbytes for _, _, nbytes in self._blocks.values())


class Replay:
    """A program that is ready to launch. `slots` gives the order of `run`'s addresses.

    A plain replay allocates its arena for each run, and launches kernel by kernel. Given `moving`,
    the storages whose addresses change between calls, its arena is kept in `shared`, and each back
    end joins the launches into one call, such as a CUDA graph.
    """

    def __init__(
        self,
        program: Program,
        slots: Mapping[Storage, int],
        moving: Collection[Storage] | None = None,
        shared: Arenas | None = None,
    ) -> None:
        self.program, self.slots = program, slots
        steps = program.instructions
        shared_kernel = cache(prepare)  # a model's layers repeat
        self.kernels = [step.kernel or shared_kernel(step.call) for step in steps]
        self.devices = [device_of(*(ref.spec for ref in step.operands)) for step in steps]
        self.arenas = {d: Arena(ranges) for d, ranges in self._liveness(moving is not None).items()}

        # Where each storage, and each step's workspace, starts: (which address, offset).
        self.homes: dict[Hashable, tuple[int, int]] = {s: (slot, 0) for s, slot in slots.items()}
        for slot, arena in enumerate(self.arenas.values(), len(slots)):
            self.homes.update((key, (slot, offset)) for key, offset in arena.offsets.items())

        self.shared = None if moving is None else shared or Arenas()
        self.needs = [(backend_of(device), arena.nbytes) for device, arena in self.arenas.items()]
        self.parts = [range(len(steps))]
        if moving is None or self.shared is None:
            self.runners: list[Runner] = [LaunchList(self.launches)]
        else:
            self._require_room()
            for need in self.needs:  # so that a lack of memory shows before anything runs
                self.shared.address(*need)
            kinds = groupby(self.parts[0], lambda i: self.kernels[i].capturable and self.devices[i])
            self.parts = [range(part[0], part[-1] + 1) for part in (list(g) for _, g in kinds)]
            order = dependencies(steps, self.arenas.values())
            self.runners = [self._chain(part, order, moving) for part in self.parts]

    def _liveness(self, overlapping: bool) -> dict[Device, list[LiveRange]]:
        """Return each device's live ranges, which are longer if launches may overlap."""
        program = self.program
        ranges: dict[Device, dict[Hashable, LiveRange]] = defaultdict(dict)
        for i, (step, kernel) in enumerate(zip(program.instructions, self.kernels)):
            last = i
            if overlapping:  # it may go on running until something needs its results
                readers = (j for ref in step.outputs for j in program.readers[ref.storage] if j > i)
                last = min([i + backend_of(self.devices[i]).overlap, *(j - 1 for j in readers)])
            for storage, _, spec in step.operands:
                if program.is_temporary(storage):
                    known = ranges[spec.device].get(
                        storage, LiveRange(storage, storage.nbytes, i, last)
                    )
                    ranges[spec.device][storage] = known._replace(last=max(known.last, last))
            if kernel.workspace:
                ranges[self.devices[i]][i] = LiveRange(i, kernel.workspace, i, last)
        for device, held in ranges.items():
            if overlapping and backend_of(device).overlap:  # sharing would order them, to no gain
                tiny = [live for live in held.values() if live.nbytes <= TINY]
                held.update({x.key: x._replace(first=0, last=len(self.kernels)) for x in tiny})
        return {device: list(held.values()) for device, held in ranges.items()}

    def _locate(self, ref: Ref) -> tuple[int, int]:
        if ref.spec.immediate:
            return -1, ref.storage.address + ref.offset
        slot, start = self.homes[ref.storage]
        return slot, start + ref.offset

    def _launch(self, i: int, after: tuple[int, ...]) -> Launch:
        workspace = [self.homes[i]] if self.kernels[i].workspace else []
        words = (*map(self._locate, self.program.instructions[i].operands), *workspace)
        return Launch(self.kernels[i], words, after)

    @property
    def launches(self) -> list[Launch]:
        """All launches, on the addresses of `slots` and then those of the arenas."""
        return [self._launch(i, ()) for i in range(len(self.kernels))]

    def _chain(self, part: range, order: Sequence[set[int]], moving: Collection[Storage]) -> Runner:
        after = (tuple(j - part.start for j in sorted(order[i]) if j in part) for i in part)
        launches = list(map(self._launch, part, after))
        if not launches[0].kernel.capturable:
            return LaunchList(launches)
        steps = self.program.instructions[part.start : part.stop]
        slots = {storage: slot for storage, slot in self.slots.items() if storage in moving}
        return backend_of(self.devices[part.start]).make_runner(launches, extents(steps, slots))

    def _require_room(self) -> None:
        needs = Counter({device: arena.nbytes for device, arena in self.arenas.items()})
        refs = (ref for step in self.program.instructions for ref in step.operands)
        for storage, device in {ref.storage: ref.spec.device for ref in refs}.items():
            needs[device] += storage.nbytes * (storage in self.slots)
        for device, nbytes in needs.items():
            if allocator := backend_of(device).allocator:
                allocator.require(nbytes)

    def _arena_address(self, backend: Backend, nbytes: int, held: list[Memory]) -> int:
        if self.shared is not None:
            return self.shared.address(backend, nbytes)
        held.append(backend.allocate(nbytes))
        return held[-1].ptr

    def run(self, addresses: list[int]) -> Repeat | None:
        """Launch, and perhaps return a quicker way to do so on these addresses and this arena."""
        held: list[Memory] = []
        for backend, nbytes in self.needs:
            addresses.append(self._arena_address(backend, nbytes, held))
        addresses.append(0)
        if len(self.runners) == 1:
            return self.runners[0](addresses)
        for runner in self.runners:
            runner(addresses)
        return None

    def run_observed(
        self, starts: list[tuple[Storage, int]], origins: Origins, caller: Origin
    ) -> None:
        """Run launch by launch, for observers. `starts` has each slot's storage and offset."""
        held: list[Memory] = []
        starts += [(Storage(None, self._arena_address(*x, held), 0), 0) for x in self.needs]
        addresses = [*(storage.address + offset for storage, offset in starts), 0]

        def placed(ref: Ref) -> Tensor:
            slot, offset = self._locate(ref)
            storage, start = (ref.storage, -offset) if ref.spec.immediate else starts[slot]
            return wrap(storage, ref.spec, start + offset)

        for i, step in enumerate(self.program.instructions):
            kernel, words, _ = self._launch(i, ())
            operands = [*map(placed, step.inputs)], [*map(placed, step.outputs)]
            event = LaunchEvent(step.op, step.attrs, *operands, kernel, origins.of(step) or caller)
            launch_observed(
                event, partial(kernel.launch, *(addresses[slot] + at for slot, at in words))
            )
