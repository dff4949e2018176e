"""A scan as a loop in Python, for the transforms that cannot look into a compiled one."""

from __future__ import annotations

from collections.abc import Callable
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
from nnframe.compiler.scan.backward import Grads, modified, new_stacks, stack_strides
from nnframe.compiler.scan.gradient import StepTape
from nnframe.compiler.scan.step import Operand, Operands, in_order, sliced
from nnframe.compiler.scan.tracing import Traced, checked_result
from nnframe.core.dispatch import copy_in
from nnframe.core.level import Level
from nnframe.core.modes import Autocast, thread, using
from nnframe.core.node import Edge, Node, Partial
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode, Saved, save
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import AutogradError
from nnframe.ops.shape.join import stack

Edges = list[Edge | None]
Seeds = list[tuple[Edge | None, Tensor | None]]


def unroll(fn: Callable[..., Any], carry: Any, xs: Any, times: range) -> tuple[Any, Any]:
    def step(carry: Any, row: Callable[[Tensor], Tensor]) -> Any:
        result = fn(tree_map_only(Tensor, Tensor.clone, carry), tree_map_only(Tensor, row, xs))
        return checked_result(result, carry)

    if not times:
        _, y = step(carry, lambda x: x.new_zeros(x.shape[1:]))
        return carry, tree_map_only(Tensor, lambda x: x.new_empty(0, *x.shape), y)
    rows = []
    for t in times:
        carry, y = step(carry, itemgetter(t))
        rows.append(tree_leaves(y, Tensor))
    stacks = map(stack, zip(*rows[:: times.step]))
    return carry, tree_unflatten(stacks, tree_structure(y, Tensor))


def _twin(node: Node, edges: Edges, moved: Callable[[Saved], Saved]) -> Node:
    twin = type(node).__new__(type(node))
    if isinstance(twin, OpNode) and isinstance(node, OpNode):
        twin.copy_of(node, edges, [*map(moved, node.saved or ())])
    else:
        vars(twin).update(vars(node))
        Node.__init__(twin, edges, node.outputs)
    twin.attrs, twin.in_place = node.attrs, node.in_place
    return twin


def _tape_copy(tape: StepTape, given: Edges, operands: Operands, t: int) -> Edges:
    """Copy the step's tape for step t, whose carry and rows are `given`. Return its results."""
    traced, names = tape.traced, tape.cell.names(tape.traced)
    inputs = {x._edge: edge for x, edge in zip(traced.given, given) if x._edge and edge}
    twins: dict[Node, Node] = {}

    def led(edge: Edge | None) -> Edge | None:
        return edge and (inputs.get(edge) or (twins.get(edge[0], edge[0]), edge[1]))

    def moved(x: Saved) -> Saved:
        if not traced.trace.owns(x.storage):
            return x
        home = operands[names[x.storage]].at(t).tensor
        return save(wrap(home._storage, x.spec, home._offset + x.offset), x.place)

    for node in tape.nodes:
        twins[node] = _twin(node, [*map(led, node.edges)], moved)
    return [led(y._edge) for y in traced.results]


def _sendable(grad: Tensor | None) -> Any:
    is_sparse = grad is not None and grad.is_sparse
    return Partial(lambda total: total.add_(grad), grad) if is_sparse else grad


class Rerun:
    """Gives a scan's gradients from a tape with nodes for each step.

    That consists of copies of the step's tape. Users' nodes and hooks cannot be copied, so a step
    that has some is called again. Either way, it finds what it writes outside itself, such as a
    generator, as the first run did, and leaves no trace there.
    """

    def __init__(
        self, fn: Callable[..., Any], arguments: Any, times: range, tape: StepTape, found: Operands
    ) -> None:
        self.fn, self.times, self.tape, self.casts = fn, times, tape, thread.autocast
        inputs, self.structure = tree_flatten(arguments, Tensor)
        self.inputs = [(x.detach(), x._current_edge(), x._storage.version) for x in inputs]
        self.found, written = found, tape.cell.forward.written
        self.before = {s: x.tensor.clone() for s, x in found.items() if s in written}
        read = [x.tensor._storage for s, x in found.items() if s not in written]
        self.versions = [(storage, storage.version) for storage in read]

    def __call__(self, grads: Grads) -> Grads:
        versions = self.versions + [(x._storage, version) for x, _, version in self.inputs]
        if any(storage.version != version for storage, version in versions):
            raise modified()
        with using(self.casts, without=Autocast, grad=True):
            inputs = []
            for x, edge, _ in self.inputs:
                x._edge = edge
                inputs.append(with_own_node(x) if edge else x)
            pairs = (self._called if self.tape.structure is None else self._copied)(inputs, grads)
        seeds = [(edge, g) for edge, g in pairs if g is not None and edge]
        edges = [*(x._edge for x in inputs), *self.tape.exits]
        targets = set(filter(None, edges))
        found = walk(seeds, targets, True, thread.grad, {node for node, _ in targets})
        return [_sendable(edge and found.get(edge)) for edge in edges]

    def _copied(self, inputs: list[Tensor], grads: Grads) -> Seeds:
        tape, carried = self.tape, self.tape.carried
        operands = self._values(inputs[:carried], inputs[carried:])
        carry, rows = [x._edge for x in inputs[:carried]], [x.unbind(0) for x in inputs[carried:]]
        by_step = {i: g.unbind(0) for i, g in enumerate(grads) if i >= carried and g is not None}
        seeds: Seeds = []
        for t in self.times:
            results = _tape_copy(tape, carry + [own[t]._edge for own in rows], operands, t)
            carry = results[:carried]
            seeds += [(results[i], g[t]) for i, g in by_step.items()]
        return seeds + list(zip(carry, grads))

    def _values(self, firsts: list[Tensor], sequences: list[Tensor]) -> Operands:
        """Run the loop again, and return its operands with stacks of all that the tape saves."""
        cell, names = self.tape.cell, self.tape.cell.names(self.tape.traced)
        nodes = [node for node in self.tape.nodes if isinstance(node, OpNode)]
        saved = [names[x.storage] for node in nodes for x in node.saved or () if x.storage in names]
        with using(without=Level, grad=False):
            given = [Operand(copy_in(x, row_major)) for x in firsts]
            given += [sliced(in_order(x)) for x in sequences]
            state = {s: Operand(x.clone()) for s, x in self.before.items()}
            operands = dict(zip(cell.storages, given)) | self.found | state
            strides = stack_strides(cell.forward, operands, saved)
            operands |= new_stacks(cell.forward, strides, self.times)
            cell.forward.repeat(operands, self.times)
        return operands

    def _called(self, inputs: list[Tensor], grads: Grads) -> Seeds:
        carry, xs = tree_unflatten(inputs, self.structure)
        again = StepTape(Traced(self.fn, carry, xs), self.tape.cell)
        if not again.traced.equals(self.tape.traced) or again.exits != self.tape.exits:
            raise AutogradError(
                "scan: for this derivative, a step with a hook, a scan or an autograd.Function is "
                "called again, and it now does other things than in the forward pass. Bind what "
                "it uses, as in `lambda h, x, w=w:`, and change none of that in between."
            )
        present = self._exchange(self.before)
        try:
            outputs = tree_leaves(unroll(self.fn, carry, xs, self.times), Tensor)
        finally:
            self._exchange(present)
        return [(y._edge, g) for y, g in zip(outputs, grads)]

    def _exchange(self, values: dict[Storage, Tensor]) -> dict[Storage, Tensor]:
        former = {s: self.found[s].tensor.clone() for s in values}
        for s, value in values.items():
            self.found[s].tensor.copy_(value)
        return former
