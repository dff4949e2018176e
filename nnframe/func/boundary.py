"""How tensors and gradients enter and leave a level of `vmap`.

Outside, a whole call is one node of the tape. Its backward pass makes the level active again, and
walks the nodes inside, which are those of one sample.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.autograd.engine import walk
from nnframe.core.dispatch import copy_in
from nnframe.core.hidden import is_hidden
from nnframe.core.level import LevelNode
from nnframe.core.modes import Autocast, thread, using
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.core.tape import already_freed
from nnframe.core.tensor import Tensor, edge_of
from nnframe.errors import AutogradError
from nnframe.func.batching import Batching

Versions = dict[Storage, int]  # of the memory that is both saved inside and in reach outside


def leave(
    level: Batching,
    samples: Sequence[Tensor],
    are_summed: list[bool],
    entered: Sequence[Tensor],
    versions: Versions,
) -> list[Tensor]:
    """Return each tensor for all samples, stacked or summed, on the tape outside."""
    edges = level.run(list, map(edge_of, samples)) if thread.grad else [None] * len(samples)
    roots, ports = level.cut_off(edges)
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
            if root and (results[i]._storage in taken or not level.samples_of(y)):
                results[i] = results[i].clone()  # as the tape would not know that it is an alias
            taken.add(results[i]._storage)
    versions = versions | {home: home.version for own, home in homes.items() if own.is_saved}
    node = VmapNode(level, roots, ports, [y._spec for y in results], are_summed, versions)
    for i, root in enumerate(roots):
        results[i]._edge = root and (node, i)
    return results


def _stacked(level: Batching, y: Tensor) -> Tensor:
    batch = level.batch_of(y)
    if is_hidden(y._spec) or is_hidden(batch._storage.spec):
        batch = copy_in(batch, row_major)
    return batch if level.samples_of(y) else batch.expand(level.size, *y.shape).detach()


class VmapNode(LevelNode):
    level: Batching

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if self.roots is None:
            raise already_freed(self)
        if self.is_stale():
            raise AutogradError(
                "an input or a result of vmap was modified by an inplace operation, and backward "
                "needs it. Write to a .clone() of it, or write after backward()."
            )
        level, wanted = self.level, {(port, 0) for port, need in zip(self.ports, needs) if need}
        seeds = [
            (root, g if is_summed else level.enter(g))
            for root, g, is_summed in zip(self.roots, grads, self.are_summed)
            if root and g is not None
        ]
        found = level.run(walk, seeds, wanted, True, thread.grad, is_lazy=not thread.grad)
        reached = [port for port in self.ports if (port, 0) in found]
        samples, are_shared = [found[p, 0] for p in reached], [p.is_shared for p in reached]
        results = leave(level, samples, are_shared, [g for _, g in seeds], self.versions)
        return [*map(dict(zip(reached, results)).get, self.ports)]

    def name(self) -> str:
        return "VmapBackward"
