"""Epilogue fusion: bias, residual add, ReLU and ReLU backward ("gate") join their producer."""

from __future__ import annotations

from collections.abc import Iterator

from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import (
    Edits,
    edited,
    same_layout,
    scalar_function,
    with_kernel,
)
from nnframe.core.spec import broadcast_strides
from nnframe.ops.compiler_ops import EPILOGUE, Epilogue
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.nn.batch_norm import BATCH_NORM
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD

PRODUCERS = (MATMUL, CONV, CONV_INPUT_GRAD, BATCH_NORM)
CHANNEL_AXIS = {MATMUL: -1, CONV: 1}  # of those that take a bias


def _as_bias(step: Instruction, result: Ref, addend: Ref) -> Ref | None:
    """Return the addend as a bias, if the instruction has none and it varies by channel alone."""
    if step.op not in CHANNEL_AXIS or len(step.inputs) > 2 or not addend.spec.aligned:
        return None
    channels, shape = step.outputs[0].spec.shape[CHANNEL_AXIS[step.op]], result.spec.shape
    axes = zip(shape, result.spec.strides, broadcast_strides(addend.spec, shape))
    if [axis for axis in axes if axis[2]] != [(channels, 1, 1)]:
        return None
    return addend._replace(spec=addend.spec.new((channels,)))


def _absorb(step: Instruction, follower: Instruction) -> Instruction | None:
    """Return `step` with its elementwise consumer as an epilogue, or None if it cannot be one."""
    tail: Epilogue = step.attrs if step.op is EPILOGUE else Epilogue(step.op, step.attrs)
    kind, value, result = scalar_function(follower), step.outputs[0], follower.outputs[0]
    if kind not in ("add", "relu", "gate") or tail.relu or tail.gate or getattr(tail, kind):
        return None
    swapped = kind == "add" and follower.inputs[1].storage is value.storage
    first, *others = follower.inputs[::-1] if swapped else follower.inputs
    if first.storage is not value.storage or not (first.is_whole and same_layout(first, result)):
        return None
    # The follower may see the memory under another shape, as behind a Linear on sequences.
    step = step._replace(outputs=(result._replace(spec=value.spec), *step.outputs[1:]))
    if kind == "add" and (bias := _as_bias(step, result, others[0])):
        return step._replace(inputs=(*step.inputs, bias))
    if not all(same_layout(other, result) for other in others):
        return None
    inputs = (*step.inputs, *(other._replace(spec=value.spec) for other in others))
    tail = tail._replace(add=tail.add or kind == "add", relu=kind == "relu", gate=kind == "gate")
    return Instruction(EPILOGUE, tail, inputs, step.outputs)


def _fusions(program: Program, at: int) -> Iterator[tuple[int, Instruction]]:
    """Yield ever longer fusions of the instruction at `at`, each with its last consumer."""
    step = program.instructions[at]
    while (i := program.sole_reader(step.outputs[0])) is not None:
        follower = program.instructions[i]
        others = (ref for ref in follower.inputs if ref.storage is not step.outputs[0].storage)
        ready = not any(program.is_written(ref, at, i) for ref in others)
        fused = ready and program.is_value(follower.outputs[0]) and _absorb(step, follower)
        if not fused:
            return
        yield i, (step := fused)


def fuse_epilogues(program: Program) -> Program:
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        options = list(_fusions(program, at)) if step.op in PRODUCERS else []
        while options:
            if chosen := with_kernel(options[-1][1]):
                edits |= {at: [chosen]} | {i: [] for i, _ in options}
                break
            options.pop()
    return edited(program, edits)
