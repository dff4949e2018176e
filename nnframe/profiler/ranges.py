"""Stretches of a program that the user names."""

from __future__ import annotations

import threading
import time
from contextlib import ContextDecorator
from typing import Self

from nnframe.core.modes import flush_deferred
from nnframe.profiler.events import Event

listeners: list[list[Event]] = []  # the ranges of each profile that is recording


class record_function(ContextDecorator):
    """Name a block or a function in the profiles that are recording, if there are any."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args
        self._start: float | None = None

    def _recreate_cm(self) -> Self:
        """Give each call of a decorated function a start of its own."""
        return type(self)(self.name, self.args)

    def __enter__(self) -> Self:
        if listeners:
            flush_deferred("a profiled range starts")
            self._start = time.perf_counter() * 1e6
        return self

    def __exit__(self, *error: object) -> None:
        start, self._start = self._start, None
        if start is not None:
            flush_deferred("a profiled range ends")
            length = time.perf_counter() * 1e6 - start
            for events in listeners:
                events.append(Event(self.name, start, threading.get_ident(), length, length))
