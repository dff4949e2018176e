"""Reduction fusion: an elementwise result that is only summed is computed inside the sum."""

from __future__ import annotations

from nnframe.compiler.fusion.elementwise import fuse_horizontally
from nnframe.compiler.ir import Instruction, Program
from nnframe.compiler.passes.patterns import Edits, edited, is_sum_of, with_kernel
from nnframe.core import dtypes
from nnframe.core.fusion_group import members
from nnframe.core.op import MAP
from nnframe.ops.compiler_ops import MAP_REDUCE, MapReduce


def _apart(step: Instruction) -> list[Instruction]:
    """Split a multi-tensor launch, whose group has one result, into its members."""
    operands = (tuple(step.operands[k] for k in member.words) for member in members(step.call))
    return [step._replace(inputs=refs[:-1], outputs=refs[-1:]) for refs in operands]


def _summed(program: Program, step: Instruction, total: Instruction) -> Instruction | None:
    (value,), (result,) = step.outputs, total.outputs[:1]
    wide = value.spec.dtype in (dtypes.float32, dtypes.float64)
    if not (wide and is_sum_of(total, value) and program.is_value(result)):
        return None
    attrs = MapReduce(step.attrs, value.spec, total.attrs)
    return with_kernel(Instruction(MAP_REDUCE, attrs, step.inputs, total.outputs))


def fuse_reductions(program: Program) -> Program:
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        if step.op is not MAP or len(step.attrs.results) > 1 or step.attrs.guarded:
            continue
        sums, others = [], []
        for member in _apart(step):
            i = program.sole_reader(member.outputs[0])
            if i is not None and (fused := _summed(program, member, program.instructions[i])):
                sums.append(fused)
                edits[i] = []
            else:
                others.append(member)
        edits[at] = sums + fuse_horizontally(others)
    return edited(program, edits)
