"""The nodes and edges of the tape, which is the autograd graph.

A node points only at older nodes, and at no tensor. So the tape has no reference cycles, and the
nodes' serial numbers are a topological order.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nnframe.core.spec import Spec

if TYPE_CHECKING:
    from nnframe.core.scope import Origin
    from nnframe.core.tensor import Tensor

Edge = tuple["Node", int]  # a node, and which of its outputs
_serial = 0


def next_serial() -> int:
    global _serial
    _serial += 1
    return _serial


class Partial(NamedTuple):
    """A gradient that is zero outside one region, such as a slice's. It is added in place."""

    add_to: Callable[[Tensor], object]
    sparse: Tensor | None = None  # the same gradient as a sparse tensor, for `sparse=True`


class Node:
    """A node of the tape, which is a tensor's `grad_fn`."""

    def __init__(self, edges: Sequence[Edge | None], outputs: Sequence[Spec]) -> None:
        self._link(edges, outputs)

    def _link(self, edges: Sequence[Edge | None], outputs: Sequence[Spec]) -> None:
        self.serial = next_serial()
        self.edges = edges  # one for each input
        self.outputs = outputs
        self.hooks: dict[int, tuple[int, Callable[[Tensor], Tensor | None]]] | None = None
        self.retained: dict[int, weakref.ref[Tensor]] | None = None  # outputs that want a `.grad`
        self.origin: Origin | None = None  # noted while a recorder or an observer may ask for it
        self.in_place = False  # `backward` may change its gradient, and returns it first
        self.attrs: tuple[Spec | int, ...] | None = None  # if `backward` depends on these alone
        self.visit = self.number = 0  # the last listing of a tape that has met it, and where

    def backward(
        self, grads: list[Tensor | None], needs: tuple[bool, ...]
    ) -> Sequence[Tensor | Partial | None]:
        """Return the gradient of each input that needs one, given those of the outputs."""
        return ()

    def release(self) -> None:
        """Free what was saved."""

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple([edge or (None, 0) for edge in self.edges])

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Leaf(Node):
    """The node of a leaf tensor that requires a gradient, like PyTorch's `AccumulateGrad`."""

    def __init__(self, tensor: Tensor) -> None:
        self._link((), (tensor._spec,))
        self.retained = {0: weakref.ref(tensor)}

    @property
    def variable(self) -> Tensor | None:
        return self.retained[0]() if self.retained else None
