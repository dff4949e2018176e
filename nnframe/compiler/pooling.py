"""Max-pooling commutes with ReLU, so work on its large input can be done on its small output."""

from __future__ import annotations

from nnframe.compiler.patterns import edited, scalar_of
from nnframe.core.spec import same_strides
from nnframe.ops.pool import MAX_POOL, MAX_POOL_GRAD, Window
from nnframe.ops.reduction import REDUCE
from nnframe.recorder.program import Instruction, Program, Ref, Symbolic

Edits = dict[int, list[Instruction]]


def _never_empty(window: Window) -> bool:
    return all(axis.dilation == 1 or axis.padding == 0 for axis in window)


def _same_layout(a: Ref, b: Ref) -> bool:
    strides = same_strides(a.spec.shape, a.spec.strides, b.spec.strides)
    return a.spec.shape == b.spec.shape and a.spec.aligned and strides


def _like(ref: Ref) -> Ref:
    return Ref(Symbolic(ref.spec.nbytes), 0, ref.spec)


def _swap(program: Program, at: int) -> Edits:
    """The edits that put the ReLU before the pool at `at` behind it; none if that would show."""
    steps, pool = program.instructions, program.instructions[at]
    (rectified,), (pooled, index) = pool.inputs, pool.outputs
    private = all(
        program.is_value(r) and program.is_temporary(r.storage) for r in (rectified, index)
    )
    if not (private and program.is_value(pooled) and _never_empty(pool.attrs)):
        return {}
    (source,) = program.writers[rectified.storage]
    relu = steps[source]
    if scalar_of(relu) != "relu" or not relu.outputs[0].coincides(rectified):
        return {}
    if not _same_layout(raw := relu.inputs[0], rectified) or program.is_written(raw, source, at):
        return {}
    peaks = _like(pooled)
    after = [
        pool._replace(inputs=(raw,), outputs=(peaks, index)),
        relu._replace(inputs=(peaks,), outputs=(pooled,)),
    ]
    edits: Edits = {source: [], at: after}

    for i in program.readers[index.storage]:  # each must be a gradient that goes straight to ReLU's
        spread = steps[i]
        j = program.sole_reader(spread.outputs[0]) if spread.op is MAX_POOL_GRAD else None
        if j is None or scalar_of(gate := steps[j]) != "gate":
            return {}
        matches = all(map(Ref.coincides, gate.inputs, (spread.outputs[0], rectified)))
        if not (
            matches
            and program.is_value(result := gate.outputs[0])
            and _same_layout(result, rectified)
        ):
            return {}
        gated = _like(pooled)
        before = gate._replace(inputs=(spread.inputs[0], pooled), outputs=(gated,))
        edits |= {i: [before, spread._replace(inputs=(gated, index), outputs=(result,))], j: []}
    return edits if edits.keys() >= set(program.readers[rectified.storage]) else {}


def pool_before_relu(program: Program) -> Program:
    """ReLU and its gradient run on the pooled tensor."""
    for pool in [step for step in program.instructions if step.op is MAX_POOL]:
        at = program.writers[pool.outputs[1].storage][0]
        program = edited(program, _swap(program, at))
    return program


def sum_before_unpooling(program: Program) -> Program:
    """A bias's gradient is summed from the pooled gradient, since unpooling only adds zeros."""
    edits: Edits = {}
    for i, spread in enumerate(program.instructions):
        if (
            spread.op is MAX_POOL_GRAD
            and program.is_value(large := spread.outputs[0])
            and _never_empty(spread.attrs)
        ):
            for j in program.readers[large.storage]:
                total = program.instructions[j]
                sums = (
                    total.op is REDUCE
                    and total.attrs.kind == "sum"
                    and {2, 3} <= set(total.attrs.dims)
                )
                if (
                    sums
                    and total.inputs[0].coincides(large)
                    and not program.is_written(spread.inputs[0], i, j)
                ):
                    edits[j] = [total._replace(inputs=spread.inputs[:1])]
    return edited(program, edits)
