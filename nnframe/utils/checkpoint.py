"""Activation checkpointing: a segment drops its saved tensors, and backward recomputes them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

from nnframe._utils.pytree import tree_leaves, tree_map_only
from nnframe.core.device import CPU
from nnframe.core.modes import Autocast, Substitution, are_reads_costly, thread, using
from nnframe.core.node import Node, next_serial
from nnframe.core.tape import OpNode, Saved, save
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError, AutogradError, refuse
from nnframe.ops.random import default_generator
from nnframe.utils.journal import Journal

__all__ = ["checkpoint", "checkpoint_sequential"]


def _run(function: Callable[..., Any], arguments: Any) -> tuple[Any, list[OpNode]]:
    """Call the function, and return its result and, in order, its nodes that save tensors."""
    began, (args, kwargs) = next_serial(), arguments
    result = function(*args, **kwargs)
    edges = [x._current_edge() for x in tree_leaves(result, Tensor)]
    nodes: set[Node] = set()
    while edges:
        if (edge := edges.pop()) and edge[0].serial > began and edge[0] not in nodes:
            nodes.add(edge[0])
            edges += edge[0].edges
    savers = [node for node in nodes if isinstance(node, OpNode) and node.saved]
    return result, sorted(savers, key=lambda node: node.serial)


def _copied(saved: Saved) -> Saved:
    """Return a saved tensor in memory of its own. One that a write has spoilt stays an error."""
    copy = save(wrap(saved.storage, saved.spec, saved.offset).clone(), saved.place)
    if saved.version != saved.storage.version:
        copy.version = -1
    return copy


class _Segment:
    """A checkpointed call, with all that it takes to repeat it from its first state."""

    def __init__(self, function: Callable[..., Any], arguments: Any, repeat_draws: bool) -> None:
        self.function, self.arguments, self.casts = function, arguments, thread.autocast
        self.substitutions = [mode for mode in thread.stack if isinstance(mode, Substitution)]
        devices = {CPU, *(x.device for x in tree_leaves(arguments, Tensor))}
        draws = [default_generator(device)._state._storage for device in devices]
        self.past = Journal(ignored=() if repeat_draws else draws)
        self.nodes: list[weakref.ref[OpNode]] = []

    def _repeated(self) -> list[OpNode]:
        """Run the function on the state that it first had, and leave the present state as it is."""
        past, present = self.past, Journal(self.past.ignored)
        try:
            past.restore(undo=present)
            with present.recording(), using(self.casts, without=Autocast, grad=True):
                # A compiler would see that the same values give the same results, and keep those.
                arguments = tree_map_only(
                    Tensor,
                    lambda x: (
                        x if not are_reads_costly() or x._storage in past.written else x.clone()
                    ),
                    self.arguments,
                )
                twins = _run(self.function, arguments)[1]
            state = past.written | present.written
            for twin in twins:
                twin.saved = [_copied(x) if x.storage in state else x for x in twin.saved or ()]
        finally:
            present.restore()
        # What only the first call wrote, as a lazy initialisation does, must keep its new values.
        return self._repeated() if past.forget_unrepeated(present) else twins

    def recompute(self) -> None:
        past = self.past
        if any(s.version != version for s, version in past.read.items() if s not in past.written):
            raise AutogradError(
                "checkpoint: a tensor that the function reads was modified by an inplace operation "
                "after the call, so it cannot be run again. Pass a .clone(), or write after "
                "backward()."
            )
        with ExitStack() as stack:
            for mode in self.substitutions:
                stack.enter_context(mode.renew())
            twins = self._repeated()
        nodes = [node() for node in self.nodes]
        if len(twins) != len(nodes) or any(
            node and (node.call.op, node.outputs[0].shape) != (twin.call.op, twin.outputs[0].shape)
            for node, twin in zip(nodes, twins)
        ):
            raise AutogradError(
                "checkpoint: the function ran other ops when backward called it again. "
                "It must not depend on anything that changes in between."
            )
        for node, twin in zip(nodes, twins):
            if node and node.recompute:
                node.saved, node.recompute = twin.saved, None


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: None = None,
    **kwargs: Any,
) -> Any:
    """Call `function`, but keep only its arguments for backward, which then calls it again.

    The second call sees the buffers and generators as the first did, and leaves no trace in them.
    """
    refuse("checkpoint", context_fn=context_fn)
    if not thread.grad:
        return function(*args, **kwargs)
    segment = _Segment(function, (args, kwargs), preserve_rng_state)
    with segment.past.recording():
        result, nodes = _run(function, segment.arguments)
    segment.nodes = [weakref.ref(node) for node in nodes]
    for node in nodes:
        node.saved, node.recompute = None, segment.recompute
    return result


def _in_turn(functions: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    return reduce(lambda x, function: function(x), functions, x)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, **options: Any
) -> Any:
    """Run layers in turn, in as many parts, of which all but the last are checkpointed."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ArgumentError(
            f"checkpoint_sequential: {len(layers)} layers make no {segments} parts."
        )
    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(partial(_in_turn, layers[start : start + size]), input, **options)
    return _in_turn(layers[size * (segments - 1) :], input)
