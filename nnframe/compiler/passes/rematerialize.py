"""Rematerialization: relu(batch_norm(x)) is recomputed for backward instead of being kept.

Batch norm's gradient keeps x anyway, and the activation is one cheap pass away from that. In a
residual network this frees a quarter of the memory. Norms that have been decomposed are left alone.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.patterns import edited, renamed, scalar_function
from nnframe.compiler.recorder import Trace
from nnframe.core.tensor import wrap
from nnframe.ops.nn.batch_norm import BATCH_NORM, by_channel

LEAST_BYTES = 1 << 18  # below this, the extra launch costs more than the memory is worth
LEAST_GAP = 32  # instructions for which the activation would lie unused


def _activation(program: Program, norm: Instruction) -> Ref | None:
    """Return the output of the ReLU that is a batch norm's only reader, if it is large."""
    i = program.sole_reader(norm.outputs[0]) if norm.op is BATCH_NORM else None
    if i is None or scalar_function(relu := program.instructions[i]) != "relu":
        return None
    (value,) = relu.outputs
    fits = relu.inputs[0].coincides(norm.outputs[0]) and program.is_private(value)
    return value if fits and value.spec.nbytes >= LEAST_BYTES else None


def _producer(program: Program, gradient: Ref, before: int) -> int:
    """Return the position at which a gradient, or its last term, is computed."""
    at = max((i for i in program.writers[gradient.storage] if i < before), default=before)
    if at < before and scalar_function(step := program.instructions[at]) == "add":
        return _producer(program, step.inputs[1], at)
    return at


def _needed_again(program: Program, value: Ref) -> int | None:
    """Return where the value is needed after a long gap in its uses, or None."""
    uses = program.writers[value.storage] + program.readers[value.storage]
    early, late = max(pairwise(uses), key=lambda pair: pair[1] - pair[0])
    if late - early < LEAST_GAP:
        return None
    for i in uses[uses.index(late) :]:
        if (
            scalar_function(gate := program.instructions[i]) == "gate"
        ):  # which wants to be an epilogue
            late = min(late, _producer(program, gate.inputs[0], i))
    return max(late, early + 1)


def _again(norm: Instruction, sources: tuple[Ref, ...], target: Ref) -> list[Instruction]:
    trace, refs = Trace(), (*sources, target)
    x, *vectors, result = trace.stand_ins([wrap(r.storage, r.spec, r.offset) for r in refs])
    with trace.recording(grad=False):
        weight, bias, mean, variance = by_channel(x, *vectors)
        result.copy_(((x - mean) * (weight * (variance + norm.attrs).rsqrt()) + bias).relu())
    names = dict(zip(trace.given, (ref.storage for ref in refs)))
    return [renamed(step, names) for step in trace.instructions]


def rematerialize_activations(program: Program) -> Program:
    steps = list(program.instructions)
    inserted: dict[int, list[Instruction]] = defaultdict(list)
    for at, norm in enumerate(program.instructions):
        if not (value := _activation(program, norm)) or not (late := _needed_again(program, value)):
            continue
        sources = (*norm.inputs, *norm.outputs[1:])
        intact = not any(ref.offset or program.is_written(ref, at + 1, late) for ref in sources)
        if intact and program.readers[sources[0].storage][-1] >= late:
            copy = value._replace(storage=Symbolic(value.storage.nbytes))
            inserted[late] += _again(norm, sources, copy)
            for i in (i for i in program.readers[value.storage] if i >= late):
                steps[i] = renamed(steps[i], {value.storage: copy.storage})
    return edited(program.with_(steps), {i: [*new, steps[i]] for i, new in inserted.items()})
