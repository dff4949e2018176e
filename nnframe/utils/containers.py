"""Snapshots of the plain containers that modules hold, such as a cache or a carried state."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable
from operator import is_
from types import SimpleNamespace
from typing import Any

from nnframe.nn.modules.module import Module

MODULES_OWN = frozenset(vars(Module()))  # the attributes that every module has
_ATOMS = {bool, int, float, str, bytes, type(None)}


def attributes_of(modules: Iterable[Module]) -> list[Any]:
    """Return the values of the modules' plain attributes."""
    return [x for module in modules for key, x in vars(module).items() if key not in MODULES_OWN]


def is_record(x: Any) -> bool:
    """Return whether `x` is a namespace or an instance of a dataclass."""
    return isinstance(x, SimpleNamespace) or dataclasses.is_dataclass(type(x))


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


class ContainerSnapshot:
    """The entries of the lists, dicts, sets and records among `values`, down to `depth` levels.

    `leaves` has the other objects that were met on the way.
    """

    def __init__(self, values: Iterable[Any], depth: int = 4) -> None:
        self.leaves: list[Any] = []
        self._copies: dict[int, tuple[Any, list[Any]]] = {}
        self._add(values, depth)

    def _add(self, values: Iterable[Any], depth: int) -> None:
        for x in (x for x in values if type(x) not in _ATOMS):
            if is_record(x) and not isinstance(x, Module):
                x = getattr(x, "__dict__", x)
            if not isinstance(x, list | deque | dict | set | tuple):
                self.leaves.append(x)
            elif id(x) not in self._copies:
                self._copies[id(x)] = x, (entries := _entries(x))
                if depth > 1 and not _ATOMS.issuperset(map(type, entries)):
                    self._add(entries, depth - 1)

    def restore(self) -> None:
        for container, before in self._copies.values():
            now = _entries(container)
            if len(now) == len(before) and all(map(is_, now, before)):
                continue
            container.clear()
            if isinstance(container, dict):
                for key, value in zip(before, before[len(before) // 2 :]):
                    container[key] = value
            elif isinstance(container, set):
                container.update(before)
            else:
                container.extend(before)
