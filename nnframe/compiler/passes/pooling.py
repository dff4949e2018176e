"""Max-pooling commutes with ReLU, so work on its large input can be done on its small output."""

from __future__ import annotations

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.patterns import Edits, edited, is_sum_of, same_layout, scalar_function
from nnframe.ops.nn.pool import MAX_POOL, MAX_POOL_GRAD, Window


def _never_empty(window: Window) -> bool:
    return all(axis.dilation == 1 or axis.padding == 0 for axis in window)


def _like(ref: Ref) -> Ref:
    return Ref(Symbolic(ref.spec.nbytes), 0, ref.spec)


def _swap_forward(program: Program, at: int) -> Edits:
    """Turn pool(relu(x)) into relu(pool(x))."""
    pool = program.instructions[at]
    (rectified,), (pooled, index) = pool.inputs, pool.outputs
    private = program.is_private(rectified) and program.is_private(index)
    if not (private and program.is_value(pooled) and _never_empty(pool.attrs)):
        return {}
    (source,) = program.writers[rectified.storage]
    relu = program.instructions[source]
    if scalar_function(relu) != "relu" or not relu.outputs[0].coincides(rectified):
        return {}
    raw, peaks = relu.inputs[0], _like(pooled)
    if not same_layout(raw, rectified) or program.is_written(raw, source, at):
        return {}
    first = pool._replace(inputs=(raw,), outputs=(peaks, index))
    return {source: [], at: [first, relu._replace(inputs=(peaks,), outputs=(pooled,))]}


def _swap_backward(program: Program, at: int, pool: Instruction) -> Edits:
    """Turn gate(unpool(g), relu(x)) into unpool(gate(g, pooled))."""
    unpool = program.instructions[at]
    i = program.sole_reader(unpool.outputs[0]) if unpool.op is MAX_POOL_GRAD else None
    if i is None or scalar_function(gate := program.instructions[i]) != "gate":
        return {}
    (rectified,), (pooled, index), (result,) = pool.inputs, pool.outputs, gate.outputs
    matches = all(map(Ref.coincides, gate.inputs, (unpool.outputs[0], rectified)))
    if not (matches and program.is_value(result) and same_layout(result, rectified)):
        return {}
    gated = _like(pooled)
    first = gate._replace(inputs=(unpool.inputs[0], pooled), outputs=(gated,))
    return {at: [first, unpool._replace(inputs=(gated, index), outputs=(result,))], i: []}


def pool_before_relu(program: Program) -> Program:
    """Swap ReLU and max-pooling where nothing else reads the ReLU or the pool's indices."""
    for index in [step.outputs[1] for step in program.instructions if step.op is MAX_POOL]:
        at = program.writers[index.storage][0]
        pool, edits = program.instructions[at], _swap_forward(program, at)
        for i in program.readers[index.storage]:
            edits |= _swap_backward(program, i, pool)
        readers = (*program.readers[pool.inputs[0].storage], *program.readers[index.storage])
        if all(i in edits for i in readers):
            program = edited(program, edits)
    return program


def sum_before_unpooling(program: Program) -> Program:
    """A bias's gradient is summed from the pooled gradient, since unpooling only adds zeros."""
    edits: Edits = {}
    for at, unpool in enumerate(program.instructions):
        if unpool.op is not MAX_POOL_GRAD or not _never_empty(unpool.attrs):
            continue
        small, large = unpool.inputs[0], unpool.outputs[0]
        for i in program.readers[large.storage] if program.is_value(large) else ():
            total = program.instructions[i]
            over_pixels = is_sum_of(total, large) and {2, 3} <= set(total.attrs.dims)
            if over_pixels and not program.is_written(small, at, i):
                edits[i] = [total._replace(inputs=(small,))]
    return edited(program, edits)
