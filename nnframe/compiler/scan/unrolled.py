"""A scan as a loop in Python, for the transforms that cannot look into a compiled one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from nnframe._utils.pytree import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)
from nnframe.autograd.engine import walk, with_own_node
from nnframe.compiler.recorder import Trace
from nnframe.compiler.scan.backward import Grads, modified
from nnframe.compiler.scan.gradient import StepTape
from nnframe.compiler.scan.tracing import Traced, checked_result
from nnframe.core.modes import Autocast, Deferral, ForwardMode, Recorder, thread, using
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError
from nnframe.ops.shape.join import stack


def must_unroll() -> bool:
    """Tell whether `vmap` or forward mode is active."""
    return any(
        isinstance(mode, ForwardMode | Recorder) and not isinstance(mode, Trace | Deferral)
        for mode in thread.stack
    )


def unroll(fn: Callable[..., Any], carry: Any, xs: Any, times: range) -> tuple[Any, Any]:
    def step(carry: Any, row: Callable[[Tensor], Tensor]) -> Any:
        result = fn(tree_map_only(Tensor, Tensor.clone, carry), tree_map_only(Tensor, row, xs))
        checked_result(result, carry)
        return result

    if not times:
        _, y = step(carry, lambda x: x.new_zeros(x.shape[1:]))
        return carry, tree_map_only(Tensor, lambda x: x.new_empty(0, *x.shape), y)
    rows = []
    for t in times:
        carry, y = step(carry, itemgetter(t))
        rows.append(tree_leaves(y, Tensor))
    stacks = map(stack, zip(*rows[:: times.step]))
    return carry, tree_unflatten(stacks, tree_structure(y, Tensor))


class Rerun:
    """Gives a scan's gradients on the tape or under `vmap`, by calling its step again.

    `state` is what the step writes outside itself, such as a generator. The second run finds it as
    the first did, and leaves no trace in it.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        arguments: Any,
        times: range,
        tape: StepTape,
        state: Sequence[Tensor],
    ) -> None:
        self.fn, self.times, self.tape, self.casts = fn, times, tape, thread.autocast
        inputs, self.structure = tree_flatten(arguments, Tensor)
        self.inputs = [(x.detach(), x._current_edge(), x._storage.version) for x in inputs]
        self.state, self.before = state, [x.clone() for x in state]
        self.read = [(s, s.version) for s in tape.traced.numbers if not tape.traced.trace.owns(s)]

    def __call__(self, grads: Grads) -> Grads | None:
        if not (thread.grad or must_unroll()):
            return None
        written = {x._storage for x in self.state}
        versions = self.read + [(x._storage, version) for x, _, version in self.inputs]
        if any(s.version != version for s, version in versions if s not in written):
            raise modified()
        with using(self.casts, without=Autocast, grad=True):
            inputs = []
            for x, edge, _ in self.inputs:
                x._edge = edge
                inputs.append(with_own_node(x) if edge else x)
            outputs = tree_leaves(self._run(*tree_unflatten(inputs, self.structure)), Tensor)
        edges = [*(x._edge for x in inputs), *self.tape.exits]
        seeds = [(y._edge, g) for y, g in zip(outputs, grads) if g is not None and y._edge]
        targets = set(filter(None, edges))
        found = walk(seeds, targets, True, thread.grad, {node for node, _ in targets})
        return [edge and found.get(edge) for edge in edges]

    def _run(self, carry: Any, xs: Any) -> Any:
        again = StepTape(Traced(self.fn, carry, xs), self.tape.cell)
        if not again.traced.equals(self.tape.traced) or again.exits != self.tape.exits:
            raise AutogradError(
                "scan: a second derivative calls the step again, and it now does other things than "
                "in the forward pass. Change nothing that it depends on in between."
            )
        present = self._exchange(self.before)
        try:
            return unroll(self.fn, carry, xs, self.times)
        finally:
            self._exchange(present)

    def _exchange(self, values: Sequence[Tensor]) -> list[Tensor]:
        former = [x.clone() for x in self.state]
        for x, value in zip(self.state, values):
            x.copy_(value)
        return former
