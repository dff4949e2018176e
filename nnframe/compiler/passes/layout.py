"""Layout assignment: producers write where their results are wanted, and over dead operands."""

from __future__ import annotations

from functools import cache

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Program, Ref
from nnframe.compiler.passes.patterns import edited, renamed, scalar_function
from nnframe.compiler.passes.pieces import is_assembled
from nnframe.core.loop_nest import LOOP
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import Call, Kernel, backend_of
from nnframe.core.storage import Storage
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD

LEAST_REUSED = 1 << 23  # bytes; sharing a buffer orders launches that could have overlapped


def _destination(program: Program, value: Ref) -> tuple[int, Ref] | None:
    """Return the copy that a value could do without, and the view to which that takes it."""
    readers = program.readers[value.storage]
    copies = [i for i in readers if scalar_function(program.instructions[i]) == "load"]
    others = [program.instructions[i] for i in readers if i not in copies]
    reads = {ref for step in others for ref in step.inputs if ref.storage is value.storage}
    if len(copies) != 1 or reads - {value} or any(step.op is not ATTENTION_GRAD for step in others):
        return None
    if not (program.is_private(value) and (copy := nests.as_nest(program.instructions[copies[0]]))):
        return None
    (source,), (target,), shape = copy.inputs, copy.outputs, value.spec.shape
    if not (program.is_value(target) or is_assembled(program, target.storage)):
        return None
    moved = nests.restricted(copy, source, value, shape) if source.is_whole else None
    if not moved or moved.attrs.shape != tuple(n for n in shape if n > 1):
        return None
    storage, offset, spec = moved.outputs[0]
    own = iter(spec.strides)
    strides = tuple(next(own) if n > 1 else 0 for n in shape)
    spec = spec.but(shape=shape, strides=strides, logical_strides=strides)
    is_suitable = spec.aligned and strides[-1] == 1 and not any(n % 8 for n in strides[:-1])
    return (copies[0], Ref(storage, offset, spec)) if is_suitable else None


def elide_copies(program: Program) -> Program:
    """Let attention, whose kernels take any strides, write straight to where a copy would."""

    @cache
    def prepare(call: Call) -> Kernel | None:
        return backend_of(call.outputs[0].device).prepare(call)

    steps, dropped = list(program.instructions), []
    for at, step in enumerate(program.instructions):
        if step.op not in (ATTENTION, ATTENTION_GRAD) or not step.attrs.is_flash:
            continue
        found = {x: place for x in step.outputs if (place := _destination(program, x))}
        views = {value: view for value, (_, view) in found.items()}
        new = steps[at]._replace(outputs=tuple(views.get(x, x) for x in step.outputs))
        kernel = prepare(new.call) if views else None
        if kernel and (not kernel.reserve or kernel.reserve == step.outputs[-1].spec.nbytes):
            steps[at] = new._replace(kernel=kernel)
            dropped += [copy for copy, _ in found.values()]
            for i in {i for value in views for i in program.readers[value.storage]} - {*dropped}:
                inputs = tuple(views.get(x, x) for x in steps[i].inputs)
                steps[i] = steps[i]._replace(inputs=inputs, kernel=None)
    shorter = edited(program.with_(steps), {i: [] for i in dropped})
    return elide_copies(shorter) if dropped else program  # a copy may be copied again


def _dying_twin(program: Program, at: int, output: Ref, taken: set[Storage]) -> Storage | None:
    """Return an input's storage that is used for the last time, point by point as the output."""
    step = program.instructions[at]
    for ref in step.inputs:
        storage = ref.storage
        is_alike = ref._replace(storage=output.storage).coincides(output)
        if is_alike and storage.nbytes == output.storage.nbytes and storage not in taken:
            uses = program.readers[storage]
            is_last = (
                uses[-1] == at >= program.writers[storage][-1]
                if program.is_temporary(storage)
                else False
            )
            if (
                is_last
                and uses.count(at) == 1
                and all(x.storage is not storage for x in step.outputs)
            ):
                return storage
    return None


def reuse_buffers(program: Program) -> Program:
    """Let a large elementwise result overwrite an operand that dies with it."""
    names: dict[Storage, Storage] = {}
    taken: set[Storage] = set()
    for at, step in enumerate(program.instructions):
        if step.op is LOOP:
            points = nests.points(step)
        elif step.op is MAP and len(step.outputs) == len(step.attrs.results):
            points = step.outputs[0].spec.numel
        else:
            continue
        for output in step.outputs:
            storage = output.storage
            is_new = program.is_temporary(storage) and program.writers[storage][0] == at
            is_whole = output.spec.numel == points and program.writers[storage].count(at) == 1
            is_wanted = is_new and is_whole and storage.nbytes >= LEAST_REUSED
            if is_wanted and program.readers[storage][:1] != [at]:
                if twin := _dying_twin(program, at, output, taken):
                    names[storage] = names.get(twin, twin)
                    taken.add(twin)
    return program.with_([renamed(step, names) for step in program.instructions])
