"""The tape's node for an op, and the tensors that it saves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core.modes import thread
from nnframe.core.node import Edge, Node, Partial, next_serial
from nnframe.core.plan import Plan
from nnframe.core.scope import are_scopes_wanted, current_origin
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import AutogradError

Saved = tuple[Storage, Spec, int, int]  # a tensor without its edge, and its version


def save(tensor: Tensor) -> Saved:
    tensor._storage.is_saved = True
    return tensor._storage, tensor._spec, tensor._offset, tensor._storage.version


def restore(node: Node, saved: Saved, edge: Edge | None) -> Any:
    """The saved tensor, or the Python number if it was one."""
    storage, spec, offset, version = saved
    if spec.immediate:
        return storage.owner
    if storage.version != version:
        raise AutogradError(
            f"{node.name()} needs a {spec} tensor that was modified by an inplace operation after "
            "the forward pass used it. Write to a .clone() of it, or write after backward()."
        )
    tensor = wrap(storage, spec, offset)
    tensor._edge = edge
    return tensor


def already_freed(node: Node) -> AutogradError:
    return AutogradError(
        f"backward ran through {node.name()} a second time, but the first freed what it had saved. "
        "Pass retain_graph=True the first time, or .detach() state that is carried between steps."
    )


def saved_places(plan: Plan, needs: tuple[bool, ...]) -> tuple[int, ...]:
    """Which of (*inputs, *outputs) the gradients of the inputs in `needs` will read."""
    call = plan.call
    reads, total = len(call.inputs), len(call.inputs) + len(call.outputs)
    if call.op.definition or call.op.keeps:
        return (*range(reads), *(reads + i % len(call.outputs) for i in call.op.keeps))
    wanted = (wants for wants, need in zip(call.op.wants, needs) if need)
    return tuple({place % total for wants in wanted for place in wants if place is not None})


class OpNode(Node):
    recompute: Callable[[], None] | None = None  # brings `saved` back, in a checkpointed function

    def __init__(
        self,
        plan: Plan,
        edges: list[Edge | None],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> None:
        self.serial = next_serial()
        self.call = plan.call
        self.edges = edges
        self.outputs = plan.call.outputs
        needs = tuple([edge is not None for edge in edges])
        if (places := plan.saves.get(needs)) is None:
            places = plan.saves[needs] = saved_places(plan, needs)
        operands = (*inputs, *outputs)
        self.saved: dict[int, Saved] | None = {i: save(operands[i]) for i in places}
        for i, output in enumerate(outputs):
            if output._spec.dtype.is_floating_point:
                output._edge = (self, i)
        if are_scopes_wanted():
            self.origin = current_origin()

    def backward(
        self, grads: list[Tensor | None], needs: tuple[bool, ...]
    ) -> Sequence[Tensor | Partial | None]:
        call, op, saved = self.call, self.call.op, self.restored()
        if op.backward is not None:
            results: Sequence[Tensor | None] = op.backward(call, needs, grads, *saved.values())
            return results
        total = len(call.inputs) + len(call.outputs)
        return [
            rule(grads[0], *[call if at is None else saved[at % total] for at in wants])
            if need and rule
            else None
            for need, rule, wants in zip(needs, op.gradients, op.wants)
        ]

    def restored(self) -> dict[int, Tensor]:
        """The saved tensors by their place in (*inputs, *outputs)."""
        if self.recompute is not None:
            self.recompute()
        if (saved := self.saved) is None:
            raise already_freed(self)
        if not thread.grad:
            return {at: restore(self, value, None) for at, value in saved.items()}
        floats = (spec.dtype.is_floating_point for spec in self.outputs)
        edges = [
            *self.edges,
            *((self, i) if is_float else None for i, is_float in enumerate(floats)),
        ]
        return {at: restore(self, value, edges[at]) for at, value in saved.items()}

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def name(self) -> str:
        return self.call.op.name.title().replace("_", "") + "Backward"
