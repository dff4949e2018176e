"""Helpers with which passes match and rewrite instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.recorder import Trace
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import same_strides
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.reduce.reduction import REDUCE

Edits = dict[int, list[Instruction]]  # what takes the place of the instruction at each position


def scalar_function(step: Instruction) -> str | None:
    """Return an unfused elementwise instruction's function, if its tensors share a dtype."""
    plain = all(
        ref.spec.dtype is step.outputs[0].spec.dtype and not ref.spec.immediate
        for ref in step.inputs
    )
    return step.attrs.steps[-1].fn if step.op is MAP and plain else None


def is_sum_of(step: Instruction, value: Ref) -> bool:
    return step.op is REDUCE and step.attrs.kind == "sum" and step.inputs[0].coincides(value)


def same_layout(a: Ref, b: Ref) -> bool:
    """Return whether `a` is aligned and has the shape and strides of `b`."""
    x, y = a.spec, b.spec
    return x.aligned and x.shape == y.shape and same_strides(x.shape, x.strides, y.strides)


def with_kernel(step: Instruction) -> Instruction | None:
    """Return the instruction with its kernel, or None if the back end declines it."""
    kernel = backend_of(step.outputs[0].spec.device).prepare(step.call)
    return step._replace(kernel=kernel) if kernel else None


def renamed(step: Instruction, names: Mapping[Storage, Storage]) -> Instruction:
    if not any(ref.storage in names for ref in step.operands):
        return step
    inputs, outputs = (
        tuple(ref._replace(storage=names.get(ref.storage, ref.storage)) for ref in refs)
        for refs in (step.inputs, step.outputs)
    )
    return step._replace(inputs=inputs, outputs=outputs)


def relocated(
    steps: Iterable[Instruction],
    homes: dict[Storage, tuple[Storage, int]],
    allocate: Callable[[int], Storage] = Symbolic,
) -> list[Instruction]:
    """Move each storage to its home, at an offset there. One without a home gets a new storage."""

    def moved(x: Ref) -> Ref:
        if x.spec.immediate:
            return x
        if x.storage not in homes:
            homes[x.storage] = allocate(x.storage.nbytes), 0
        return Ref(homes[x.storage][0], homes[x.storage][1] + x.offset, x.spec)

    return [
        step._replace(
            inputs=tuple(map(moved, step.inputs)), outputs=tuple(map(moved, step.outputs))
        )
        for step in steps
    ]


def traced(function: Callable[..., Tensor], result: Ref, *inputs: Ref) -> list[Instruction]:
    """Return instructions that write the function's result to `result`, of the same layout."""
    trace = Trace()
    tensors = [wrap(trace.placeholder(x.storage.nbytes), x.spec, x.offset) for x in inputs]
    with trace.recording(grad=False):
        tensors.append(function(*tensors))
    names = {x._storage: ref.storage for x, ref in zip(tensors, (*inputs, result))}
    return [renamed(step, names) for step in trace.instructions]


def edited(program: Program, edits: Edits) -> Program:
    return program.with_(
        [new for i, old in enumerate(program.instructions) for new in edits.get(i, [old])]
    )
