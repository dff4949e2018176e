"""Telling others of each leaf's gradient while `backward` still runs, so that they can send it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.tensor import Tensor


class Follower(Protocol):
    """Follows one call of `backward`."""

    def arrived(self, leaf: Node, grad: Tensor) -> None:
        """The leaf's gradient is whole. It is not yet in `.grad`."""

    def finish(self) -> None:
        """The walk has succeeded, and each `.grad` is set."""


class Listener(Protocol):
    def _follow(self, leaves: Collection[Node]) -> Follower | None:
        """A call of `backward` begins, which may reach these leaves."""


listeners: WeakValueDictionary[int, Listener] = WeakValueDictionary()  # by the ids of their models
after_backward: list[Callable[[], None]] = []  # called once each `.grad` is set


def _early_ages(roots: Sequence[Edge]) -> dict[Node, float]:
    """For each leaf an age of its own, just beyond that of the oldest node that feeds it."""
    stack = [node for node, _ in roots]
    ages: dict[Node, float] = {node: node.serial for node in stack if isinstance(node, Leaf)}
    seen = set(stack)
    while stack:
        node = stack.pop()
        for i, (target, _) in enumerate(filter(None, node.edges)):
            if isinstance(target, Leaf):
                age = node.serial - (i + 1) / (len(node.edges) + 1)
                ages[target] = min(age, ages.get(target, age))
            elif target not in seen:
                seen.add(target)
                stack.append(target)
    return ages


class Audience:
    """Those who follow a walk. Leaves are the oldest nodes, so without `ages` they come last."""

    def __init__(self, ages: dict[Node, float], followers: list[Follower]) -> None:
        self.ages, self.followers = ages, followers

    @staticmethod
    def gather(roots: Sequence[Edge], targets: Collection[Edge]) -> Audience | None:
        if not listeners:
            return None
        ages = _early_ages(roots)
        leaves = {leaf for leaf in ages if not targets or (leaf, 0) in targets}
        followers = [f for listener in listeners.values() if (f := listener._follow(leaves))]
        return Audience(ages, followers) if followers else None

    def tell(self, node: Node, grad: Tensor) -> None:
        for follower in self.followers:
            follower.arrived(node, grad)

    def finish(self) -> None:
        for follower in self.followers:
            follower.finish()
