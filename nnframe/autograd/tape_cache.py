"""Skipping the backward pass of a known tape, inside a compiled function.

Without hooks and users' functions, the launches that a walk logs follow from the tape's structure
and from the slots of what it saved. So they are noted once, and later copied into the log.
The effect cache does that for any walk, but its key takes longer to read than this one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe.core import settings
from nnframe.core.modes import backward_listeners, current_thread, observers
from nnframe.core.node import Edge, Leaf, Node, next_serial
from nnframe.core.runtime.capi import identity, weak_reference
from nnframe.core.runtime.native import as_word, new_words
from nnframe.core.runtime.segment import Segment, open_segment, placeholder, segments_lock
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, wrap

MAX_TAPES = 128
Roots = list[tuple[Edge, "Tensor | None"]]  # each with its gradient, or None for 1
Gradients = dict[Edge, Tensor]


class Listing:
    """A tape's nodes, and a key for it in which plans and specs stand by their identities."""

    def read(self, segment: Segment, roots: Roots) -> bool:
        """List the tape, and return False if only a real walk will do."""
        self.segment, self.key, self.visit = segment, new_words(), next_serial()
        self.nodes: list[Node] = []
        self.key.add(identity(settings.current))
        self.key.add(len(roots))
        for edge, seed in roots:
            self._add_edge(edge)
            self.key.add(0 if seed is None else identity(seed._spec))
            if seed is None:
                continue
            if seed._is_wrapper or not self._add_operand(seed._storage, seed._offset):
                return False
        for node in self.nodes:  # which grows meanwhile
            if node.hooks:
                return False
            if type(node) is Leaf:
                self.key.add(identity(node.outputs[0]))
            elif node.retained or not (
                self._add_op(node) if type(node) is OpNode else self._add_other(node)
            ):
                return False
        self.key.add(len(segment.storages))
        return True

    def _add_op(self, node: OpNode) -> bool:
        if node.saved is None or node.recompute is not None or node.plan.is_users:
            return False
        self.key.add(identity(node.plan))
        for edge in node.edges:
            self._add_edge(edge)
        for saved in node.saved:
            storage = saved.storage
            if storage.nbytes == 0 and saved.spec.immediate:
                self.key.add(storage.resident_address)  # as a gradient rule may branch on it
            elif storage.version != saved.version or not self._add_operand(storage, saved.offset):
                return False
        return True

    def _add_other(self, node: Node) -> bool:
        if node.attrs is None:
            return False
        self.key.add(identity(type(node)))
        for attr in node.attrs:
            self.key.add(as_word(attr) if isinstance(attr, int) else identity(attr))
        for edge in node.edges:
            self._add_edge(edge)
        return True

    def _add_edge(self, edge: Edge | None) -> None:
        if edge is None:
            self.key.add(0)
            return
        node, output = edge
        if node.visit != self.visit:
            node.visit, node.number = self.visit, len(self.nodes)
            self.nodes.append(node)
        self.key.add(1 + output)
        self.key.add(node.number)

    def _add_operand(self, storage: Storage, offset: int) -> bool:
        if storage.shared or not (storage.segment is None or storage.segment is self.segment):
            return False
        if storage.segment is None:
            self.segment.bind(storage, offset)
        self.key.add(storage.slot)
        self.key.add(offset - storage.slot_offset)
        return True


class LoggedWalk:
    """What one walk has added to a segment, and which slots hold the leaves' gradients."""

    def note(self, tape: Listing, roots: Roots, start: tuple[int, int, int, int]) -> None:
        segment, self.key = tape.segment, tape.key
        self.actions, self.operands = segment.actions[start[0] :], segment.operands.since(start[1])
        self.specs, self.numbers = segment.specs[start[2] :], segment.numbers[start[3] :]
        self.blanks: list[Any] = [None] * len(self.specs)
        self.gradients: list[tuple[int, int, Any, int]] = []  # leaf, slot, spec and offset
        # What the key names has to live, so that nothing else gets its identity.
        self.named: list[Any] = [
            x.plan if isinstance(x, OpNode) else (x.outputs, x.attrs) for x in tape.nodes
        ]
        self.named += [settings.current, *[seed._spec for _, seed in roots if seed is not None]]

    def repeat(self, segment: Segment, nodes: list[Node]) -> Gradients:
        segment.specs.extend(self.specs)
        segment.storages.extend(self.blanks)
        segment.numbers.extend(self.numbers)
        segment.operands.extend(self.operands)
        segment.actions.extend(self.actions)
        found: Gradients = {}
        for leaf, slot, spec, offset in self.gradients:
            if segment.storages[slot] is None:
                whole: Any = segment.specs[slot]
                storage = placeholder(whole, whole.nbytes)
                storage.segment, storage.slot = segment, slot
                segment.storages[slot] = weak_reference(storage)
            else:
                storage = segment.storages[slot]()
            found[nodes[leaf], 0] = wrap(storage, spec, offset)
        return found


def replayed_walk(walk: Callable[[], Gradients], roots: Roots, retain_graph: bool) -> Gradients:
    """Return `walk()`, which finds all leaves' gradients, or repeat what it logged before."""
    state = current_thread()
    deferral = state.deferral
    if deferral is None or state.interceptor is not None or observers:
        return walk()
    for listener in backward_listeners:
        listener.fence()
    segments_lock().acquire()
    try:
        tape = Listing.__new__(Listing)
        is_plain = tape.read(open_segment(deferral), roots)
        if is_plain:
            known = deferral.tapes.get(tape.key.digest())
            if known is None or not known.key.equals(tape.key):
                return _noted(walk, tape, roots, deferral.tapes)
            found = known.repeat(tape.segment, tape.nodes)
            if not retain_graph:
                for node in tape.nodes:
                    node.release()
    finally:
        segments_lock().release()
    if not is_plain:
        return walk()
    for listener in backward_listeners:
        listener.fence()
    return found  # type: ignore[no-any-return]


def _noted(
    walk: Callable[[], Gradients], tape: Listing, roots: Roots, tapes: dict[int, Any]
) -> Gradients:
    """Walk, and keep what that logs, unless it reads a value or meets any other tensor."""
    segment = tape.segment
    first = len(segment.storages)
    start = len(segment.actions), segment.operands.size(), first, len(segment.numbers)
    found = walk()
    if not segment.is_open or None in segment.specs[first:]:
        return found
    logged = LoggedWalk()
    logged.note(tape, roots, start)
    numbers = {node: i for i, node in enumerate(tape.nodes)}
    for (leaf, _), grad in found.items():
        storage = None if grad._is_wrapper else grad._storage
        if storage is None or storage.segment is not segment or storage.slot < first:
            return found
        if storage.mirror is not None or storage.mirrors:
            return found
        logged.gradients.append((numbers[leaf], storage.slot, grad._spec, grad._offset))
    if len(tapes) >= MAX_TAPES:
        del tapes[next(iter(tapes))]
    tapes[tape.key.digest()] = logged
    return found
