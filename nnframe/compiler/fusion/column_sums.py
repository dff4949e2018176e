"""Long column sums in two steps: partial sums from many blocks, and a nest that adds those up.

The second is an instruction of its own, so that nothing waits for it that needs only the first's
other results, and so that what is computed from the sums can join it.
"""

from __future__ import annotations

from nnframe.compiler.fusion import nests
from nnframe.compiler.fusion.loops import fuse_loops
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.patterns import Edits, edited
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.loop_nest import LOOP, LoopNest


def split_reduction(step: Instruction, splits: int) -> list[Instruction]:
    """Return a nest that stores so many partial sums for each column, and the one after it."""
    group, outputs = step.attrs.group, list(step.outputs)
    shape = step.attrs.batches * step.attrs.width, splits
    partials, totals = list[Ref](), list[Ref]()
    for k, (total, register) in enumerate(zip(step.outputs, group.results)):
        if group.steps[register].fn == "column_sum":
            spec = total.spec.new(shape, total.spec.dtype.compute)
            outputs[k] = Ref(Symbolic(spec.nbytes), 0, spec)
            partials.append(outputs[k])
            totals.append(nests.with_strides(total, shape, (1, 0)))
    loads = [ScalarOp("load", x.spec.dtype, (k,)) for k, x in enumerate(partials)]
    steps, count = (*loads, *(load._replace(fn="row_sum") for load in loads)), len(loads)
    adding = LoopNest(FusionGroup(count, steps, tuple(range(count, 2 * count))), shape, splits)
    return [
        step._replace(attrs=step.attrs._replace(splits=splits), outputs=tuple(outputs)),
        Instruction(LOOP, adding, tuple(partials), tuple(totals)),
    ]


def split_column_sums(program: Program) -> Program:
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        is_summing = step.op is LOOP and step.attrs.batches
        if is_summing and (splits := nests.backend_for(step).splits_of(step.call)) > 1:
            edits[at] = split_reduction(step, splits)
    return fuse_loops(edited(program, edits)) if edits else program
