"""What the tape is made of.

A node points only at older nodes, and at no tensor, so the tape has no reference cycles and its
nodes' ages are an order to walk it in.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nnframe.core.spec import Spec

if TYPE_CHECKING:
    from nnframe.core.scope import Origin
    from nnframe.core.tensor import Tensor

Edge = tuple["Node", int]  # a node, and which of its outputs
next_serial = itertools.count().__next__


class Partial(NamedTuple):
    """A gradient that is zero but for a part, as behind a slice. It is added in place."""

    add_to: Callable[[Tensor], object]
    sparse: Tensor | None = None  # the same, for a leaf that asked to get it in this form


class Node:
    """One step of the tape."""

    serial: int
    edges: Sequence[Edge | None] = ()  # one for each input
    outputs: Sequence[Spec]
    hooks: dict[int, tuple[int, Callable[[Tensor], Tensor | None]]] | None = None  # by handle
    retained: dict[int, weakref.ref[Tensor]] | None = None  # outputs whose `.grad` is wanted
    origin: Origin | None = None  # noted while a trace or a watcher wants it
    in_place = False  # `backward` may change its gradient, and returns it as the first result

    def backward(
        self, grads: list[Tensor | None], needs: tuple[bool, ...]
    ) -> Sequence[Tensor | Partial | None]:
        """The gradient of each input that needs one, from those of the outputs."""
        return ()

    def release(self) -> None:
        """Free what was saved."""

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Leaf(Node):
    """The end of the tape at a tensor that asked for a gradient."""

    def __init__(self, tensor: Tensor) -> None:
        self.serial = next_serial()
        self.outputs = (tensor._spec,)
        self.retained = {0: weakref.ref(tensor)}
