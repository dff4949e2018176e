"""The conditions under which a trace still does what its function would do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

from nnframe.compiler.capture.places import ABSENT, Place, entry
from nnframe.compiler.capture.signature import PLAIN
from nnframe.core import edits
from nnframe.core.storage import Storage
from nnframe.nn.modules import registry
from nnframe.nn.modules.module import Module


def same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (isinstance(a, PLAIN) and type(a) is type(b) and bool(a == b))


Change = tuple[Place, Any]  # with the value that it had


class Guards:
    """Values as they were before the trace. Those of places in `inputs` are free to change."""

    def __init__(self, inputs: Collection[Hashable]) -> None:
        self.inputs = inputs
        self.values: list[Change] = []
        self.watched: set[Hashable] = set()
        self.conditions: list[tuple[Callable[[], Any], Any]] = []
        # These are only looked at after some module or tensor has been edited.
        self.modules: set[int] = set()
        self.attributes: list[tuple[str, dict[Any, Any], dict[Any, Any]]] = []
        self.storages: list[tuple[Storage, int, bool]] = []
        self.checked_at = -1

    def watch(self, place: Place) -> None:
        if place.key not in self.inputs and place.key not in self.watched:
            self.watched.add(place.key)
            self.values.append((place, place.get()))

    def watch_module(self, name: str, module: Module) -> None:
        if id(module) not in self.modules:
            self.modules.add(id(module))
            holders = [vars(module), *(getattr(module, own) for own in registry.WATCHED)]
            self.attributes += [(name, holder, dict(holder)) for holder in holders]

    def watch_storages(self, storages: Iterable[Storage]) -> None:
        self.storages += [(storage, storage.generation, storage.trainable) for storage in storages]

    def changed_values(self) -> list[Change]:
        return [
            (place, old)
            for place, old in self.values
            if (now := place.get()) is not old and not same(now, old)
        ]

    def changed_attributes(self) -> list[Change]:
        return [
            (entry(f"{name}.{key}", now, key), before.get(key, ABSENT))
            for name, now, before in self.attributes
            if now or before
            for key in {**now, **before}
            if (value := now.get(key, ABSENT)) is not (old := before.get(key, ABSENT))
            and not same(value, old)
            and (id(now), key) not in self.inputs
        ]

    def changes(self) -> list[Change]:
        return self.changed_values() + self.changed_attributes()

    def failure(self) -> str | Change | None:
        """Why the trace no longer holds, or None if it does."""
        if changes := self.changed_values():
            return changes[0]
        if self.checked_at != (count := edits.count):
            if changes := self.changed_attributes():
                return changes[0]
            if any(
                (s.generation, s.trainable) != (made, trained) for s, made, trained in self.storages
            ):
                return "a tensor that it uses got other .data, hooks or requires_grad"
            self.checked_at = count
        for prepare, value in self.conditions:
            if prepare() != value:
                return "an optimizer's groups, flags or state changed"
        return None
