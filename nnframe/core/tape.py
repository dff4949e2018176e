"""The tape's node for an op, the tensors that it saves, and which writes can bypass them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core.modes import current_thread, observers
from nnframe.core.node import Edge, Node, Partial
from nnframe.core.runtime.plan import Plan
from nnframe.core.scope import current_origin
from nnframe.core.tensor import Tensor, edge_of, wrap
from nnframe.errors import AutogradError

MAX_MASKED = 62  # inputs, so that which of them need gradients fits in an integer


class Saved:
    """A tensor without its edge, with its version, and its place in (*inputs, *outputs)."""

    def _keep(self, tensor: Tensor, place: int) -> None:
        self.storage, self.spec, self.offset = tensor._storage, tensor._spec, tensor._offset
        self.version, self.place = self.storage.version, place


def save(tensor: Tensor, place: int = 0) -> Saved:
    tensor._storage.is_saved = True
    saved = Saved.__new__(Saved)
    saved._keep(tensor, place)
    return saved


def restore(node: Node, saved: Saved, edge: Edge | None) -> Any:
    """Return the saved tensor or Python number, and raise if it has been written since."""
    storage, spec = saved.storage, saved.spec
    if spec.immediate:
        return storage.owner
    if storage.version != saved.version:
        raise AutogradError(
            f"{node.name()} needs a {spec} tensor that was modified by an inplace operation after "
            "the forward pass used it. Write to a .clone() of it, or write after backward()."
        )
    tensor = wrap(storage, spec, saved.offset)
    tensor._edge = edge
    return tensor


def already_freed(node: Node) -> AutogradError:
    return AutogradError(
        f"backward ran through {node.name()} a second time, but the first freed what it had saved. "
        "Pass retain_graph=True the first time, or .detach() state that is carried between steps."
    )


def saved_places(plan: Plan, needs: Sequence[object]) -> tuple[int, ...]:
    """Return the indices in (*inputs, *outputs) that the VJPs of the inputs in `needs` read."""
    call = plan.call
    reads, total = len(call.inputs), len(call.inputs) + len(call.outputs)
    if call.op.definition or call.op.keeps:
        return (*range(reads), *(reads + i % len(call.outputs) for i in call.op.keeps))
    wanted = (wants for wants, need in zip(call.op.wants, needs) if need)
    return tuple({place % total for wants in wanted for place in wants if place is not None})


class OpNode(Node):
    """The node of an op, which `record_op` makes."""

    def _keep(self, plan: Plan, saved: list[Saved]) -> None:
        self.plan, self.call = plan, plan.call
        self.saved: list[Saved] | None = saved
        self.recompute: Callable[[], None] | None = None  # brings `saved` back, in a checkpoint

    def backward(
        self, grads: list[Tensor | None], needs: tuple[bool, ...]
    ) -> Sequence[Tensor | Partial | None]:
        call, saved = self.call, self.restored()
        op = call.op
        if op.backward is not None:
            results: Sequence[Tensor | None] = op.backward(call, needs, grads, *saved.values())
            return results
        total, found = len(needs) + len(self.outputs), [None] * len(needs)
        for i, rule in enumerate(op.gradients):
            if i < len(needs) and needs[i] and rule is not None:
                operands = [call if at is None else saved[at % total] for at in op.wants[i]]
                found[i] = rule(grads[0], *operands)
        return found

    def restored(self) -> dict[int, Tensor]:
        """Return the saved tensors by their place in (*inputs, *outputs)."""
        if self.recompute is not None:
            self.recompute()
        saved = self.saved
        if saved is None:
            raise already_freed(self)
        if not current_thread().grad:
            return {x.place: restore(self, x, None) for x in saved}
        edges = list(self.edges)
        for i, spec in enumerate(self.outputs):
            edges.append((self, i) if spec.dtype.is_inexact else None)
        return {x.place: restore(self, x, edges[x.place]) for x in saved}

    def copy_of(self, original: OpNode, edges: list[Edge | None], saved: list[Saved]) -> None:
        """Make this blank node one of the original's op, in another place of the tape."""
        self._link(edges, original.outputs)
        self._keep(original.plan, saved)

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def name(self) -> str:
        return self.call.op.name.title().replace("_", "") + "Backward"


def record_op(plan: Plan, inputs: list[Tensor], result: Any) -> None:
    """Put an op on the tape, if one of its inputs needs a gradient."""
    for x in inputs:
        if edge_of(x) is not None:
            break
    else:
        return
    outputs = result if type(result) is list else [result]
    edges, count = [edge_of(x) for x in inputs], len(inputs)
    if count <= MAX_MASKED:
        mask = 0
        for i in range(count):
            mask = 2 * mask + (edges[i] is not None)
        places = plan.saves.get(mask)
        if places is None:
            places = plan.saves[mask] = saved_places(plan, edges)
    else:
        places = saved_places(plan, edges)
    node = OpNode.__new__(OpNode)
    node._link(edges, plan.outputs)
    node._keep(plan, [save(inputs[i] if i < count else outputs[i - count], i) for i in places])
    for i in plan.float_outputs:
        x = outputs[i]
        x._edge = (node, i)
    recorder = current_thread().recorder
    if recorder is not None:
        recorder.taped(node, outputs[0])
    if observers or (recorder is not None and recorder.is_trace() and not recorder.takes_plans):
        node.origin = current_origin()


def _is_unaliased(target: Tensor, inputs: list[Tensor]) -> bool:
    """Tell whether a write is allowed, and concerns no input but the target, and no mirror."""
    if target._is_wrapper:
        return False
    storage = target._storage
    if storage.readonly or storage.mirror is not None or storage.mirrors is not None:
        return False
    for i in range(len(inputs)):
        x = inputs[i]
        if x._is_wrapper or (x._storage is storage and (i > 0 or x is not target)):
            return False
    return True


def is_plain_write(target: Tensor, inputs: list[Tensor], taped: bool) -> bool:
    """Tell whether a write involves neither the tape nor any alias."""
    if not _is_unaliased(target, inputs):
        return False
    if taped:
        for x in inputs:
            if edge_of(x) is not None:
                return False
        return target._edge is None and (target._base is None or target._base._edge is None)
    return True


def is_taped_write(target: Tensor, inputs: list[Tensor]) -> bool:
    """Tell whether a write just replaces its first input's history, as `relu_` mostly does."""
    if not inputs or inputs[0] is not target or not _is_unaliased(target, inputs):
        return False
    if target._base is not None or target._edge is None:
        return False
    node = target._edge[0]
    return node.retained is None  # a leaf's is not
