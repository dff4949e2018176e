"""The few steps of dispatch that touch C pointers, in plain Python.

Where nnframe is compiled, native.pyx takes this module's place. It does the same through the entry
points of native.h, without making Python objects of addresses.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nnframe.core.storage import Storage

if TYPE_CHECKING:
    from nnframe.core.spec import Spec


class Entry:
    """A kernel's launch, or an allocator."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.is_native = function, False


def new_instance(base: Any, cls: type) -> Any:
    """Return an instance of `cls`, without running any `__new__` but that of its `base`."""
    return base.__new__(cls)


def float_bits(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little")


def allocate_storage(allocator: Entry, nbytes: int, spec: Spec | None) -> Storage:
    memory = allocator.function(nbytes or 1)
    return Storage(memory, memory.ptr, nbytes, spec)


def as_word(value: int) -> int:
    """Return an integer's low 64 bits."""
    return value & (2**64 - 1)


class Words:
    """The arguments of one launch."""

    def __init__(self) -> None:
        self.items: list[int] = []

    def add(self, value: int) -> None:
        self.items.append(as_word(value))

    def launch(self, kernel: Entry) -> None:
        kernel.function(*self.items)


def new_words() -> Words:
    return Words()
