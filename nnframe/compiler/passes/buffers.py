"""Buffer reuse: large temporaries take the memory of dying operands, and of results yet to come."""

from __future__ import annotations

from bisect import bisect_left

from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import renamed
from nnframe.core.loop_nest import LOOP
from nnframe.core.op import MAP
from nnframe.core.storage import Storage

# In bytes. Sharing a buffer orders launches that could have overlapped.
LEAST_OVERWRITTEN, LEAST_REUSED = 1 << 23, 1 << 19


def _pointwise_outputs(step: Instruction) -> list[Ref]:
    """Return the outputs of which each element is stored after its own point's loads."""
    if step.op is LOOP:
        return [ref for ref in step.outputs if ref.spec.shape == step.attrs.shape]
    is_single = step.op is MAP and len(step.outputs) == len(step.attrs.results)
    return list(step.outputs) if is_single else []


def _dies_with(program: Program, at: int, ref: Ref, output: Ref) -> bool:
    """Tell whether an input is used for the last time, and point by point as an output."""
    storage, readers = ref.storage, program.readers[ref.storage]
    if not program.is_temporary(storage) or storage.nbytes != output.storage.nbytes:
        return False
    is_last = readers[-1] == at > program.writers[storage][-1] and readers.count(at) == 1
    return is_last and ref._replace(storage=output.storage).coincides(output)


def overwrite_operands(program: Program) -> Program:
    """Let a large elementwise result take the place of an operand that dies with it."""
    names: dict[Storage, Storage] = {}
    for at, step in enumerate(program.instructions):
        inputs = list(step.inputs)
        for output in _pointwise_outputs(step):
            storage, writers = output.storage, program.writers[output.storage]
            is_new = writers[0] == at and writers.count(at) == 1
            if is_new and program.is_temporary(storage) and storage.nbytes >= LEAST_OVERWRITTEN:
                for ref in [ref for ref in inputs if _dies_with(program, at, ref, output)][:1]:
                    names[storage] = names.get(ref.storage, ref.storage)
                    inputs.remove(ref)
    return program.with_([renamed(step, names) for step in program.instructions])


def reuse_result_buffers(program: Program) -> Program:
    """Keep temporaries in the memory of results that are written later, such as gradients.

    Those that live longest go first, as they are the ones that are alive at the peak.
    """
    outputs = {
        ref.storage: ref.spec.device for step in program.instructions for ref in step.outputs
    }
    large = [storage for storage in outputs if storage.nbytes >= LEAST_REUSED]
    hosts = sorted((s for s in large if s in program.results), key=lambda s: s.nbytes)
    lives = {
        s: (program.writers[s][0], max(program.writers[s] + program.readers[s]))
        for s in filter(program.is_temporary, large)
    }
    names: dict[Storage, Storage] = {}
    for storage in sorted(lives, key=lambda s: (lives[s][0] - lives[s][1]) * s.nbytes):
        for i in range(bisect_left(hosts, storage.nbytes, key=lambda s: s.nbytes), len(hosts)):
            is_later = program.writers[hosts[i]][0] > lives[storage][1]
            if is_later and outputs[hosts[i]] is outputs[storage]:
                names[storage] = hosts.pop(i)
                break
    return program.with_([renamed(step, names) for step in program.instructions])
