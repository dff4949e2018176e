"""Noticing edits to a tree of objects without reading it. That takes C, so watch.pyx stands in."""

from __future__ import annotations

from typing import Any


class Watch:
    """Follows objects' classes and dicts' entries, and keeps none of them alive.

    The first object is the root. Whatever is added after it must be a value of a dict that was
    added before, so that it lives for as long as nothing has changed.
    """

    def add_object(self, value: object) -> None:
        """Follow an object's class and its attributes."""

    def add_dict(self, entries: dict[Any, Any]) -> None:
        """Follow a dict's entries, though not the order that an `OrderedDict` gives them."""

    def add_member(self, value: object) -> None:
        """Remember a value for `members`."""

    def give_up(self) -> None:
        """Take the tree as changed from now on, as it has a part that cannot be followed."""

    def members(self, root: object) -> list[Any] | None:
        """Return the remembered values, or None if anything may have changed."""
        return None
