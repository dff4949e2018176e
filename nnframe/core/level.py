"""What the core knows of a level of `vmap`: which storages and nodes stand for each sample.

`func/batching.py` has the mode's launches, and `func/boundary.py` its backward pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nnframe.core.modes import Deferral, Recorder, current_thread
from nnframe.core.node import Edge, Leaf, Node, next_serial
from nnframe.core.runtime.plan import Plan
from nnframe.core.spec import ALIGNMENT, Spec, strided
from nnframe.core.storage import Pager, Storage, new_storage
from nnframe.core.tensor import Tensor, edge_of, wrap
from nnframe.errors import ShapeError, TraceError, users_call

_NO_STORAGES: set[Any] = set()  # batched storages are never evicted


@lru_cache(maxsize=1 << 12)
def stacked(spec: Spec, size: int, stride: int, aligned: bool, ndim: int) -> Spec:
    """Return the spec of all samples, with dims of 1 added so that each has `ndim`."""
    ones = (1,) * (ndim - spec.ndim)
    strides = stride, *ones, *spec.strides
    return strided((size, *ones, *spec.shape), strides, strides, spec.dtype, spec.device, aligned)


@lru_cache(maxsize=1 << 12)
def _row(own: Spec) -> Spec:
    return strided(own.shape[1:], own.strides[1:], own.logical_strides[1:], own.dtype, own.device)


class Samples(Pager):
    """The values of a batched storage. Sample i's begin where `home[i]` does."""

    has_values = False

    def __init__(self, level: Level, home: Tensor | None) -> None:
        self._hold(level, home)

    def _hold(self, level: Level, home: Tensor | None) -> None:
        self.registry, self.level, self.home = _NO_STORAGES, level, home
        # Until there is a home: the launch that makes it, which is saved if only its sum is needed.
        self.pending: tuple[Plan, list[Tensor]] | None = None

    def page_in(self, storage: Storage) -> None:
        raise TraceError(
            f"vmap: {users_call()} needs a tensor's values, which are other ones for each sample. "
            "They cannot be read, by .item(), `if`, a mask or a size that depends on them, nor be "
            "used after vmap has returned. Choose with nnframe.where, and return what you need."
        )


class Level(Recorder):
    """One level of `vmap`. It becomes active again for each backward pass through it."""

    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.spans: list[tuple[int, int]] = []  # of the serial numbers from while it was active
        self.shared: set[int] = set()  # those of its nodes that no sample has a part in
        self.below: Recorder | None = None
        self.deferral: Deferral | None = None  # set if its launches go straight into a log

    def samples_of(self, x: Tensor) -> Samples | None:
        samples = x._storage.pager
        if type(samples) is not Samples:
            return None
        own = samples
        return own if own.level is self else None

    def home_of(self, samples: Samples) -> Tensor:
        """Return the home of some samples, after making it if it is pending."""
        raise NotImplementedError

    def sample_of(self, batch: Tensor) -> Tensor:
        """Return the tensor that stands for each of `batch`'s rows, on the same memory."""
        spec, samples = _row(batch._spec), Samples.__new__(Samples)
        samples._hold(self, wrap(batch._storage, batch._spec, batch._offset))
        storage = new_storage(None, 0, spec.nbytes, None)
        storage.pager, storage.readonly = samples, batch._storage.readonly
        return wrap(storage, spec)

    def enter(self, batch: Tensor) -> Tensor:
        """Return that sample, with a port that its gradient leaves by."""
        sample, edge = self.sample_of(batch), edge_of(batch) if current_thread().grad else None
        if edge is not None:
            sample._edge = _new_port(self, edge, sample._spec, False), 0
        return sample

    def batch_of(self, x: Tensor, ndim: int = 0) -> Tensor:
        """Return a view of all samples. Its first dim has the size 1 if they share one value."""
        samples = self.samples_of(x)
        if samples is None:
            return wrap(x._storage, stacked(x._spec, 1, 0, x._spec.aligned, ndim), x._offset)
        home = self.home_of(samples) if samples.home is None else samples.home
        aligned = home._spec.aligned and x._offset % ALIGNMENT == 0
        step, size = home._spec.strides[0] * home._spec.dtype.itemsize, x._spec.dtype.itemsize
        if step % size or home._offset % size:
            raise ShapeError(f"vmap: the samples are not aligned for {x.dtype.name}. Use .clone().")
        spec = stacked(x._spec, self.size, step // size, aligned, ndim)
        return wrap(home._storage, spec, home._offset + x._offset)

    def was_active_at(self, serial: int) -> bool:
        return _is_within(serial, self.spans)

    def cut_off(self, edges: Sequence[Edge | None]) -> tuple[list[Edge | None], list[Port]]:
        """End each path out of the level at a port, and return the new roots and the ports.

        Each use of a shared value has one, so that its gradient is summed before it is added to.
        """
        nodes: list[Node] = []
        visit = next_serial()
        roots = self._inside(edges, nodes, visit)
        for node in nodes:  # which grows meanwhile
            node.edges = self._inside(node.edges, nodes, visit)
        return roots, [node for node in nodes if type(node) is Port]

    def _inside(self, edges: Any, nodes: list[Node], visit: int) -> Any:
        inside = edges
        for i in range(len(edges)):
            edge = edges[i]
            if edge is None:
                continue
            node = edge[0]
            if node.visit == visit:
                continue
            if not owns(self, node):
                node = _new_port(self, edge, node.outputs[edge[1]], True)
                inside = list(edges) if inside is edges else inside
                inside[i] = node, 0
            node.visit = visit
            nodes.append(node)
        return inside


def _is_within(serial: int, spans: list[tuple[int, int]]) -> bool:
    for start, stop in spans:  # noqa: SIM110 (a generator would cost more than the loop)
        if start <= serial < stop:
            return True
    return False


def owns(level: Level, node: Node) -> bool:
    """Tell whether a node stands for each sample, and so only runs while the level is active."""
    if type(node) is Leaf and node.retained and (leaf := node.retained[0]()) is not None:
        return level.samples_of(leaf) is not None
    if type(node) is Port:
        port = node
        return port.level is level
    return _is_within(node.serial, level.spans) and node.serial not in level.shared


class Port(Node):
    """Where a gradient leaves a level: as a batch, or summed for a value that samples share."""

    def _open(self, level: Level, outer: Edge, spec: Spec, is_shared: bool) -> None:
        self._link((), (spec,))
        self.serial = -self.serial  # older than any node that leads here
        self.level, self.outer, self.is_shared = level, outer, is_shared


def _new_port(level: Level, outer: Edge, spec: Spec, is_shared: bool) -> Port:
    port = Port.__new__(Port)
    port._open(level, outer, spec, is_shared)
    return port


class LevelNode(Node):
    """A whole call of `vmap`, as the tape outside has it. Its `roots` lead to its `ports`."""

    def __init__(
        self,
        level: Level,
        roots: list[Edge | None],
        ports: list[Port],
        outputs: list[Spec],
        are_summed: list[bool],
        versions: dict[Storage, int],
    ) -> None:
        self._link([port.outer for port in ports], outputs)
        self.level, self.ports, self.are_summed = level, ports, are_summed
        self.versions = versions  # of the memory that is both saved inside and in reach outside
        self.roots: list[Edge | None] | None = roots

    def is_stale(self) -> bool:
        for storage, version in self.versions.items():  # noqa: SIM110 (as above)
            if storage.version != version:
                return True
        return False

    def release(self) -> None:
        self.roots, self.versions = None, {}
