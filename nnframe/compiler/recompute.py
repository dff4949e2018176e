"""A normalised, rectified activation is made again for backward instead of being kept.

Batch norm's gradient holds on to the norm's input anyway, and the activation is one cheap pass
away from that. In a residual network this frees a quarter of the memory.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from nnframe.compiler.patterns import edited, renamed, scalar_of
from nnframe.core.tensor import wrap
from nnframe.ops.norm import BATCH_NORM, by_channel
from nnframe.recorder.program import Instruction, Program, Ref, Symbolic
from nnframe.recorder.trace import Trace

LEAST_BYTES = 1 << 18  # below this, the extra launch costs more than the memory is worth
LEAST_GAP = 32  # instructions for which the activation would lie unused


def _again(norm: Instruction, target: Ref) -> list[Instruction]:
    trace = Trace()
    refs = (*norm.inputs, *norm.outputs[1:], target)
    x, *vectors, result = trace.stand_ins([wrap(r.storage, r.spec, r.offset) for r in refs])
    with trace.recording(grad=False):
        weight, bias, mean, variance = by_channel(x, *vectors)
        result.copy_(((x - mean) * (weight * (variance + norm.attrs).rsqrt()) + bias).relu())
    names = dict(zip(trace.given, (ref.storage for ref in refs)))
    return [renamed(step, names) for step in trace.instructions]


def _producer(program: Program, gradient: Ref, before: int) -> int:
    """Where a gradient, or the last term of it, is computed."""
    at = max((i for i in program.writers[gradient.storage] if i < before), default=before)
    if at < before and scalar_of(step := program.instructions[at]) == "add":
        return _producer(program, step.inputs[1], at)
    return at


def recompute_activations(program: Program) -> Program:
    steps = list(program.instructions)
    inserted: dict[int, list[Instruction]] = defaultdict(list)
    for at, norm in enumerate(program.instructions):
        i = program.sole_reader(norm.outputs[0]) if norm.op is BATCH_NORM else None
        if (
            i is None
            or scalar_of(steps[i]) != "relu"
            or not steps[i].inputs[0].coincides(norm.outputs[0])
        ):
            continue
        value, x = steps[i].outputs[0], norm.inputs[0]
        if (
            not (program.is_value(value) and program.is_temporary(value.storage))
            or value.spec.nbytes < LEAST_BYTES
        ):
            continue
        uses = [i, *program.readers[value.storage]]
        gap, early, late = max((b - a, a, b) for a, b in pairwise(uses))
        # It has to be back early enough for ReLU's gradient to become an epilogue.
        gates = [j for j in uses if j >= late and scalar_of(steps[j]) == "gate"]
        late = max(
            early + 1, min([late, *(_producer(program, steps[j].inputs[0], j) for j in gates)])
        )
        sources = (*norm.inputs, *norm.outputs[1:])
        changed = any(ref.offset or program.is_written(ref, at + 1, late) for ref in sources)
        if gap >= LEAST_GAP and program.readers[x.storage][-1] >= late and not changed:
            copy = value._replace(storage=Symbolic(value.storage.nbytes))
            inserted[late] += _again(norm, copy)
            for j in (j for j in uses if j >= late):
                steps[j] = renamed(steps[j], {value.storage: copy.storage})
    return edited(program.with_(steps), {i: [*new, steps[i]] for i, new in inserted.items()})
