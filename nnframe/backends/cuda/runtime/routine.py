"""A list of C calls with their arguments laid out in advance, in plain Python.

Where nnframe is compiled, routine.pyx takes this module's place. recording.py builds the steps.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from nnframe.backends.cuda.runtime.device import get_current_stream, thread_context
from nnframe.backends.cuda.runtime.steps import Step

_programmatic_stream: int | None = None


def set_programmatic_stream(stream: int | None) -> None:
    """Name the stream on which `steps.IS_PROGRAMMATIC` is 1."""
    global _programmatic_stream
    _programmatic_stream = stream


class Routine:
    """A launch on `count` words that runs its steps on the current stream, holding `lock`.

    `enter` returns None if the right device is current, or else a context in which it is. `owner`
    keeps alive what the steps point to.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        count: int,
        lock: AbstractContextManager[Any] | None = None,
        enter: Callable[[], AbstractContextManager[Any] | None] | None = None,
        owner: object = None,
    ) -> None:
        self.steps, self.count, self.lock, self.enter = steps, count, lock, enter
        self.owner = owner

    def __call__(self, *words: int) -> None:
        if len(words) != self.count:
            raise TypeError(f"this launch takes {self.count} words, but got {len(words)}.")
        with (self.enter and self.enter()) or nullcontext(), self.lock or nullcontext():
            thread_context.is_bound  # noqa: B018 (a thread's first access binds it)
            stream, result = get_current_stream().ptr, ctypes.c_uint64()
            shared = ctypes.addressof(result), stream == _programmatic_stream, stream
            for step in self.steps:
                frame = (ctypes.c_uint64 * (len(step.frame) // 8)).from_buffer_copy(step.frame)
                values = (*words, result.value, *shared, ctypes.addressof(frame))
                for cell, source in step.patches:
                    frame[cell] += values[source]
                step.function(*frame[: step.arity])
