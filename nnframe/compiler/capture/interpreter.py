"""Running a segment op by op, on the eager kernels."""

from __future__ import annotations

import struct
from typing import Any

from nnframe.compiler.executor import Executable
from nnframe.core import dtypes
from nnframe.core.device import CPU
from nnframe.core.dispatch import launch
from nnframe.core.runtime.plan import Plan
from nnframe.core.runtime.segment import UNBORN, Segment, give_memory, placeholder
from nnframe.core.spec import Spec, dense
from nnframe.core.storage import Storage, new_storage, pinned, unpin
from nnframe.core.tensor import Tensor, wrap

_ANY = dense((), dtypes.uint8, CPU)  # an executable only needs its operands' addresses


def immediate(bits: int, spec: Spec) -> Storage:
    """Return the storage of the Python number that has these bits."""
    letter = "d" if spec.dtype is dtypes.float64 else "q"
    (value,) = struct.unpack(letter, struct.pack("Q", bits))
    return new_storage(bool(value) if spec.dtype is dtypes.bool_ else value, bits, 0, None)


def _last_uses(segment: Segment) -> list[int]:
    """Return the last step that uses each slot."""
    last, at = [0] * (len(segment.specs) + 1), 0  # the extra entry is for the immediates
    for step, action in enumerate(segment.actions):
        for _ in range(action.arity):
            last[segment.operands.signed_at(at)] = step
            at += 2
    return last


def interpret(segment: Segment, given: list[Storage | None]) -> None:
    """Run each step on the given storages. A slot that has None is a temporary."""
    log, storages = segment.operands, given.copy()
    last_uses, start, numbers = _last_uses(segment), 0, 0
    for step, action in enumerate(segment.actions):
        plan = action if isinstance(action, Plan) else None
        specs = None if plan is None else plan.call.inputs + plan.outputs
        arity = action.arity
        operands: list[Tensor] = []
        for k in range(arity):
            slot, offset = log.signed_at(start + 2 * k), log.signed_at(start + 2 * k + 1)
            spec = _ANY if specs is None else specs[k]
            if slot < 0:
                operands.append(wrap(immediate(segment.numbers[numbers], spec), spec))
                numbers += 1
                continue
            storage = storages[slot]
            if storage is None:
                own: Any = segment.specs[slot]
                storage = storages[slot] = placeholder(own, own.nbytes)
            operands.append(wrap(storage, spec, storage.slot_offset + offset))
        for k in range(arity):
            slot = log.signed_at(start + 2 * k)
            if slot >= 0 and last_uses[slot] == step:
                storages[slot] = None
        _step(action, operands, segment.origins.get(step))
        start += 2 * arity


def _step(action: Any, operands: list[Tensor], origin: Any) -> None:
    held = pinned([x._storage for x in operands])
    new = [storage for storage in held if storage.pager is UNBORN]
    try:
        if isinstance(action, Executable):
            action.launch(operands, origin)
        else:
            plan, count = action, len(action.call.inputs)
            for storage in new:
                if storage.pager is UNBORN and storage.spec is plan.outputs[0]:
                    give_memory(storage, plan.allocation, plan.pager)
            launch(plan, operands[:count], operands[count:], origin)
    except BaseException:
        for storage in new:  # it has got memory, but no values
            storage.owner, storage.resident_address, storage.pager = None, 0, UNBORN
        raise
    finally:
        unpin(held)
