"""Kernel descriptors: the parameters of a call, packed for a C++ kernel's constructor."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from nnframe.core import dtypes
from nnframe.core.spec import Spec


class Descriptor(NamedTuple):
    """A descriptor names a kernel and lists the fields that its constructor reads, in order."""

    kernel: str
    fields: Sequence[Any]  # numbers, dtypes, text and nested sequences of them
    index_error: Callable[[int], Exception] | None = None

    def packed(self) -> bytes:
        return b"".join(_pack(self.fields))


def counted(items: Sequence[Any]) -> Sequence[Any]:
    """Prefix a sequence with its length."""
    return len(items), items


def floating(kernel: str, like: Spec, *fields: Any) -> Descriptor | None:
    """Describe a kernel that is built for float32 and float64. Return None for other dtypes."""
    if like.dtype not in (dtypes.float32, dtypes.float64):
        return None
    return Descriptor(kernel, (like.dtype.itemsize, *fields))


def _pack(fields: Sequence[Any]) -> Iterator[bytes]:
    for field in fields:
        if isinstance(field, int):
            yield struct.pack("q", field)
        elif isinstance(field, float):
            yield struct.pack("d", field)
        elif isinstance(field, dtypes.DType):
            yield struct.pack("q", dtypes.ALL.index(field))
        else:
            yield from _pack(counted(field.encode()) if isinstance(field, str) else field)
