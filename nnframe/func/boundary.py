"""How tensors and gradients enter and leave a level of `vmap`.

Outside, a whole call is one node of the tape. Its backward pass makes the level active again, and
walks the nodes inside, which are those of one sample.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.autograd.engine import walk
from nnframe.core.dispatch import copy_in
from nnframe.core.hidden import is_hidden
from nnframe.core.modes import Autocast, thread, using
from nnframe.core.node import Edge, Node
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.core.tape import already_freed
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError
from nnframe.func.batching import Batching, Port

Versions = dict[Storage, int]  # of the memory that is both saved inside and in reach outside


def enter(level: Batching, batch: Tensor) -> Tensor:
    sample = level.sample_of(batch)
    if thread.grad and (edge := batch._current_edge()) is not None:
        sample._edge = Port(level, edge, sample._spec, is_shared=False), 0
    return sample


def leave(
    level: Batching,
    samples: Sequence[Tensor],
    are_summed: Sequence[bool],
    entered: Sequence[Tensor],
    versions: Versions,
) -> list[Tensor]:
    """Return each tensor for all samples, stacked or summed, on the tape outside."""
    with level.active():
        edges = [y._current_edge() if thread.grad else None for y in samples]
    roots, ports = _cut_off(level, edges)
    with using(without=Autocast, grad=False):
        results = [
            level.sum_of(y) if is_summed else _stacked(level, y)
            for y, is_summed in zip(samples, are_summed)
        ]
        if not ports:
            return results
        homes = {x._storage: level.batch_of(x)._storage for x in (*entered, *samples)}
        taken = {homes[x._storage] for x in entered}
        for i, (y, root) in enumerate(zip(samples, roots)):
            if root and (results[i]._storage in taken or not level.cell_of(y)):
                results[i] = results[i].clone()  # as the tape would not know that it is an alias
            taken.add(results[i]._storage)
    versions = versions | {home: home.version for own, home in homes.items() if own.is_saved}
    node = VmapNode(level, roots, ports, results, are_summed, versions)
    for i, root in enumerate(roots):
        results[i]._edge = root and (node, i)
    return results


def _stacked(level: Batching, y: Tensor) -> Tensor:
    batch = level.batch_of(y)
    if any(spec and is_hidden(spec) for spec in (y._spec, batch._storage.spec)):
        batch = copy_in(batch, row_major)
    return batch if level.cell_of(y) else batch.expand(level.size, *y.shape).detach()


def _cut_off(level: Batching, edges: list[Edge | None]) -> tuple[list[Edge | None], list[Port]]:
    """End each path out of the level at a port, and return the new roots and the ports.

    Each use of a shared value gets its own, so that its gradient is summed before it is added to.
    """

    def inside(edge: Edge | None) -> Edge | None:
        if edge is None or level.owns(edge[0]):
            return edge
        return Port(level, edge, edge[0].outputs[edge[1]], is_shared=True), 0

    roots = [*map(inside, edges)]
    nodes = [*dict.fromkeys(edge[0] for edge in roots if edge)]
    seen = set(nodes)
    for node in nodes:  # which grows meanwhile
        node.edges = [*map(inside, node.edges)]
        for edge in node.edges:
            if edge and edge[0] not in seen:
                seen.add(edge[0])
                nodes.append(edge[0])
    return roots, [node for node in nodes if isinstance(node, Port)]


class VmapNode(Node):
    def __init__(
        self,
        level: Batching,
        roots: list[Edge | None],
        ports: list[Port],
        results: Sequence[Tensor],
        are_summed: Sequence[bool],
        versions: Versions,
    ) -> None:
        super().__init__([port.outer for port in ports], [y._spec for y in results])
        self.level, self.ports, self.are_summed, self.versions = level, ports, are_summed, versions
        self.roots: list[Edge | None] | None = roots

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if self.roots is None:
            raise already_freed(self)
        if any(storage.version != version for storage, version in self.versions.items()):
            raise AutogradError(
                "an input or a result of vmap was modified by an inplace operation, and backward "
                "needs it. Write to a .clone() of it, or write after backward()."
            )
        level, wanted = self.level, {(port, 0) for port, need in zip(self.ports, needs) if need}
        seeds = [
            (root, g if is_summed else enter(level, g))
            for root, g, is_summed in zip(self.roots, grads, self.are_summed)
            if root and g is not None
        ]
        with level.active(is_lazy=not thread.grad):
            found = walk(seeds, wanted, True, thread.grad)
        reached = [port for port in self.ports if (port, 0) in found]
        samples, are_shared = [found[p, 0] for p in reached], [p.is_shared for p in reached]
        results = leave(level, samples, are_shared, [g for _, g in seeds], self.versions)
        return [*map(dict(zip(reached, results)).get, self.ports)]

    def release(self) -> None:
        self.roots, self.versions = None, {}

    def name(self) -> str:
        return "VmapBackward"
