"""Fusion of ReLU backward ("gate") into the backward of the batch norm before the ReLU."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import (
    Edits,
    edited,
    same_layout,
    scalar_function,
    with_kernel,
)
from nnframe.ops.compiler_ops import GATED_NORM_GRAD, RECTIFIED_NORM_GRAD
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD


def _source(program: Program, value: Ref, kind: str, until: int) -> int | None:
    """Return where an elementwise `kind` makes the value, if its inputs are intact `until`."""
    if not program.is_private(value):
        return None
    step = program.instructions[i := program.writers[value.storage][0]]
    alike = all(same_layout(x, value) and not program.is_written(x, i, until) for x in step.inputs)
    return (
        i if scalar_function(step) == kind and step.outputs[0].coincides(value) and alike else None
    )


def _rectified(program: Program, at: int, gate: int) -> Edits:
    """Fuse where the ReLU directly follows the norm, whose input then gives the ReLU's mask."""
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
    fused = with_kernel(Instruction(RECTIFIED_NORM_GRAD, gradient.attrs, inputs, gradient.outputs))
    return {gate: [], at: [fused]} if fused else {}


def _gated(program: Program, at: int, gate: int) -> Edits:
    """Fuse after a residual add. Others read the gated gradient, so it becomes a last output."""
    gradient, (g, activation) = program.instructions[at], program.instructions[gate].inputs
    if program.readers[gradient.inputs[0].storage][0] != at:
        return {}
    add = _source(program, g, "add", at) if program.sole_reader(g) == gate else None
    first, *more = (g,) if add is None else program.instructions[add].inputs
    inputs = (first, *gradient.inputs[1:], activation, *more)
    outputs = (*gradient.outputs, gradient.inputs[0])
    fused = with_kernel(Instruction(GATED_NORM_GRAD, gradient.attrs, inputs, outputs))
    return {i: [] for i in (gate, add) if i is not None} | {at: [fused]} if fused else {}


def _fuse(program: Program, edits_for: Callable[[Program, int, int], Edits]) -> Program:
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        gate = _source(program, step.inputs[0], "gate", at) if step.op is BATCH_NORM_GRAD else None
        if gate is not None:
            edits |= edits_for(program, at, gate)
    return edited(program, edits)


def fuse_relu_norm_backward(program: Program) -> Program:
    return _fuse(program, _rectified)


def fuse_residual_norm_backward(program: Program) -> Program:
    """Fuse the ReLU backwards that epilogue fusion has left."""
    return _fuse(program, _gated)
