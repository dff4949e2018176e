"""Layout assignment: producers write where their results are wanted."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import Edits, edited, scalar_function
from nnframe.compiler.passes.pieces import is_assembled
from nnframe.core.loop_nest import LOOP
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import Spec, same_strides
from nnframe.ops.compiler_ops import EPILOGUE
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD
from nnframe.ops.reduce.reduction import REDUCE

ATTENTIONS = (ATTENTION, ATTENTION_GRAD)


class Relocation:
    """Moves values to other views, by rewriting each use. Instructions keep their positions."""

    def __init__(self, program: Program) -> None:
        self.program, self.edits = program, dict[int, Instruction]()
        self._prepare = cache(lambda call: backend_of(call.outputs[0].device).prepare(call))

    def __getitem__(self, at: int) -> Instruction:
        return self.edits.get(at) or self.program.instructions[at]

    def move(self, copies: Sequence[Instruction], skipped: Collection[int]) -> bool:
        """Put the source of each copy where its target is. All are moved, or none."""
        program, edits = self.program, dict[int, Instruction]()
        for copy in map(nests.as_nest, copies):
            if not (copy and copy.inputs[0].is_whole):
                return False
            storage = copy.inputs[0].storage
            for at in {*program.writers[storage], *program.readers[storage]} - {*skipped}:
                if not (new := _rewritten(edits.get(at) or self[at], copy)):
                    return False
                edits[at] = new
        for at, step in edits.items():
            if step.op in (*ATTENTIONS, EPILOGUE):  # which may decline, or want another reserve
                kernel = self._prepare(step.call)
                if not kernel or kernel.reserve not in (0, step.outputs[-1].spec.nbytes):
                    return False
                edits[at] = step._replace(kernel=kernel)
        self.edits |= edits
        return True


def _rewritten(step: Instruction, copy: Instruction) -> Instruction | None:
    """Return an instruction that uses a copy's target in place of its source, if it can."""
    (source,), operands = copy.inputs, list(step.operands)
    for k, ref in enumerate(step.operands):
        if ref.storage is not source.storage:
            continue
        shape = step.attrs.shape if step.op is LOOP else ref.spec.shape
        if not (part := nests.restricted(copy, source, ref, shape)):
            return None
        if nests.cuts_of(part.attrs.shape) != nests.cuts_of(shape):  # an axis has to be split
            if step.op is LOOP and step.attrs.splits == 1:
                finer = nests.split(step, nests.cuts_of(part.attrs.shape))
            else:
                finer = nests.as_nest(step) if step.op is MAP else None
            return finer and _rewritten(finer, copy)
        storage, offset, spec = part.outputs[0]
        own = iter(spec.strides)
        strides = tuple(next(own) if n > 1 else 0 for n in shape)
        spec = spec.but(shape=ref.spec.shape, strides=strides, logical_strides=strides)
        operands[k] = Ref(storage, offset, spec)
        if not _may_stride(step, k, ref.spec, spec):
            return None
    count = len(step.inputs)
    return Instruction(step.op, step.attrs, tuple(operands[:count]), tuple(operands[count:]))


def _may_stride(step: Instruction, k: int, old: Spec, new: Spec) -> bool:
    """Tell whether an instruction's operand number `k` can have a new layout."""
    if (
        step.op is MAP
        or (step.op is REDUCE and k == 0)
        or (new.aligned and same_strides(old.shape, old.strides, new.strides))
    ):
        return True
    if step.op is LOOP:
        return k < len(step.inputs) or new.numel == nests.points(step)
    has_vectors = new.aligned and new.strides[-1] == 1 and not any(n % 8 for n in new.strides[:-1])
    op = step.attrs.op if step.op is EPILOGUE else step.op
    return has_vectors and (op in ATTENTIONS or (op is MATMUL and k < 2))


def elide_copies(program: Program) -> Program:
    """Let attention, whose kernels take any strides, write straight to where a copy would."""
    relocation, dropped = Relocation(program), Edits()
    for step in program.instructions:
        if step.op not in ATTENTIONS or not step.attrs.is_flash:
            continue
        copies = {}
        for value in filter(program.is_private, step.outputs):
            for at in program.readers[value.storage]:
                target = (copy := program.instructions[at]).outputs[0]
                is_copy = scalar_function(copy) == "load" and target.spec.numel == value.spec.numel
                if is_copy and (program.is_value(target) or is_assembled(program, target.storage)):
                    copies[at] = copy
                    break
        if copies and relocation.move(list(copies.values()), copies):
            dropped |= {at: [] for at in copies}
    return edited(program, {at: [step] for at, step in relocation.edits.items()} | dropped)
