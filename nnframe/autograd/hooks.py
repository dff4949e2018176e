"""Hooks on the leaves: during `backward`, so that all-reduce can overlap it, and after it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from nnframe.core.modes import GradHook, backward_listeners
from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.tensor import Tensor


class PostAccumulate:
    """A leaf's hook that lets the gradient pass. `function` gets the leaf once `.grad` is set."""

    def __init__(self, function: Callable[[Tensor], object]) -> None:
        self.function = function

    def __call__(self, grad: Tensor) -> None:
        pass


def _early_priorities(roots: Sequence[Edge]) -> dict[Node, float]:
    """Give each leaf a priority just below that of the oldest node that feeds it."""
    stack = [node for node, _ in roots]
    found: dict[Node, float] = {node: node.serial for node in stack if isinstance(node, Leaf)}
    seen = set(stack)
    while stack:
        node = stack.pop()
        for i, (target, _) in enumerate(filter(None, node.edges)):
            if isinstance(target, Leaf):
                priority = node.serial - (i + 1) / (len(node.edges) + 1)
                found[target] = min(priority, found.get(target, priority))
            elif target not in seen:
                seen.add(target)
                stack.append(target)
    return found


class GradHooks:
    """The hooks of one backward pass. Leaves are the oldest nodes, so by default they come last."""

    def __init__(self, roots: Sequence[Edge], targets: Collection[Edge]) -> None:
        self.priorities: dict[Node, float] = {}

        def leaves() -> set[Node]:
            self.priorities = self.priorities or _early_priorities(roots)
            return {leaf for leaf in self.priorities if not targets or (leaf, 0) in targets}

        self.hooks: list[GradHook] = []
        for listener in backward_listeners:
            self.hooks += listener.hooks_for(leaves)
        if not self.hooks:
            self.priorities = {}
