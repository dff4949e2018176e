"""A program with its kernels prepared and its memory planned, ready to run on any addresses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from nnframe.compiler.memory import Life, place
from nnframe.compiler.program import Instruction, Program, Ref
from nnframe.core import settings
from nnframe.core.device import Device
from nnframe.core.kernel import Call, Kernel, backend_of
from nnframe.core.plan import device_of, prepare
from nnframe.core.storage import Storage


def _kernel(step: Instruction) -> Kernel:
    inputs, outputs = (tuple(ref.spec for ref in refs) for refs in (step.inputs, step.outputs))
    return step.kernel or prepare(Call(step.op, step.attrs, inputs, outputs, settings.current))


class Replay:
    """`outer` lists the storages that are no temporaries, in the order of `run`'s addresses."""

    def __init__(self, program: Program, outer: Sequence[Storage]) -> None:
        steps = program.instructions
        self.kernels = [_kernel(step) for step in steps]
        # Where each storage, and each instruction's workspace, starts: (which address, offset).
        homes: dict[Hashable, tuple[int, int]] = {s: (slot, 0) for slot, s in enumerate(outer)}
        self.arenas = []
        for slot, (device, lives) in enumerate(self._lives(program).items(), len(outer)):
            offsets, nbytes = place(lives.values())
            homes.update((key, (slot, offset)) for key, offset in offsets.items())
            self.arenas.append((backend_of(device).allocate, nbytes))

        def locate(ref: Ref) -> tuple[int, int]:
            if ref.spec.immediate:
                return -1, ref.storage.address
            slot, start = homes[ref.storage]
            return slot, start + ref.offset

        self.launches = [
            (
                kernel.launch,
                [*map(locate, step.operands), *([homes[i]] if kernel.workspace else [])],
            )
            for i, (step, kernel) in enumerate(zip(steps, self.kernels))
        ]

    def _lives(self, program: Program) -> dict[Device, dict[Hashable, Life]]:
        lives: dict[Device, dict[Hashable, Life]] = {}
        for i, (step, kernel) in enumerate(zip(program.instructions, self.kernels)):
            for storage, _, spec in step.operands:
                if storage in program.temporaries:
                    known = lives.setdefault(spec.device, {})
                    first = known[storage].first if storage in known else i
                    known[storage] = Life(storage, storage.nbytes, first, i)
            if kernel.workspace:
                device = device_of(*(ref.spec for ref in step.operands))
                lives.setdefault(device, {})[i] = Life(i, kernel.workspace, i, i)
        return lives

    def run(self, addresses: list[int]) -> None:
        arenas = [allocate(nbytes) for allocate, nbytes in self.arenas]
        starts = [*addresses, *[arena.ptr for arena in arenas], 0]
        for launch, operands in self.launches:
            launch(*[starts[slot] + offset for slot, offset in operands])
