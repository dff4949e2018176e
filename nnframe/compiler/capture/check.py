"""`check=True`: a compiled segment also runs op by op, on copies, and the two must agree."""

from __future__ import annotations

from nnframe.compiler.capture.interpreter import interpret
from nnframe.compiler.capture.program import CompiledSegment
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.dispatch import copy_in
from nnframe.core.modes import unobserved
from nnframe.core.runtime.segment import Segment, placeholder
from nnframe.core.spec import dense
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import TraceError

# Relative to a tensor's largest value, or to 1. Adam turns a rounding error into a whole step.
TOLERANCES = {dtypes.float64: 1e-5, dtypes.float32: 1e-2, dtypes.float16: 0.1, dtypes.bfloat16: 0.2}


def _copy_of(storage: Storage, device: Device) -> Storage:
    copy = copy_in(wrap(storage, dense((storage.nbytes,), dtypes.uint8, device)), None)._storage
    copy.slot_offset = storage.slot_offset
    return copy


def _difference(ours: Tensor, eager: Tensor) -> float:
    ours, eager = (x.double().nan_to_num(1e30, 1e30, -1e30) for x in (ours, eager))
    return float((ours - eager).abs().max() / eager.abs().max().clamp_min(1))


def run_checked(program: CompiledSegment, segment: Segment) -> None:
    slots = dict(zip(program.slots, program.given))
    writes = (ref for step in program.traced.instructions for ref in step.outputs)
    last_writes = {slots[ref.storage]: ref for ref in writes if ref.storage in slots}
    storages, twins = segment.storages, segment.storages.copy()
    with unobserved():
        for slot in program.results:
            twins[slot] = placeholder(storages[slot].spec, storages[slot].nbytes)
        for slot, ref in last_writes.items():
            if segment.specs[slot] is None:
                twins[slot] = _copy_of(storages[slot], ref.spec.device)
        interpret(segment, twins)
    program.run(segment)
    with unobserved():
        for slot, (_, offset, spec) in last_writes.items():
            if spec.dtype in TOLERANCES:
                pair = (
                    wrap(s, spec, s.slot_offset + offset) for s in (storages[slot], twins[slot])
                )
                if (difference := _difference(*pair)) > TOLERANCES[spec.dtype]:
                    raise TraceError(
                        f"compile: a {spec} tensor differs by {difference:.2g} from what the same "
                        "ops give one by one. The model is unstable, or the compiler is wrong."
                    )
