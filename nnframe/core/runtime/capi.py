"""What Python does slowly and its C API quickly. Where nnframe is compiled, capi.pyx stands in."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerThread(threading.local, Generic[T]):
    """One value for each thread, which `make` makes."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.value = make()

    def get(self) -> T:
        return self.value


class Lock:
    """A reentrant lock."""

    def __init__(self) -> None:
        self.inner: Any = threading.RLock()
        self.acquire, self.release = self.inner.acquire, self.inner.release

    def reset(self) -> None:
        """Become free and without waiters, in the child of a fork."""
        self.inner._at_fork_reinit()


def attributes_of(value: object) -> dict[str, Any]:
    return vars(value)


def entries_of(mapping: dict[Any, Any]) -> Any:
    """Return a dict of any subclass as one that is quick to go through, in some order."""
    return mapping


def identity(value: object) -> int:
    return id(value)


def index_of(values: list[Any], value: object) -> int:
    """Return where this very object first is, or else the list's length."""
    return next((i for i, each in enumerate(values) if each is value), len(values))


def type_version(value: object) -> int:
    """Return a number for the value's class, which any change to that or its bases renews.

    It is 0 if that cannot be told, as in plain Python.
    """
    return 0


def weak_reference(value: Any) -> Any:
    return weakref.ref(value)
