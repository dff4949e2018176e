"""General passes: functionalization, CSE, and the moving of elementwise instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from nnframe.compiler.ir import Instruction, Program, Symbolic
from nnframe.compiler.passes.patterns import renamed
from nnframe.core import dtypes
from nnframe.core.op import MAP
from nnframe.core.storage import Storage

SMALL = 1 << 14  # bytes that may be kept alive for the sake of a shared launch


def functionalize(program: Program) -> Program:
    """Turn each in-place write of a whole tensor, such as `relu_`, into a new value."""
    names: dict[Storage, Storage] = {}
    steps = []
    for i, step in reversed(list(enumerate(program.instructions))):
        outputs, target = renamed(step, names).outputs, step.outputs[0]
        own = step.op is MAP and target.storage not in program.outer
        if own and program.writers[target.storage][0] < i and target.is_whole:
            names[target.storage] = Symbolic(target.storage.nbytes)
        steps.append(renamed(step, names)._replace(outputs=outputs))
    return program.with_(steps[::-1])


def eliminate_common_subexpressions(program: Program) -> Program:
    """Common subexpression elimination (CSE): reuse an equal instruction's results.

    A large elementwise result is not kept alive across other kernels for that. So a gradient that
    recomputes its forward pass to save memory still does.
    """
    last_kernel = 0
    last_use: dict[Storage, int] = {}
    versions: Counter[Storage] = Counter()
    known: dict[Hashable, Instruction] = {}
    names: dict[Storage, Storage] = {}
    steps = []
    for at, original in enumerate(program.instructions):
        step = renamed(original, names)
        if all(map(program.is_private, step.outputs)):
            operands = tuple((ref, versions[ref.storage]) for ref in step.inputs)
            key, own = (step.op, step.attrs, operands, step.call.outputs), step.outputs[0].storage
            twin = known.get(key)
            if twin and step.op is MAP and own.nbytes > 4 * SMALL:
                twin = twin if last_use[twin.outputs[0].storage] >= last_kernel else None
            kept = (twin or step).outputs[0].storage
            last_use[kept] = max([last_use.get(kept, at), *program.readers[own][-1:]])
            if twin:
                names.update((a.storage, b.storage) for a, b in zip(step.outputs, twin.outputs))
                continue
            known[key] = step
        last_kernel = last_kernel if step.op is MAP else at
        versions.update(ref.storage for ref in step.outputs)
        steps.append(step)
    return program.with_(steps)


def hoist_casts(program: Program) -> Program:
    """Cast at the start, in one launch, the weights that are small or alive together anyway."""
    lives = {}
    for i, step in enumerate(program.instructions):
        if step.op is MAP and len(step.attrs.steps) == len(step.operands) - 1 == 1:
            (source,), (value,) = step.inputs, step.outputs
            is_cast = source.storage in program.outer and value.spec.dtype in dtypes.HALVES
            if is_cast and program.is_private(value) and not program.is_written(source, 0, i):
                lives[i] = max(program.readers[value.storage], default=i)
    last, steps = max(lives, default=0), program.instructions
    early = {i for i in lives if lives[i] > last or steps[i].outputs[0].spec.nbytes <= SMALL}
    order = sorted(range(len(steps)), key=lambda i: i not in early)
    return program.with_([program.instructions[i] for i in order])


def sink_elementwise(program: Program) -> Program:
    """Move elementwise instructions down to their first use, where more of them can fuse.

    Running statistics and counters end up beside the optimizer. Nothing moves that would keep much
    more memory alive than it saves.
    """
    end = next_kernel = len(program.instructions)
    next_use: dict[Storage, int] = {}
    next_write: dict[Storage, int] = {}
    last_read: dict[Storage, int] = {}
    places = {}
    for i, step in reversed(list(enumerate(program.instructions))):
        read, written = ({ref.storage for ref in refs} for refs in (step.inputs, step.outputs))
        latest = min(
            [next_use.get(s, end) for s in written] + [next_write.get(s, end) for s in read]
        )
        held = sum(
            s.nbytes for s in read if program.is_temporary(s) and last_read.get(s, 0) < latest
        )
        saved = sum(s.nbytes for s in written if s not in program.outer)
        if step.op is not MAP:
            place = next_kernel = i
        else:
            place = latest if held <= saved + SMALL else min(latest, next_kernel)
        places[i] = place
        for storage in read | written:
            next_use[storage] = min(next_use.get(storage, end), place)
        next_write.update(dict.fromkeys(written, place))
        last_read.update({storage: max(last_read.get(storage, 0), place) for storage in read})
    return program.with_(
        [program.instructions[i] for i in sorted(places, key=lambda i: (places[i], i))]
    )
