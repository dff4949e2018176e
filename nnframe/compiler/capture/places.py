"""Somewhere that holds a Python value: a dict's entry, a closure's cell, a list's contents."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "unset"})()


class Place(NamedTuple):
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object]
    key: Hashable


def entry(name: str, holder: dict[Any, Any], key: Any) -> Place:
    def store(value: Any) -> None:
        if value is ABSENT:
            holder.pop(key, None)
        else:
            holder[key] = value

    return Place(name, partial(holder.get, key, ABSENT), store, (id(holder), key))


def attribute(name: str, owner: object, key: str) -> Place:
    """One that is not in the owner's own dict: on its class, in a slot, or a cell's contents."""
    get, store = partial(getattr, owner, key, ABSENT), partial(setattr, owner, key)
    return Place(name, get, store, (id(owner), key))


def contents(name: str, items: list[Any] | deque[Any] | set[Any]) -> Place:
    def store(values: tuple[Any, ...]) -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(values)

    return Place(name, partial(tuple, items), store, id(items))


def length(name: str, items: Any) -> Place:
    """It can only be set back, by dropping what was added."""

    def shorten(wanted: int) -> None:
        while len(items) > wanted:
            items.popitem() if isinstance(items, dict) else items.pop()

    return Place(f"the length of {name}", items.__len__, shorten, (id(items), len))
