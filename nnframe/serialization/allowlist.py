"""The classes and functions that the user lets a `.pt` file call, without `weights_only=False`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Global = Callable[..., Any] | tuple[Callable[..., Any], str]  # perhaps with its name in files

_allowed: list[Global] = []


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` call these classes and functions, and set the state of their instances."""
    _allowed.extend(x for x in dict.fromkeys(safe_globals) if x not in _allowed)


def get_safe_globals() -> list[Global]:
    return list(_allowed)


def clear_safe_globals() -> None:
    _allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """Do what `add_safe_globals` does, for the length of a block."""
    new = [x for x in safe_globals if x not in _allowed]
    add_safe_globals(new)
    try:
        yield
    finally:
        _allowed[:] = [x for x in _allowed if x not in new]


def safe_names() -> dict[str, Any]:
    """Return what is allowed, by the name that a pickle has for it."""
    pairs = (
        x if isinstance(x, tuple) else (x, f"{x.__module__}.{x.__qualname__}") for x in _allowed
    )
    return {name: value for value, name in pairs}
