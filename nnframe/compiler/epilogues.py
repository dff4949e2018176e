"""Elementwise work moves into the kernel that makes its input, or into the sum that reads it."""

from __future__ import annotations

from collections.abc import Iterator

from nnframe.compiler.patterns import edited, offered, scalar_of
from nnframe.core.group import members
from nnframe.core.op import MAP
from nnframe.core.spec import broadcast_strides, same_strides
from nnframe.ops.conv import CONV, CONV_INPUT_GRAD
from nnframe.ops.fused import EPILOGUE, MAP_REDUCE, Epilogue, MapReduce
from nnframe.ops.linalg import MATMUL
from nnframe.ops.norm import BATCH_NORM
from nnframe.ops.reduction import REDUCE
from nnframe.recorder.program import Instruction, Program, Ref

PRODUCERS = (MATMUL, CONV, CONV_INPUT_GRAD, BATCH_NORM)
CHANNEL_AXIS = {MATMUL: -1, CONV: 1}  # of those that take a bias


def _in_step(a: Ref, b: Ref) -> bool:
    """Whether equal indices are equally far into both, whatever shape their producer gave them."""
    x, y = a.spec, b.spec
    return x.aligned and x.shape == y.shape and same_strides(x.shape, x.strides, y.strides)


def _as_bias(step: Instruction, result: Ref, addend: Ref) -> Ref | None:
    """The addend as the step's bias, if it has none yet and this varies by channel alone."""
    if step.op not in CHANNEL_AXIS or len(step.inputs) > 2 or not addend.spec.aligned:
        return None
    channels = step.outputs[0].spec.shape[CHANNEL_AXIS[step.op]]
    shape, strides = result.spec.shape, broadcast_strides(addend.spec, result.spec.shape)
    varying = [
        (n, own, theirs) for n, own, theirs in zip(shape, strides, result.spec.strides) if own
    ]
    return (
        addend._replace(spec=addend.spec.new((channels,)))
        if varying == [(channels, 1, 1)]
        else None
    )


def _followers(program: Program, at: int) -> Iterator[tuple[int, Instruction]]:
    """Ever longer fusions of the step at `at`, each with the follower that it last took in."""
    step = program.instructions[at]
    spec, tail, extra, value = (
        step.outputs[0].spec,
        Epilogue(step.op, step.attrs),
        [],
        step.outputs[0],
    )
    while not (tail.relu or tail.gate) and (i := program.sole_reader(value)) is not None:
        follower = program.instructions[i]
        kind, result = scalar_of(follower), follower.outputs[0]
        operands = sorted(
            follower.inputs, key=lambda ref: kind == "add" and ref.storage is not value.storage
        )
        if kind not in ("add", "relu", "gate") or operands[0].storage is not value.storage:
            return
        if not (
            program.is_value(result) and operands[0].is_whole and _in_step(operands[0], result)
        ):
            return
        for other in operands[1:]:
            if program.is_written(other, at, i) or (kind == "add" and tail.add):
                return
            if kind == "add" and (bias := _as_bias(step, result, other)):
                step, kind = step._replace(inputs=(*step.inputs, bias)), "bias"
            elif _in_step(other, result):
                extra.append(other._replace(spec=spec))
            else:
                return
        tail = tail._replace(
            add=tail.add or kind == "add", relu=kind == "relu", gate=kind == "gate"
        )
        value = result._replace(spec=spec)
        fused = step._replace(inputs=(*step.inputs, *extra), outputs=(value, *step.outputs[1:]))
        yield i, fused._replace(op=EPILOGUE, attrs=tail) if extra or tail.relu else fused


def fuse_epilogues(program: Program) -> Program:
    """Biases, residual adds, ReLU and its gradient, into products, convolutions and batch norms."""
    edits: dict[int, list[Instruction]] = {}
    for at, step in enumerate(program.instructions):
        options = list(_followers(program, at)) if step.op in PRODUCERS else []
        while options and not (chosen := offered(options[-1][1])):
            options.pop()
        if options and chosen:
            edits |= {at: [chosen]} | {i: [] for i, _ in options}
    return edited(program, edits)


def fuse_into_sums(program: Program) -> Program:
    """A group whose one result is only summed is never stored."""
    edits: dict[int, list[Instruction]] = {}
    for at, step in enumerate(program.instructions):
        if step.op is not MAP or len(step.attrs.results) > 1 or step.attrs.guarded:
            continue
        kept, sums = [], []
        for member in members(step.call):
            *inputs, value = (step.operands[k] for k in member.words)
            i = program.sole_reader(value)
            fused = (
                None
                if i is None
                else _summed(program, step, tuple(inputs), value, program.instructions[i])
            )
            if i is not None and fused:
                sums.append(fused)
                edits[i] = []
            else:
                kept.append((inputs, value))
        rest = step._replace(
            inputs=tuple(r for refs, _ in kept for r in refs), outputs=tuple(v for _, v in kept)
        )
        edits[at] = [*sums, rest] if kept else sums
    return edited(program, edits)


def _summed(
    program: Program, step: Instruction, inputs: tuple[Ref, ...], value: Ref, total: Instruction
) -> Instruction | None:
    if total.op is not REDUCE or total.attrs.kind != "sum" or not total.inputs[0].coincides(value):
        return None
    if (
        value.spec.dtype.itemsize < 4
        or not value.spec.dtype.is_floating_point
        or not program.is_value(total.outputs[0])
    ):
        return None
    return offered(
        Instruction(
            MAP_REDUCE, MapReduce(step.attrs, value.spec, total.attrs), inputs, total.outputs
        )
    )
