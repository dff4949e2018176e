"""VJPs and JVPs on the tape, for `func`, `autograd.functional` and `forward_ad`.

A VJP is linear in its cotangent, so differentiating it by that gives the JVP. Forward mode thus
needs no rules, and under `nf.compile` the VJP that is only taped is dead code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from nnframe.autograd.engine import walk, with_own_node
from nnframe.core.hidden import is_hidden
from nnframe.core.modes import Autocast, using
from nnframe.core.node import Edge
from nnframe.core.tensor import Tensor

Seeds = Sequence[Tensor | None]


def pull_back(
    outputs: Seeds, seeds: Seeds, edges: Sequence[Edge | None], retain: bool, create: bool
) -> list[Tensor | None]:
    """Return the VJP at each edge, or None where no output depends on it."""
    roots = []
    for y, seed in zip(outputs, seeds):
        if y is not None and seed is not None and (edge := y._current_edge()):
            seed._storage.claimed = True
            roots.append((edge, seed if create else seed.detach()))
    targets = {edge for edge in edges if edge}
    with using(without=Autocast, grad=create):
        found = walk(roots, targets, retain, create) if roots and targets else {}
    return [edge and found.get(edge) for edge in edges]


class TapedVjp:
    """The VJP of some stand-in cotangents, on the tape, so that it can be transposed."""

    def __init__(self, outputs: Sequence[Tensor], edges: Sequence[Edge | None]) -> None:
        with using(grad=True):
            dummies = [
                with_own_node(y.new_ones(y.shape)) if y.requires_grad else None for y in outputs
            ]
        self.edges = [None if u is None else u._edge for u in dummies]
        self.pulled = pull_back(outputs, dummies, edges, True, True)

    def push_forward(self, tangents: Seeds, create: bool) -> list[Tensor | None]:
        """Return the JVP at each output, or None where it depends on no tangent."""
        return pull_back(self.pulled, tangents, self.edges, True, create)


def or_zeros(found: Tensor | None, like: Tensor) -> Tensor:
    """Return a product as a dense tensor on memory of its own."""
    if found is None:
        return like.new_zeros(like.shape)
    if found._is_wrapper:
        return cast(Tensor, found.to_dense())
    is_odd = found._storage.claimed or found._spec.overlaps or is_hidden(found._spec)
    found._storage.claimed = True  # so that no other result is an alias of it
    return found.clone() if is_odd else found
