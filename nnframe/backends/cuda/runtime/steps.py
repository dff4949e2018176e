"""One call of a routine as data: a frame of 64-bit cells, and what to add to some of them."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

MAX_ARITY = 16  # of a C function
MAX_CELLS = 4200  # of a frame, which is copied to the stack


@dataclass(frozen=True, slots=True)
class Word:
    """A value that is known only at launch, plus an offset.

    A `source` from 0 up is an index into the launch's words. The others are listed below.
    """

    source: int
    offset: int = 0

    def __add__(self, offset: int) -> Word:
        return Word(self.source, self.offset + offset)


FRAME = Word(-1)  # the address of the step's own frame
STREAM = Word(-2)  # the current stream
IS_PROGRAMMATIC = Word(-3)  # 1 if that stream uses programmatic dependent launch, otherwise 0
RESULT_ADDRESS = Word(-4)  # where a step can store a value for later ones
RESULT = Word(-5)  # that value

# A list is an array in the frame, and is passed by its address. Bytes fill whole cells.
Argument: TypeAlias = "int | Word | bytes | list[Argument]"


class Step(NamedTuple):
    function: Callable[..., object]
    address: int  # of a C function from `library.declarer`; 0 for a Python function
    arity: int  # the frame's first cells are the arguments
    frame: bytes
    patches: tuple[tuple[int, int], ...]  # (a cell, the source of the value to add to it)


def c_step(function: Callable[..., object], *arguments: Argument) -> Step:
    """Describe a call of a C function that takes integers and pointers, and returns a status."""
    step = python_step(function, *arguments)
    if step.arity > MAX_ARITY or len(step.frame) > 8 * MAX_CELLS:
        raise ValueError(f"{function.__name__} has more arguments than a launch can pass.")
    return step._replace(address=ctypes.cast(function, ctypes.c_void_p).value or 0)  # type: ignore[arg-type]


def python_step(function: Callable[..., object], *arguments: Argument) -> Step:
    frame, patches = bytearray(), []
    arrays: list[tuple[int | None, list[Argument]]] = [(None, list(arguments))]
    for pointer, array in arrays:  # which grows, as the arrays in each are found
        if pointer is not None:
            struct.pack_into("Q", frame, 8 * pointer, len(frame))
        for value in array:
            cell = len(frame) // 8
            if isinstance(value, list):
                arrays.append((cell, value))
                value = FRAME
            if isinstance(value, Word):
                patches.append((cell, value.source))
                value = value.offset
            frame += value if isinstance(value, bytes) else struct.pack("Q", value % 2**64)
    return Step(function, 0, len(arguments), bytes(frame), tuple(patches))
