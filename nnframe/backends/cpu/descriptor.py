"""How a call is described to a C++ kernel's constructor."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from nnframe.core import dtypes
from nnframe.core.spec import Spec


class Descriptor(NamedTuple):
    """A kernel's name, and what its constructor reads, in that order."""

    kernel: str
    fields: Sequence[Any]  # numbers, dtypes, text and nested sequences of them
    index_error: Callable[[int], Exception] | None = None

    def packed(self) -> bytes:
        return b"".join(_words(self.fields))


def counted(items: Sequence[Any]) -> Sequence[Any]:
    """A sequence whose length the constructor cannot know."""
    return len(items), items


def floating(kernel: str, like: Spec, *fields: Any) -> Descriptor | None:
    """For a kernel that is built for float32 and for float64."""
    if like.dtype not in (dtypes.float32, dtypes.float64):
        return None
    return Descriptor(kernel, (like.dtype.itemsize, *fields))


def _words(fields: Sequence[Any]) -> Iterator[bytes]:
    for field in fields:
        if isinstance(field, int):
            yield struct.pack("q", field)
        elif isinstance(field, float):
            yield struct.pack("d", field)
        elif isinstance(field, dtypes.DType):
            yield struct.pack("q", dtypes.ALL.index(field))
        else:
            yield from _words(counted(field.encode()) if isinstance(field, str) else field)
