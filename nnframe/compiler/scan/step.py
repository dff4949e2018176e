"""Running a traced step once for each slice of some tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from nnframe.compiler.executor import Executable
from nnframe.compiler.ir import Instruction
from nnframe.compiler.passes.patterns import relocated
from nnframe.compiler.recorder import active_trace
from nnframe.compiler.scan.schedule import Schedule
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.dispatch import allocate, copy_in
from nnframe.core.spec import Spec, dense, row_major
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.writes import check_writable


class Operand(NamedTuple):
    """The tensor behind one of a step's storages. Step t finds it `t * stride` bytes further on."""

    tensor: Tensor
    stride: int = 0

    def at(self, t: int) -> Operand:
        """Return the operand for the steps from t on."""
        x, stride = self
        return Operand(wrap(x._storage, x._spec, x._offset + t * stride), stride) if t else self


Operands = dict[Storage, Operand]


def sliced(stack: Tensor) -> Operand:
    return Operand(stack, math.prod(stack._spec.shape[1:]) * stack.dtype.itemsize)


def whole(storage: Storage, device: Device) -> Operand:
    return Operand(wrap(storage, dense((storage.nbytes,), dtypes.uint8, device)))


def in_order(x: Tensor) -> Tensor:
    return x if x._spec.aligned and x._spec.is_dense(row_major) else copy_in(x, row_major)


def stack_for(row: Spec, steps: int) -> Tensor:
    return allocate(row.new((steps, *row.shape)))


class Step:
    """Instructions that hold no tensor, and their schedules for each choice of operands."""

    def __init__(self, instructions: list[Instruction]) -> None:
        self.instructions = instructions
        self.read = {x.storage: x.spec for step in instructions for x in step.inputs}
        self.written = {x.storage: x.spec for step in instructions for x in step.outputs}
        self.specs = self.read | self.written
        self._schedules: dict[object, Schedule] = {}

    def repeat(self, given: Mapping[Storage, Operand], times: range) -> None:
        """Run or record the steps at these times, which rise or fall by 1."""
        operands = {s: x for s, x in given.items() if s in self.specs}
        written = [x.tensor for s, x in operands.items() if s in self.written]
        for tensor in written:
            check_writable("scan", tensor)
        homes = [x.tensor._storage for x in operands.values()]
        may_move = all(homes.count(x._storage) == 1 for x in written)
        strides = {s: x.stride for s, x in operands.items()}
        if (key := (may_move, *strides.items())) not in self._schedules:
            self._schedules[key] = Schedule(self.instructions, strides, may_move)
        schedule = self._schedules[key]
        for start in range(0, len(times), schedule.max_steps):
            part = times[start : start + schedule.max_steps]
            tensors = [x.at(min(part[0], part[-1])).tensor for x in operands.values()]
            _run(schedule.executable(len(part), part.step < 0), tensors)


def _run(executable: Executable, tensors: list[Tensor]) -> None:
    if (trace := active_trace()) is None:
        executable.run(tensors)
        return
    for slot in executable.written:
        tensors[slot]._storage.version += 1
    homes = {own: (x._storage, x._offset) for own, x in zip(executable.slots, tensors)}
    for step in relocated(executable.traced.instructions, homes, trace.placeholder):
        trace.add(step)
