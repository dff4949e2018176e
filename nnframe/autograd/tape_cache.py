"""Skipping the backward pass of a known tape, inside a compiled function.

Without hooks and users' functions, the launches that a walk logs follow from the tape's structure
and from the slots of what it saved. So they are noted once, and later copied into the log.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from nnframe.core import settings
from nnframe.core.modes import backward_listeners, current_thread, observers
from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.runtime.segment import Segment, lock, open_segment, placeholder
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, wrap

MAX_TAPES = 128
Roots = list[tuple[Edge, "Tensor | None"]]  # each with its gradient, or None for 1
Gradients = dict[Edge, Tensor]


class LoggedWalk:
    """What one walk has added to a segment, and which slots hold the leaves' gradients."""

    def __init__(self, segment: Segment, start: tuple[int, int, int, int]) -> None:
        self.tokens, self.specs = segment.tokens[start[0] :], segment.specs[start[1] :]
        self.numbers, self.steps = segment.numbers[start[2] :], segment.steps - start[3]
        self.gradients: list[tuple[int, int, Any, int]] = []  # leaf, slot, spec and offset

    def repeat(self, segment: Segment, nodes: list[Node]) -> Gradients:
        segment.tokens.extend(self.tokens)
        segment.specs.extend(self.specs)
        segment.storages.extend([None] * len(self.specs))
        segment.numbers.extend(self.numbers)
        segment.steps += self.steps
        found: Gradients = {}
        for leaf, slot, spec, offset in self.gradients:
            if segment.storages[slot] is None:
                whole: Any = segment.specs[slot]
                storage = placeholder(whole, whole.nbytes)
                storage.segment, storage.slot = segment, slot
                segment.storages[slot] = weakref.ref(storage)
            else:
                storage = segment.storages[slot]()
            found[nodes[leaf], 0] = wrap(storage, spec, offset)
        return found


def replayed_walk(walk: Callable[[], Gradients], roots: Roots, retain_graph: bool) -> Gradients:
    """Return `walk()`, which finds all leaves' gradients, or repeat what it logged before."""
    state = current_thread()
    if state.deferral is None or state.interceptor is not None or observers:
        return walk()
    for listener in backward_listeners:
        listener.fence()
    with lock:
        segment = open_segment(state.deferral, [])
        nodes: list[Node] = []
        key = _signature(segment, roots, nodes)
        if key is not None:
            tapes = state.deferral.tapes
            known = tapes.get(key)
            if known is None:
                return _noted(walk, segment, nodes, tapes, key)
            found = known.repeat(segment, nodes)
            for node in () if retain_graph else nodes:
                node.release()
    if key is None:
        return walk()
    for listener in backward_listeners:
        listener.fence()
    return found  # type: ignore[no-any-return]


def _signature(segment: Segment, roots: Roots, nodes: list[Node]) -> tuple[Any, ...] | None:
    """List the tape's nodes, and return its key, or None if only a real walk will do."""
    key: list[Any] = [settings.current]
    numbers: dict[Node, int] = {}
    for edge, seed in roots:
        _add_edge(key, edge, nodes, numbers)
        key.append(None if seed is None else seed._spec)
        if seed is None:
            continue
        if seed._is_wrapper or not _add_operand(key, segment, seed._storage, seed._offset):
            return None
    for node in nodes:  # which grows meanwhile
        if node.hooks:
            return None
        if type(node) is Leaf:
            key.append(node.outputs[0])
            continue
        if type(node) is not OpNode or node.retained:
            return None
        op = node
        if op.saved is None or op.recompute is not None or op.call.op.is_users:
            return None
        key.append(op.plan)
        for following in op.edges:
            _add_edge(key, following, nodes, numbers)
        for storage, spec, offset, version in op.saved.values():
            if storage.nbytes == 0 and spec.immediate:
                key.append(storage.resident_address)  # as a gradient rule may branch on it
            elif storage.version != version or not _add_operand(key, segment, storage, offset):
                return None
    key.append(len(segment.storages))
    return tuple(key)


def _add_edge(
    key: list[Any], edge: Edge | None, nodes: list[Node], numbers: dict[Node, int]
) -> None:
    if edge is None:
        key.append(None)
        return
    node, output = edge
    number = numbers.get(node)
    if number is None:
        number = numbers[node] = len(nodes)
        nodes.append(node)
    key.append(number)
    key.append(output)


def _add_operand(key: list[Any], segment: Segment, storage: Storage, offset: int) -> bool:
    if storage.shared or not (storage.segment is None or storage.segment is segment):
        return False
    if storage.segment is None:
        segment.bind(storage, offset)
    key.append(storage.slot)
    key.append(offset - storage.slot_offset)
    return True


def _noted(
    walk: Callable[[], Gradients],
    segment: Segment,
    nodes: list[Node],
    tapes: dict[Any, Any],
    key: tuple[Any, ...],
) -> Gradients:
    """Walk, and keep what that logs, unless it reads a value or meets any other tensor."""
    first = len(segment.storages)
    start = len(segment.tokens), first, len(segment.numbers), segment.steps
    found = walk()
    if not segment.is_open or None in segment.specs[first:]:
        return found
    logged, numbers = LoggedWalk(segment, start), {node: i for i, node in enumerate(nodes)}
    for (leaf, _), grad in found.items():
        storage = None if grad._is_wrapper else grad._storage
        if storage is None or storage.segment is not segment or storage.slot < first:
            return found
        if storage.mirror is not None or storage.mirrors:
            return found
        logged.gradients.append((numbers[leaf], storage.slot, grad._spec, grad._offset))
    if len(tapes) >= MAX_TAPES:
        del tapes[next(iter(tapes))]
    tapes[key] = logged
    return found
