"""Kernel descriptors: the parameters of a call, packed for a C++ kernel's constructor."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnframe.core import dtypes
from nnframe.core.spec import Spec

_NESTED = tuple, list


class Descriptor(NamedTuple):
    """A descriptor names a kernel and lists the fields that its constructor reads, in order."""

    kernel: str
    fields: Sequence[Any]  # numbers, dtypes, text, packed fields, and sequences of those
    index_error: Callable[[int], Exception] | None = None

    def packed(self) -> bytes:
        return pack(self.fields)


def counted(items: Sequence[Any]) -> Sequence[Any]:
    """Prefix a sequence with its length."""
    return len(items), items


def floating(kernel: str, like: Spec, *fields: Any) -> Descriptor | None:
    """Describe a kernel that is built for float32 and float64. Return None for other dtypes."""
    if like.dtype not in (dtypes.float32, dtypes.float64):
        return None
    return Descriptor(kernel, (like.dtype.itemsize, *fields))


def pack(fields: Sequence[Any]) -> bytes:
    words: list[int] = []
    _flatten(fields, words)
    return struct.pack(f"{len(words)}q", *words)


def _flatten(fields: Sequence[Any], words: list[int]) -> None:
    for field in fields:
        if isinstance(field, int):
            words.append(field)
        elif isinstance(field, _NESTED):
            _flatten(field, words)
        elif isinstance(field, bytes):
            words += memoryview(field).cast("q")
        elif isinstance(field, float):
            words += struct.unpack("q", struct.pack("d", field))
        elif isinstance(field, dtypes.DType):
            words.append(dtypes.REAL.index(field))
        else:
            _flatten(counted([*field.encode()]) if isinstance(field, str) else field, words)
