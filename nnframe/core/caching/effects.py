"""What a stretch of the library's Python has done inside a compiled function, and doing it again.

It has added launches to the log, made storages, nodes and tensors, and marked or released some that
it was given. Each goes by its number: those of the `Inventory` come first, and then the new ones.
A byte offset counts from its storage's anchor, so that batches from any rows have the same effects.
"""

from __future__ import annotations

from typing import Any

from nnframe.core.hidden import mirror
from nnframe.core.level import Level, Samples
from nnframe.core.node import Edge, Node, next_serial
from nnframe.core.runtime.capi import weak_reference
from nnframe.core.runtime.native import new_words
from nnframe.core.runtime.segment import IMMEDIATE, UNBORN, Segment
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage, new_storage
from nnframe.core.tape import OpNode, Saved
from nnframe.core.tensor import Tensor, wrap

_IMMEDIATE, _unborn = IMMEDIATE, UNBORN
_NODE_FIELDS = set(getattr(Node((), ()), "__dict__", ()))  # which a compiled node keeps elsewhere


class Objects:
    """The objects that effects name by number."""

    def start(self) -> None:
        self.levels: list[Level] = []  # the active ones first, from the innermost
        self.storages: list[Storage] = []
        self.anchors = new_words()  # of the storages that were given
        self.nodes: list[Node] = []
        self.tensors: list[Tensor] = []

    def offset_in(self, storage: int, offset: int) -> int:
        return offset + self.anchors.signed_at(storage) if storage < self.anchors.size() else offset

    def tensor_at(self, place: Place) -> Tensor:
        offset = self.offset_in(place.storage, place.offset)
        return wrap(self.storages[place.storage], place.spec, offset)

    def edge(self, link: tuple[int, int] | None) -> Edge | None:
        return None if link is None else (self.nodes[link[0]], link[1])


class Place:
    """Where a tensor's elements are."""

    def __init__(self, storage: int, spec: Spec, offset: int) -> None:
        self.storage, self.spec, self.offset = storage, spec, offset


class Marks:
    """What has been noted on a storage."""

    def __init__(self, number: int, storage: Storage, writes: int) -> None:
        self.number, self.writes, self.readonly = number, writes, storage.readonly
        self.claimed, self.is_saved = storage.claimed, storage.is_saved

    def put_on(self, storage: Storage) -> None:
        storage.version += self.writes
        storage.readonly, storage.claimed = self.readonly, self.claimed
        storage.is_saved = self.is_saved


class NewStorage:
    """A placeholder, a batched storage with its `level` and `home`, or an immediate's."""

    def __init__(self, storage: Storage, level: int, home: Place | None, is_kept: bool) -> None:
        self.spec, self.nbytes, self.has_birth = storage.spec, storage.nbytes, storage.born != 0
        self.level, self.home, self.kept = level, home, storage if is_kept else None
        self.marks = Marks(0, storage, storage.version)

    def make(self, objects: Objects) -> Storage:
        if self.kept is not None:
            return self.kept
        storage = new_storage(None, 0, self.nbytes, self.spec)
        self.marks.put_on(storage)
        if self.has_birth:
            storage.born = next_serial()
        if self.home is None:
            storage.pager = _unborn
        else:
            samples = storage.pager = Samples.__new__(Samples)
            samples._hold(objects.levels[self.level], objects.tensor_at(self.home))
        return storage


class NewSaved:
    def __init__(self, place: Place, position: int, lag: int) -> None:
        self.place, self.position = place, position
        self.lag = lag  # the writes that have followed it

    def make(self, objects: Objects) -> Saved:
        saved, place = Saved.__new__(Saved), self.place
        saved.storage, saved.spec = objects.storages[place.storage], place.spec
        saved.offset = objects.offset_in(place.storage, place.offset)
        saved.version, saved.place = saved.storage.version - self.lag, self.position
        return saved


class NewNode:
    """An op's node, or one whose `attrs` tell all. `sharing` has the levels that do not own it."""

    def __init__(
        self, node: Node, links: list[Any], saved: list[NewSaved], sharing: list[int]
    ) -> None:
        self.links, self.saved, self.sharing = links, saved, sharing
        self.plan = node.plan if isinstance(node, OpNode) else None
        own = vars(node) if self.plan is None else {}
        self.kind, self.fields = type(node), {key: own[key] for key in own.keys() - _NODE_FIELDS}
        self.outputs, self.attrs, self.in_place = node.outputs, node.attrs, node.in_place

    def make(self, objects: Objects) -> Node:
        edges = [objects.edge(link) for link in self.links]
        node: Node
        if self.plan is None:
            node = self.kind.__new__(self.kind)
            node._link(edges, self.outputs)
            node.attrs, node.in_place = self.attrs, self.in_place
            vars(node).update(self.fields)
        else:
            node = own = OpNode.__new__(OpNode)
            own._link(edges, self.outputs)
            own._keep(self.plan, [saved.make(objects) for saved in self.saved])
        for i in self.sharing:
            level = objects.levels[i]
            level.shared.add(node.serial)
        return node


class NewTensor:
    def __init__(self, place: Place, link: tuple[int, int] | None, base: int) -> None:
        self.place, self.link, self.base = place, link, base  # which is -1 unless it is a view

    def make(self, objects: Objects) -> Tensor:
        x = objects.tensor_at(self.place)
        x._edge = objects.edge(self.link)
        if self.base >= 0:
            base = x._base = objects.tensors[self.base]
            x._base_edge = base._edge
        return x


class Slot:
    """A storage that the launches use. It has a `spec` if it is new, and -1 if it has died."""

    def __init__(self, storage: int, spec: Spec | None, first_offset: int) -> None:
        self.storage, self.spec, self.first_offset = storage, spec, first_offset

    def enter(self, segment: Segment, objects: Objects) -> Storage | None:
        storage = None if self.storage < 0 else objects.storages[self.storage]
        if self.spec is not None:
            if storage is not None:
                storage.segment, storage.slot = segment, len(segment.storages)
            segment.specs.append(self.spec)
            segment.storages.append(None if storage is None else weak_reference(storage))
            return None
        if storage is not None and storage.segment is not segment:
            segment.bind(storage, objects.offset_in(self.storage, self.first_offset))
        return storage


class Effects:
    def __init__(self) -> None:
        self.key = new_words()
        self.named: list[Any] = []  # what the key names, so that nothing else gets its identity
        self.guards: list[Any] = []  # see `depending_on`
        self.constants: list[Tensor] = []  # which belong in the inventory too
        self.marks: list[Marks] = []
        self.released: list[int] = []
        self.storages: list[NewStorage] = []
        self.nodes: list[NewNode] = []
        self.tensors: list[NewTensor] = []
        self.mirrors: list[tuple[int, int, bool]] = []  # the arguments of `mirror`
        self.slots: list[Slot] = []  # in the order of their first uses
        self.operands = new_words()  # an index into `slots`, and an offset
        self.actions: list[Any] = []
        self.numbers: list[int] = []
        self.result: Any = None  # with numbers in place of tensors, and of a dict's nodes

    def repeat(self, segment: Segment, objects: Objects) -> Any:
        for marks in self.marks:
            marks.put_on(objects.storages[marks.number])
        for storage in self.storages:
            objects.storages.append(storage.make(objects))
        for node in self.nodes:
            objects.nodes.append(node.make(objects))
        for tensor in self.tensors:
            objects.tensors.append(tensor.make(objects))
        self._log(segment, objects)
        for source, copy, is_view in self.mirrors:
            mirror(objects.tensors[source], objects.tensors[copy], is_view)
        for number in self.released:
            used = objects.nodes[number]
            used.release()
        return _filled(self.result, objects)

    def _log(self, segment: Segment, objects: Objects) -> None:
        places = new_words()  # each slot's number in this segment, and what to add to its offsets
        for slot in self.slots:
            given = slot.enter(segment, objects)
            if given is None:
                places.add(len(segment.storages) - 1)
                places.add(0)
            else:
                places.add(given.slot)
                places.add(objects.offset_in(slot.storage, -given.slot_offset))
        operands = new_words()
        for i in range(0, self.operands.size(), 2):
            at, offset = self.operands.signed_at(i), self.operands.signed_at(i + 1)
            if at != _IMMEDIATE:
                at, offset = places.signed_at(2 * at), offset + places.signed_at(2 * at + 1)
            operands.add(at)
            operands.add(offset)
        segment.numbers.extend(self.numbers)
        segment.operands.extend(operands)
        segment.actions.extend(self.actions)


def _filled(pattern: Any, objects: Objects) -> Any:
    kind = type(pattern)
    if kind is int:
        return objects.tensors[pattern]
    if kind is dict:
        return {objects.edge(link): objects.tensors[i] for link, i in pattern.items()}
    if pattern is None:
        return None
    values = [_filled(part, objects) for part in pattern]
    return values if kind is list else tuple.__new__(kind, values)
