"""Decomposition: fused ops become maps and reductions, which loop fusion joins with their
neighbours. It applies on back ends that run loop nests.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import lru_cache

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.decompositions import RULES
from nnframe.compiler.passes.patterns import Edits, edited, relocated
from nnframe.compiler.recorder import Trace, ref
from nnframe.core.modes import Mode, using
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import same_strides
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD


@lru_cache(maxsize=256)
def _traced(rule: Callable[..., Sequence[Tensor]], call: Call) -> tuple[Trace, list[Ref]]:
    """Return a rule's instructions, and its results in the layouts of the call's outputs."""
    trace = Trace()
    inputs = trace.stand_ins([wrap(Symbolic(spec.nbytes), spec) for spec in call.inputs])
    with using(without=Mode), trace.recording(grad=False):
        results = list(rule(call.attrs, *inputs))
        for i, (x, spec) in enumerate(zip(results, call.outputs)):
            is_alike = x.dtype is spec.dtype and same_strides(
                spec.shape, x._spec.strides, spec.strides
            )
            if not (is_alike and ref(x).is_whole and x._storage not in trace.given):
                results[i] = wrap(trace.allocate(spec), spec).copy_(x)
    return trace, list(map(ref, results))


def expanded(rule: Callable[..., Sequence[Tensor]], step: Instruction) -> list[Instruction]:
    """Return the instructions with which a rule computes an instruction's outputs."""
    trace, results = _traced(rule, step.call)
    homes = {own: given[:2] for own, given in zip(trace.given, step.inputs)}
    homes |= {own.storage: given[:2] for own, given in zip(results, step.outputs)}
    return relocated(trace.instructions, homes)


def decompose(program: Program, ops: Container[Op] = RULES) -> Program:
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        if step.op in ops and nests.backend_for(step).has_loop_nests:
            rule, applies = RULES[step.op]
            if applies(program, step):
                edits[at] = expanded(rule, step)
    return edited(program, edits)


def decompose_batch_norms(program: Program) -> Program:
    """Go before the patterns for batch norm with ReLU, which are slower where the rules apply."""
    return decompose(program, (BATCH_NORM, BATCH_NORM_GRAD))
