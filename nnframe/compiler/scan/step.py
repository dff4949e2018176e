"""The trace of a scan's step, and the placeholders that tie it to whole sequences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnframe.compiler.dry_run import DryRun
from nnframe.compiler.recorder import Trace, active_trace
from nnframe.compiler.scan.loop import Operand
from nnframe.core.dispatch import allocate, copy_in
from nnframe.core.modes import thread
from nnframe.core.node import Edge, next_serial
from nnframe.core.runtime.plan import Plan
from nnframe.core.spec import ALIGNMENT, Spec, row_major
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import TraceError
from nnframe.nn.modules.module import Module


def _stateful(what: str) -> TraceError:
    return TraceError(
        f"scan: the step {what}, but its Python does not run for each element. Put what changes in "
        "the carry, as a tensor, and return what is collected as y."
    )


def _outline(trace: Trace) -> list[Any]:
    """Return what two runs of a step must agree in."""
    numbers: dict[Storage, int] = {}

    def identity(storage: Storage, spec: Spec) -> Any:
        if spec.immediate:
            return storage.resident_address
        if storage.literal is not None:
            return storage.literal
        return numbers.setdefault(storage, len(numbers)) if trace.owns(storage) else storage

    return [
        (
            step.op,
            step.attrs,
            [(identity(s, spec), at, spec.shape) for s, at, spec in step.operands],
        )
        for step in trace.instructions
    ]


class StepTrace(DryRun):
    """The trace of one step. It may use the tensors of an enclosing trace."""

    def __init__(self) -> None:
        super().__init__()
        self.around, self.began = active_trace(), next_serial()

    def check_own(self, tensors: Sequence[Tensor]) -> None:
        (self.around or Trace()).check_own([x for x in tensors if not self.owns(x._storage)])

    def enters(self, module: Module) -> None:
        super().enters(module)
        if self.around:
            self.around.enters(module)

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        outside = not self.owns(outputs[0]._storage)
        if outside and thread.grad and any(x.requires_grad for x in (*inputs, *outputs)):
            raise TraceError(
                "scan: the step writes to a tensor from outside it, and gradients could not follow "
                "that. Put the tensor in the carry, or return the value as part of y."
            )
        super().launch(plan, inputs, outputs)

    def run(self, fn: Callable[..., Any], *args: Any) -> Any:
        with self.watching():
            result = fn(*args)
            for name in self.changed_attributes():
                raise _stateful(f"changes {name}")
        return result

    def check_repeats(self, earlier: StepTrace) -> None:
        """Raise unless the step's Python has done the same in both traces."""
        if _outline(self) != _outline(earlier):
            raise _stateful("did other things when it was called again")

    def whole(self, like: Spec) -> Tensor:
        """Return a placeholder for a tensor that has the same address in every step."""
        spec = like.new(like.shape)
        return wrap(self.allocate(spec), spec)

    def row(self, like: Spec) -> Tensor:
        """Return a placeholder for the current row of a stack of such tensors."""
        spec = like.new(like.shape)
        return wrap(self.allocate(spec), spec.but(aligned=not spec.nbytes % ALIGNMENT))

    def reached(self, outputs: Iterable[Tensor]) -> list[Edge]:
        """Return the edges that the outputs' gradients reach, up to the first outside the step."""
        seen: dict[Edge, None] = {}
        stack = [x._current_edge() for x in outputs]
        while stack:
            if (edge := stack.pop()) and edge not in seen:
                seen[edge] = None
                stack += edge[0].edges if edge[0].serial > self.began else ()
        return list(seen)


def fixed(stand_ins: Sequence[Tensor], tensors: Sequence[Tensor]) -> dict[Storage, Operand]:
    return {own._storage: Operand(x) for own, x in zip(stand_ins, tensors)}


def sliced(rows: Sequence[Tensor], stacks: Sequence[Tensor]) -> dict[Storage, Operand]:
    return {row._storage: Operand(x, row._spec.nbytes) for row, x in zip(rows, stacks)}


def in_order(x: Tensor) -> Tensor:
    return x if x._spec.aligned and x._spec.is_dense(row_major) else copy_in(x, row_major)


def stack_for(row: Tensor, steps: int) -> Tensor:
    return allocate(row._spec.new((steps, *row.shape)))
