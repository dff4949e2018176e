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
    storage = Storage(None, 0, nbytes, spec)
    fill_storage(storage, allocator)
    return storage


def fill_storage(storage: Storage, allocator: Entry) -> None:
    """Give a storage new memory."""
    memory = allocator.function(storage.nbytes or 1)
    storage.owner, storage.resident_address = memory, memory.ptr


def as_word(value: int) -> int:
    """Return an integer's low 64 bits."""
    return value & (2**64 - 1)


class Words:
    """A list of 64-bit integers: the arguments of a launch, or a log.

    Where nnframe is compiled, only compiled modules have `add` and `signed_at`, which they inline.
    """

    def __init__(self) -> None:
        self.items: list[int] = []

    def add(self, value: int) -> None:
        self.items.append(as_word(value))

    def extend(self, other: Words) -> None:
        self.items += other.items

    def size(self) -> int:
        return len(self.items)

    def signed_at(self, i: int) -> int:
        return self.items[i] - (self.items[i] >> 63 << 64)

    def signed(self) -> list[int]:
        return [self.signed_at(i) for i in range(len(self.items))]

    def since(self, start: int) -> Words:
        rest = Words()
        rest.items = self.items[start:]
        return rest

    def truncate(self, count: int) -> None:
        del self.items[count:]

    def equals(self, other: Words) -> bool:
        return self.items == other.items

    def digest(self) -> int:
        """Return a hash that is the same in every process."""
        return hash(tuple(self.items))

    def launch(self, kernel: Entry) -> None:
        kernel.function(*self.items)


def new_words() -> Words:
    return Words()


def words_of(values: list[int]) -> Words:
    words = Words()
    words.items = [as_word(value) for value in values]
    return words
