"""ReLU's gradient moves into the gradient of the batch norm before it, which reads it anyway."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import Edits, edited, in_step, offered, scalar_of
from nnframe.ops.compiler_ops import GATED_NORM_GRAD, RECTIFIED_NORM_GRAD
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD


def _source(program: Program, value: Ref, kind: str, until: int) -> int | None:
    """Where an elementwise `kind` makes the value, from inputs that lie alike and last so long."""
    if not program.is_private(value):
        return None
    step = program.instructions[i := program.writers[value.storage][0]]
    alike = all(in_step(x, value) and not program.is_written(x, i, until) for x in step.inputs)
    return i if scalar_of(step) == kind and step.outputs[0].coincides(value) and alike else None


def _rectified(program: Program, at: int, gate: int) -> Edits:
    """If the ReLU came straight after the norm, the norm's input tells which elements passed."""
    gradient, (g, activation) = program.instructions[at], program.instructions[gate].inputs
    relu = _source(program, activation, "relu", at)
    if relu is None or program.sole_reader(gradient.inputs[0]) != at:
        return {}
    normalized = program.instructions[relu].inputs[0]
    if not program.is_private(normalized):
        return {}
    norm = program.instructions[i := program.writers[normalized.storage][0]]
    if norm.op is not BATCH_NORM or not norm.outputs[1].coincides(gradient.inputs[3]):
        return {}
    if not norm.outputs[0].coincides(normalized) or program.is_written(norm.inputs[2], i, at):
        return {}
    inputs = (g, *gradient.inputs[1:], norm.inputs[2])
    fused = offered(Instruction(RECTIFIED_NORM_GRAD, gradient.attrs, inputs, gradient.outputs))
    return {gate: [], at: [fused]} if fused else {}


def _gated(program: Program, at: int, gate: int) -> Edits:
    """After a residual sum, others need the gated gradient too, so it becomes a last output."""
    gradient, (g, activation) = program.instructions[at], program.instructions[gate].inputs
    if program.readers[gradient.inputs[0].storage][0] != at:
        return {}
    add = _source(program, g, "add", at) if program.sole_reader(g) == gate else None
    first, *more = (g,) if add is None else program.instructions[add].inputs
    inputs = (first, *gradient.inputs[1:], activation, *more)
    outputs = (*gradient.outputs, gradient.inputs[0])
    fused = offered(Instruction(GATED_NORM_GRAD, gradient.attrs, inputs, outputs))
    return {i: [] for i in (gate, add) if i is not None} | {at: [fused]} if fused else {}


def _fuse(program: Program, edits_for: Callable[[Program, int, int], Edits]) -> Program:
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        gate = _source(program, step.inputs[0], "gate", at) if step.op is BATCH_NORM_GRAD else None
        if gate is not None:
            edits |= edits_for(program, at, gate)
    return edited(program, edits)


def rectify_norm_gradients(program: Program) -> Program:
    return _fuse(program, _rectified)


def gate_norm_gradients(program: Program) -> Program:
    """For the gates that no epilogue has taken."""
    return _fuse(program, _gated)
