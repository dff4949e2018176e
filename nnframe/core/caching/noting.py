"""Working out the `Effects` of a stretch of the library's Python, from what it has left behind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core.caching.effects import (
    Effects,
    Marks,
    NewNode,
    NewSaved,
    NewStorage,
    NewTensor,
    Place,
    Slot,
)
from nnframe.core.hidden import whole
from nnframe.core.level import LevelNode, Samples
from nnframe.core.modes import current_thread
from nnframe.core.node import Edge, Node, next_serial
from nnframe.core.runtime.native import words_of
from nnframe.core.runtime.plan import Plan
from nnframe.core.runtime.segment import IMMEDIATE, UNBORN, segments_lock
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor


class _Unrepeatable(Exception):
    """The stretch has used what is not in its inventory, or done what `Effects` cannot tell."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unrepeatable


def _handle(x: Tensor) -> tuple[Any, ...]:
    return x._storage, x._spec, x._offset, x._edge, id(x._base)


def _marks(storage: Storage) -> tuple[int, ...]:
    return storage.version, storage.readonly, storage.claimed, storage.is_saved


def _samples(storage: Storage) -> Samples | None:
    return storage.pager if type(storage.pager) is Samples else None


def _is_released(node: Node) -> bool:
    if isinstance(node, LevelNode):
        return node.roots is None
    return isinstance(node, OpNode) and node.saved is None


class Noting:
    """Compares what is in an inventory before a stretch and after it.

    During a call it stands in for the call cache's `Builder`, and so hears of other dependences.
    """

    steps = None

    def __init__(self, inventory: Any) -> None:
        self.inventory, self.effects, self.is_abandoned = inventory, Effects(), False
        self.guards, self.began = self.effects.guards, next_serial()
        log = self.segment = inventory.segment
        self.starts = len(log.actions), log.operands.size(), len(log.storages), len(log.numbers)
        self.afterwards, self.were_released = log.afterwards, [*map(_is_released, inventory.nodes)]
        self.handles: list[tuple[Any, ...]] = []
        self.before: list[tuple[Samples | None, tuple[int, ...]]] = []
        self._look()

    def _look(self) -> None:
        self.anchors: list[int] = self.inventory.anchors.signed()
        self.handles += map(_handle, self.inventory.tensors[len(self.handles) :])
        self.before += [
            (_samples(s), _marks(s)) for s in self.inventory.storages[len(self.before) :]
        ]

    def abandon(self) -> None:
        self.is_abandoned = True

    def note(self, action: Any, operands: Sequence[Any], result: Any) -> None:
        """The log and the tape tell what a step has done, unless it has no result to show."""
        if result is None:
            self.abandon()

    def admit(self, x: Tensor) -> None:
        """Take in a generator's state, unless a level keeps a copy of it for its next chunk."""
        is_copied = any(level.randomness == "same" for level in self.inventory.levels)
        if is_copied or x._edge is not None or not self.inventory.add_tensor(x):
            self.abandon()
        self.effects.constants.append(x)
        self._look()

    def watch(self, run: Callable[[], Any], is_call: bool) -> tuple[Any, Effects | None]:
        """Return `run()`, and its effects if they can be repeated."""
        state: Any = current_thread()
        state.builder = self if is_call else None
        try:
            result = run()
        finally:
            state.builder = None
        segments_lock().acquire()
        try:
            _require(self.segment.is_open and self.segment.afterwards is self.afterwards)
            _require(not self.is_abandoned)
            self._note_changes()
            self._note_result(result, is_call)
            self._note_log()
        except _Unrepeatable:
            return result, None
        finally:
            segments_lock().release()
        self.effects.key, self.effects.named = self.inventory.key, self.inventory.named
        return result, self.effects

    def _note_changes(self) -> None:
        given, effects = self.inventory, self.effects
        _require(self.handles == [*map(_handle, given.tensors)])
        for i, (storage, (samples, marks)) in enumerate(zip(given.storages, self.before)):
            writes = storage.version - marks[0]
            _require(_samples(storage) is samples and not storage.shared)
            _require(not writes or (storage.mirror is None and storage.mirrors is None))
            if _marks(storage) != marks:
                effects.marks.append(Marks(i, storage, writes))
        for i, (node, was_released) in enumerate(zip(given.nodes, self.were_released)):
            if _is_released(node) and not was_released:
                effects.released.append(i)

    def _note_result(self, result: Any, is_call: bool) -> None:
        given = self.inventory
        self.storages = {storage: i for i, storage in enumerate(given.storages)}
        self.tensors = {id(x): i for i, x in enumerate(given.tensors)}
        self.nodes = {node: i for i, node in enumerate(given.nodes)}
        self.tied: list[Storage] = []
        self.held: list[Tensor] = []  # so that no identity is reused
        self.found: list[tuple[Place, Edge | None, int]] = []
        if is_call:
            self.effects.result = self._pattern(result)
        else:
            _require(all(node in self.nodes for node, _ in result))
            self.effects.result = {self._link(edge): self._tensor(g) for edge, g in result.items()}
        saves: dict[Node, list[NewSaved]] = {}
        done = 0
        while self.tied or done < len(self.found):  # each of these may lead to more of the other
            edges, done = [edge for _, edge, _ in self.found[done:]], len(self.found)
            self._gather(edges, saves)
            while self.tied:
                tie = (storage := self.tied.pop()).mirror
                assert tie is not None
                ends = self._tensor(tie.source), self._tensor(whole(storage))
                self.effects.mirrors.append((*ends, tie.is_view))
        levels = given.levels[: given.depth]
        for node in sorted(saves, key=lambda node: node.serial):
            sharing = [i for i, level in enumerate(levels) if node.serial in level.shared]
            links = [*map(self._link, node.edges)]
            self.effects.nodes.append(NewNode(node, links, saves[node], sharing))
            self.nodes[node] = len(self.nodes)
        self.effects.tensors = [NewTensor(at, self._link(e), base) for at, e, base in self.found]

    def _pattern(self, result: Any) -> Any:
        if result is None or isinstance(result, Tensor):
            return None if result is None else self._tensor(result)
        kind = type(result)
        _require(kind in (list, tuple) or (isinstance(result, tuple) and hasattr(kind, "_fields")))
        parts = [*map(self._pattern, result)]
        return parts if kind is list else tuple.__new__(kind, parts)

    def _link(self, edge: Edge | None) -> tuple[int, int] | None:
        return edge and (self.nodes[edge[0]], edge[1])

    def _gather(self, edges: list[Edge | None], saves: dict[Node, list[NewSaved]]) -> None:
        """Find the new nodes behind these edges, and what each has saved."""
        while edges:
            if not (edge := edges.pop()) or (node := edge[0]) in self.nodes or node in saves:
                continue
            _require(node.serial > self.began and not (node.hooks or node.retained))
            if isinstance(node, OpNode):
                _require(node.saved is not None and node.recompute is None)
            else:
                _require(node.attrs is not None)
            saves[node] = [
                NewSaved(
                    self._place(x.storage, x.spec, x.offset), x.place, x.storage.version - x.version
                )
                for x in getattr(node, "saved", ())
            ]
            edges += node.edges

    def _tensor(self, x: Tensor) -> int:
        if id(x) not in self.tensors:
            _require(type(x) is Tensor and not x._is_wrapper and x._grad is None and not vars(x))
            _require(x._base is None or x._base._edge is x._base_edge)
            base = -1 if x._base is None else self._tensor(x._base)
            self.found.append((self._place(x._storage, x._spec, x._offset), x._edge, base))
            self.tensors[id(x)] = len(self.tensors)
            self.held.append(x)
        return self.tensors[id(x)]

    def _place(self, storage: Storage, spec: Spec, offset: int) -> Place:
        if storage not in self.storages:
            self.effects.storages.append(self._new_storage(storage, spec.immediate))
            self.storages[storage] = len(self.storages)
        return Place(number := self.storages[storage], spec, offset - self._anchor(number))

    def _anchor(self, number: int) -> int:
        return self.anchors[number] if 0 <= number < len(self.anchors) else 0

    def _new_storage(self, storage: Storage, is_immediate: bool) -> NewStorage:
        if is_immediate:
            return NewStorage(storage, -1, None, True)
        _require(not (storage.shared or storage.trainable) and storage.literal is None)
        if storage.mirror is not None:
            self.tied.append(storage)
        if (samples := _samples(storage)) is None:
            is_logged = storage.segment is self.segment and storage.slot >= self.starts[2]
            _require(storage.pager is UNBORN and (is_logged or storage.born > self.began))
            return NewStorage(storage, -1, None, False)
        home, levels = samples.home, self.inventory.levels
        if home is None or samples.level not in levels or storage.born <= self.began:
            raise _Unrepeatable
        place = self._place(home._storage, home._spec, home._offset)
        return NewStorage(storage, levels.index(samples.level), place, False)

    def _note_log(self) -> None:
        segment, effects, (step, word, first, number) = self.segment, self.effects, self.starts
        effects.actions, effects.numbers = segment.actions[step:], segment.numbers[number:]
        _require(not any(isinstance(x, Plan) and x.is_urgent for x in effects.actions))
        bound = {s.slot: s for s in self.storages if s.segment is segment}
        indices: dict[int, int] = {}
        logged, operands = segment.operands.since(word).signed(), []
        for slot, offset in zip(logged[::2], logged[1::2]):
            if slot != IMMEDIATE:
                own = self.storages[bound[slot]] if slot in bound else -1
                if is_given := 0 <= own < len(self.before):
                    offset += bound[slot].slot_offset - self._anchor(own)
                else:
                    _require(slot >= first and segment.specs[slot] is not None)
                if slot not in indices:
                    indices[slot] = len(indices)
                    spec = None if is_given else segment.specs[slot]
                    effects.slots.append(Slot(own, spec, offset))
            operands += [indices.get(slot, IMMEDIATE), offset]
        effects.operands = words_of(operands)
