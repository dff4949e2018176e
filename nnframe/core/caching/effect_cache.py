"""Skipping long calls, those under `vmap`, and backward passes, inside a compiled function.

What such a stretch of the library's Python does follows from its `Inventory`: the structure of all
that it can reach. Its `Effects` are noted when an inventory recurs, and are repeated from then on.
The log and the tape end up as the stretch would have left them, so hits and misses mix freely.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from nnframe.core import settings
from nnframe.core.caching.effects import Effects, Objects
from nnframe.core.caching.noting import Noting
from nnframe.core.level import Level, LevelNode, Port, Samples, owns
from nnframe.core.modes import Deferral, ThreadState, current_thread, is_transposing, observers
from nnframe.core.node import Edge, Leaf, Node, next_serial
from nnframe.core.runtime.capi import identity, index_of, type_version
from nnframe.core.runtime.native import as_word, new_words
from nnframe.core.runtime.segment import Segment, open_segment, segments_lock
from nnframe.core.spec import ALIGNMENT, Spec
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, edge_of

MAX_WORDS = 1 << 19  # of the keys and logs of all effects, which then take about 25 MB
MAX_COUNTED = 1 << 13
RETRY = 256  # sightings, after which a stretch that could not be noted is tried again

_ALIGNMENT, _NO_LIMIT = ALIGNMENT, -(1 << 62)
_effects: dict[int, Effects] = {}  # both by the digest of a key
_sightings: dict[int, int] = {}
_words = 0
_latest = 0  # the `visit` of the last inventory that has begun


class Inventory(Objects):
    """The objects in a stretch's reach, and a key in which plans and specs stand by identity.

    A method that returns False has met something whose part in the stretch the key cannot tell.
    """

    def begin(self, state: ThreadState, segment: Segment, is_kept: bool) -> None:
        global _latest
        self.start()
        self.segment, self.key = segment, new_words()
        self.visit = _latest = next_serial()
        self.named: list[Any] | None = [] if is_kept else None
        self._name(settings.current)
        self.key.add(state.grad)
        level = state.recorder
        while isinstance(level, Level):
            self._add_level(level)
            level = level.below
        self.depth = len(self.levels)
        self.key.add(self.depth)

    def add_call(self, signature: object, tensors: list[Tensor]) -> bool:
        self._name(signature)
        for x in tensors:  # noqa: SIM110 (a generator would cost more than the loop)
            if not self.add_tensor(x):
                return False
        return True

    def add_walk(
        self, seeds: Sequence[tuple[Edge, Tensor]], targets: Collection[Edge] | None, options: int
    ) -> bool:
        self.key.add(2 * options + is_transposing())
        self.key.add(len(seeds))
        for root in seeds:
            self._add_edge(root[0])
        oldest = _NO_LIMIT if targets is None else _oldest(targets)
        if not self._add_nodes(0, oldest, targets):
            return False
        self._add_targets(targets)
        if not self._add_levels(0, oldest):
            return False
        for root in seeds:  # noqa: SIM110 (as above)
            if not self.add_tensor(root[1]):
                return False
        return True

    def add_tensor(self, x: Tensor) -> bool:
        if x._is_wrapper:
            return False
        self._number(x)
        self.key.add(type_version(x))
        self._add_edge(edge_of(x))
        base = x._base
        self.key.add(0 if base is None else 1 + (base._edge is None))
        if base is not None:
            self._number(base)
        return self._add_place(x._storage, x._spec, x._offset)

    def _name(self, value: object) -> None:
        self.key.add(identity(value))
        if self.named is not None:
            self.named.append(value)

    def _number(self, x: Tensor) -> None:
        x._listed_at = self._index(self.tensors, x, x._listed_at)
        if x._listed_at == len(self.tensors):
            self.tensors.append(x)
        self.key.add(x._listed_at)

    def _index(self, listed: list[Any], value: object, noted: int) -> int:
        """Return where a value is, or else the list's length.

        `noted` is where it was listed last, so only a later inventory calls for a search.
        """
        if noted < len(listed) and listed[noted] is value:
            return noted
        return len(listed) if self.visit == _latest else index_of(listed, value)

    def _add_level(self, level: Level) -> None:
        for i in range(len(self.levels)):
            if self.levels[i] is level:
                self.key.add(i)
                return
        self.key.add(len(self.levels))
        self.key.add(level.size)
        self._name(level.randomness)
        self.levels.append(level)

    def _add_place(self, storage: Storage, spec: Spec, offset: int) -> bool:
        self._name(spec)
        if storage.nbytes == 0 and spec.immediate:
            self.key.add(storage.resident_address)
            return type(storage.owner) is not complex
        count = len(self.storages)
        number = storage.listed_at = self._index(self.storages, storage, storage.listed_at)
        self.key.add(number)
        if number == count and not self._add_storage(storage, offset):
            return False
        self.key.add(offset - self.anchors.signed_at(number))
        return True

    def _add_storage(self, storage: Storage, offset: int) -> bool:
        if storage.shared or not (storage.segment is None or storage.segment is self.segment):
            return False
        is_batched = type(storage.pager) is Samples
        is_tied = storage.mirror is not None or storage.mirrors is not None
        self.storages.append(storage)
        self.anchors.add(0 if is_batched else offset - offset % _ALIGNMENT)
        self._name(storage.spec)
        self.key.add(storage.nbytes)
        marks = storage.readonly + 2 * storage.claimed + 4 * storage.is_saved
        self.key.add(marks + 8 * is_tied + 16 * is_batched)
        if not is_batched:
            return True
        samples: Any = storage.pager
        self._add_level(samples.level)
        home = samples.home
        return home is not None and self._add_place(home._storage, home._spec, home._offset)

    def _add_edge(self, edge: Edge | None) -> None:
        if edge is None:
            self.key.add(0)
            return
        node, output = edge
        self.key.add(1 + output)
        if node.visit == self.visit:
            self.key.add(node.number)
            return
        node.visit, node.number = self.visit, len(self.nodes)
        self.nodes.append(node)
        self.key.add(node.number)
        for i in range(self.depth):
            self.key.add(owns(self.levels[i], node))

    def _add_nodes(self, first: int, oldest: int, targets: Collection[Edge] | None) -> bool:
        """Add the nodes from `first` on, and all that they lead to. Older ones will not run."""
        i = first
        while i < len(self.nodes):
            node = self.nodes[i]
            i += 1
            if node.hooks or (targets is None and node.retained and type(node) is not Leaf):
                return False
            runs = node.serial > oldest and len(node.edges) > 0
            self.key.add(runs + 2 * node.in_place + 4 * (node.retained is None))
            if runs and type(node) is OpNode:
                if not self._add_op(node):
                    return False
            elif not self._add_other(node, runs):
                return False
            if runs:
                self.key.add(len(node.edges))
                for edge in node.edges:
                    self._add_edge(edge)
        return True

    def _add_targets(self, targets: Collection[Edge] | None) -> None:
        """A set's order differs from call to call, and so they go by their numbers."""
        self.key.add(targets is None)
        places = []
        for node, output in targets or ():
            if node.visit == self.visit:
                places.append((node.number << 24) + output)
        places.sort()
        self.key.add(len(places))
        for place in places:
            self.key.add(place)

    def _add_op(self, node: OpNode) -> bool:
        if node.recompute is not None or node.plan.is_users:
            return False
        self._name(node.plan)
        self.key.add(node.saved is None)
        for saved in node.saved or ():
            self.key.add(saved.storage.version == saved.version)
            if not self._add_place(saved.storage, saved.spec, saved.offset):
                return False
        return True

    def _add_other(self, node: Node, runs: bool) -> bool:
        self._name(type(node))
        self.key.add(len(node.outputs))
        for spec in node.outputs:
            self._name(spec)
        if type(node) is Port:
            port = node
            self.key.add(port.is_shared)
        if not runs or isinstance(node, LevelNode):
            return True
        for attr in node.attrs or ():
            self.key.add(as_word(attr)) if isinstance(attr, int) else self._name(attr)
        return node.attrs is not None

    def _add_levels(self, first: int, oldest: int) -> bool:
        for i in range(first, len(self.nodes)):
            node = self.nodes[i]
            if isinstance(node, LevelNode) and node.serial > oldest and not self._add_inside(node):
                return False
        return True

    def _add_inside(self, node: LevelNode) -> bool:
        """Add the tape of one sample, which a call of `vmap` has left behind its node."""
        if node.roots is None or node.is_stale():
            return False
        first = len(self.nodes)
        self._add_level(node.level)
        for root, is_summed in zip(node.roots, node.are_summed):
            self._add_edge(root)
            self.key.add(is_summed)
        for port in node.ports:
            self._add_edge((port, 0))
        return self._add_nodes(first, _NO_LIMIT, ()) and self._add_levels(first, _NO_LIMIT)


def _oldest(targets: Collection[Edge]) -> int:
    oldest = -_NO_LIMIT
    for edge in targets:
        node = edge[0]
        oldest = min(oldest, node.serial)
    return oldest


def deferral_of(state: ThreadState) -> Deferral | None:
    """Return the deferral that gets this thread's launches, if nothing else looks at them."""
    if state.builder is not None or state.interceptor is not None or observers:
        return None
    if not isinstance(state.recorder, Level):
        return state.deferral
    level = state.recorder
    return None if level.deferral is None or level.deferral.is_paused else level.deferral


def _taken(deferral: Deferral, subject: tuple[Any, ...], is_kept: bool) -> Inventory | None:
    inventory = Inventory.__new__(Inventory)
    inventory.begin(current_thread(), open_segment(deferral), is_kept)
    if len(subject) == 2:
        return inventory if inventory.add_call(subject[0], subject[1]) else None
    return inventory if inventory.add_walk(subject[0], subject[1], subject[2]) else None


def _fits(effects: Effects, inventory: Inventory) -> bool:
    for read, value in effects.guards:
        if read() != value:
            return False
    for x in effects.constants:
        if not inventory.add_tensor(x):
            return False
    return effects.key.equals(inventory.key)


def _is_due(digest: int) -> bool:
    """Count a sighting. Nothing is noted at the first, as with changing shapes most never recur."""
    if len(_sightings) >= MAX_COUNTED:
        _sightings.clear()
    count = _sightings[digest] = _sightings.get(digest, 0) + 1
    return count % RETRY == 2


def _keep(digest: int, effects: Effects) -> None:
    global _words
    size = effects.key.size() + effects.operands.size()
    if _words + size > MAX_WORDS:  # those that are still in use are soon noted again
        _clear()
    _effects[digest], _words = effects, _words + size
    _sightings.pop(digest, None)


def _clear() -> None:
    global _words
    _words = 0
    _effects.clear()
    _sightings.clear()


settings.listeners.append(_clear)


def replayed(deferral: Deferral, subject: tuple[Any, ...], run: Callable[[], Any]) -> Any:
    """Return `run()`, or repeat its effects. `subject` is for `add_call` or for `add_walk`."""
    noting, digest = None, 0
    segments_lock().acquire()
    try:
        inventory = _taken(deferral, subject, False)
        if inventory is not None:
            digest = inventory.key.digest()
            effects = _effects.get(digest)
            if effects is not None and _fits(effects, inventory):
                return effects.repeat(inventory.segment, inventory)
            if _is_due(digest):
                noting = Noting(_taken(deferral, subject, True))
    finally:
        segments_lock().release()
    inventory = None  # which would keep alive what a backward pass frees
    if noting is None:
        return run()
    result, effects = noting.watch(run, len(subject) == 2)
    if effects is not None:
        _keep(digest, effects)
    return result
