"""Fusion of a clamp, such as ReLU6 or hardtanh, into the batch or group norm before it.

The norm's gradient takes in the clamp's, and computes the norm's result again from its input, so
that result is never stored. Back ends with loop nests decompose their norms instead.
"""

from __future__ import annotations

from typing import NamedTuple

from nnframe.compiler.fusion.nests import backend_for
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import Edits, edited, same_layout, with_kernel
from nnframe.core.op import MAP
from nnframe.ops.compiler_ops import CLAMPED_NORM, ClampedNorm
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD
from nnframe.ops.nn.group_norm import GROUP_NORM, GROUP_NORM_GRAD

GRADIENTS = {BATCH_NORM: BATCH_NORM_GRAD, GROUP_NORM: GROUP_NORM_GRAD}


class Window(NamedTuple):
    """A map that gives `inside` where y is between the bounds, and else the fill of that side."""

    bounds: tuple[float, float]
    fills: tuple[float, float]
    inside: Ref


def _window(program: Program, at: int, y: Ref) -> Window | None:
    """Match a choice on `y <= low` and one on `high <= y`, in either order."""
    step = program.instructions[at]
    if step.op is not MAP or len(step.outputs) > 1 or not program.is_value(step.outputs[0]):
        return None
    steps, (register,), (result,) = step.attrs.steps, step.attrs.results, step.outputs
    tensors = [ref for ref in step.operands if not ref.spec.immediate]
    is_dense = all(ref.is_whole and same_layout(ref, result) for ref in tensors)
    if not is_dense or {x.dtype for x in (*steps, *(r.spec for r in tensors))} != {y.spec.dtype}:
        return None
    loads = {i: step.inputs[args[0]] for i, (fn, _, args) in enumerate(steps) if fn == "load"}
    numbers = {i: float(ref.storage.owner) for i, ref in loads.items() if ref.spec.immediate}
    sides: dict[int, tuple[float, float]] = {}
    while steps[register].fn == "where":
        condition, fill, register = steps[register].args
        fn, _, compared = steps[condition]
        if fn != "le" or fill not in numbers:
            return None
        side = compared[0] in numbers  # whether the bound is the upper one
        value, bound = compared[::-1] if side else compared
        if side in sides or bound not in numbers or value not in loads:
            return None
        if loads[value].storage is not y.storage:
            return None
        sides[side] = numbers[bound], numbers[fill]
    if len(sides) < 2 or register not in loads or register in numbers:
        return None
    bounds, fills = zip(sides[0], sides[1])
    return Window(bounds, fills, loads[register]) if bounds[0] < bounds[1] else None


def _are_same(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return repr(a) == repr(b)  # which tells -0.0 from 0.0


def _forward(program: Program, at: int, reader: int) -> Edits:
    """Fuse a reader of the norm at `at`, if it is a clamp."""
    norm = program.instructions[at]
    y, *statistics = norm.outputs
    clamp = _window(program, reader, y)
    if not (clamp and clamp.inside.storage is y.storage and _are_same(clamp.fills, clamp.bounds)):
        return {}
    result = program.instructions[reader].outputs[0]._replace(spec=y.spec)
    attrs = ClampedNorm(norm.op, norm.attrs, clamp.bounds)
    fused = with_kernel(Instruction(CLAMPED_NORM, attrs, norm.inputs, (result, *statistics)))
    return {at: [fused], reader: []} if fused else {}


def _backward(program: Program, at: int, reader: int) -> Edits:
    """Fuse a reader of the norm at `at`, if it is a clamp's gradient on the way to the norm's."""
    norm = program.instructions[at]
    (x, weight, bias), (y, *statistics) = norm.inputs, norm.outputs
    gate = _window(program, reader, y)
    last = gate and program.sole_reader(program.instructions[reader].outputs[0])
    if not (gate and last and _are_same(gate.fills, (0.0, 0.0))):
        return {}
    gradient = program.instructions[last]
    if gradient.op is not GRADIENTS[norm.op] or gradient.attrs != norm.attrs:
        return {}
    g, *saved = gradient.inputs
    is_own = all(a.coincides(b) for a, b in zip(saved, (x, weight, *statistics)))
    is_changed = any(program.is_written(ref, at + 1, last) for ref in (*saved, bias))
    is_changed |= program.is_written(gate.inside, reader, last) or gate.inside.storage is y.storage
    if is_changed or not (is_own and same_layout(g, y)):
        return {}
    attrs = ClampedNorm(gradient.op, gradient.attrs, gate.bounds)
    inputs = (gate.inside._replace(spec=g.spec), *saved, bias)
    fused = with_kernel(Instruction(CLAMPED_NORM, attrs, inputs, gradient.outputs))
    return {reader: [], last: [fused]} if fused else {}


def fuse_clamped_norms(program: Program) -> Program:
    edits: Edits = {}
    for at, norm in enumerate(program.instructions):
        is_norm = norm.op in GRADIENTS and not backend_for(norm).has_loop_nests
        if not (is_norm and program.is_private(norm.outputs[0])):
            continue
        readers = program.readers[norm.outputs[0].storage]
        for i in readers:
            edits |= _backward(program, at, i)
        if len(rest := [i for i in readers if i not in edits]) == 1:
            edits |= _forward(program, at, rest[0])
    return edited(program, edits)
