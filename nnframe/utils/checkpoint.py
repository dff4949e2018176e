"""Activation checkpointing: a part of a model forgets what it saved, and backward runs it again."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from nnframe.compiler.trees import rebuilt, tensors_in
from nnframe.core.device import CPU
from nnframe.core.dispatch import apply, intercepting
from nnframe.core.mode import mode, using
from nnframe.core.node import Node, next_serial
from nnframe.core.op import Op
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, refuse
from nnframe.ops.copy import ASSIGN
from nnframe.ops.random import default_generator

__all__ = ["checkpoint", "checkpoint_sequential"]


def _run(function: Callable[..., Any], arguments: Any) -> tuple[Any, list[OpNode]]:
    """The result, and in order the nodes behind it that the call has made and that save tensors."""
    began, (args, kwargs) = next_serial(), arguments
    result = function(*args, **kwargs)
    edges = [x._current_edge() for x in tensors_in(result)]
    nodes: set[Node] = set()
    while edges:
        if (edge := edges.pop()) and edge[0].serial > began and edge[0] not in nodes:
            nodes.add(edge[0])
            edges += edge[0].edges
    savers = [node for node in nodes if isinstance(node, OpNode) and node.saved]
    return result, sorted(savers, key=lambda node: node.serial)


def _without_state(op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
    """Running statistics have had their update."""
    return into.detach() if into is not None and op is ASSIGN else apply(op, inputs, attrs, into)


class _Segment:
    """All that it takes to repeat a call."""

    def __init__(self, function: Callable[..., Any], arguments: Any, repeat_draws: bool) -> None:
        self.function, self.arguments, self.casts = function, arguments, mode.casts
        self.versions = [x._storage.version for x in tensors_in(arguments)]
        devices = {CPU, *(x.device for x in tensors_in(arguments))} if repeat_draws else ()
        self.draws = [(s, s.clone()) for s in (default_generator(d)._state for d in devices)]
        self.nodes: list[weakref.ref[OpNode]] = []

    @contextmanager
    def _rewound(self) -> Iterator[None]:
        present = [state.clone() for state, _ in self.draws]
        try:
            for state, past in self.draws:
                state.copy_(past)
            yield
        finally:
            for (state, _), value in zip(self.draws, present):
                state.copy_(value)

    def recompute(self) -> None:
        tensors = tensors_in(self.arguments)
        if self.versions != [x._storage.version for x in tensors]:
            raise AutogradError(
                "checkpoint: an argument was modified by an inplace operation, so the function "
                "cannot be run again. Pass a .clone(), or do not start with an in-place layer."
            )
        with self._rewound(), using(grad=True, casts=self.casts), intercepting(_without_state):
            # A compiler would see that the same values give the same results, and keep those.
            copies = (x if mode.recorder is None else x.clone() for x in tensors)
            twins = _run(self.function, rebuilt(self.arguments, copies))[1]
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
    """Call `function`, but keep only its arguments for backward, which then calls it again."""
    refuse("checkpoint", context_fn=context_fn)
    if not mode.grad:
        return function(*args, **kwargs)
    segment = _Segment(function, (args, kwargs), preserve_rng_state)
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
