"""Recording a launch, so that its later runs need no Python.

A kernel's launch is a Python function of its words, which reorders them, adds offsets and calls
other launches. Run once on symbolic `Word`s, it leaves a flat list of steps: a `Routine`. So it
must issue the same steps each time, and take a word that it is given as nonzero. A part that needs
the real values is marked `in_python`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from nnframe.backends.cuda import device_count
from nnframe.backends.cuda.runtime.device import current_device, on_device
from nnframe.backends.cuda.runtime.routine import Routine
from nnframe.backends.cuda.runtime.steps import Step, Word, python_step

Launch = Callable[..., None]
Lock = AbstractContextManager[Any]


class _Recording(threading.local):
    steps: list[Step] | None = None
    locks: list[Lock]


class _AllOf:
    """Holds several locks, which all threads take in one order."""

    def __init__(self, locks: Iterable[Lock]) -> None:
        self.locks = sorted(locks, key=id)

    def __enter__(self) -> None:
        with ExitStack() as taken:
            for lock in self.locks:
                taken.enter_context(lock)
            self.taken = taken.pop_all()

    def __exit__(self, *error: object) -> None:
        self.taken.close()


_recording = _Recording()


def issue(*steps: Step, lock: Lock | None = None) -> None:
    """Run steps on the current stream, or add them to the recording that is under way."""
    if _recording.steps is None:
        Routine(steps, 0, lock)()
        return
    if lock is not None:
        _recording.locks.append(lock)
    _recording.steps += steps


def in_python(launch: Launch) -> Launch:
    """Make a function one step of a recording, which runs again at each launch."""

    def step(*words: int) -> None:
        if _recording.steps is None:
            launch(*words)
        else:
            issue(python_step(launch, *words))

    return step


def record(launch: Callable[..., object], count: int) -> Routine:
    """Return a routine that does what `launch` does with `count` words, on the current device."""
    index = current_device()
    steps = _recording.steps = []
    _recording.locks = []
    try:
        launch(*map(Word, range(count)))
    finally:
        _recording.steps = None
    locks = set(_recording.locks)
    lock = _AllOf(locks) if len(locks) > 1 else next(iter(locks), None)

    def enter() -> on_device | None:
        return None if current_device() == index else on_device(index)

    return Routine(steps, count, lock, enter if device_count() > 1 else None, launch)


def recorded(launch: Launch) -> Launch:
    """Record a launch at its first run. This is for the parts of one that is `in_python`."""
    routine: Routine | None = None

    def run(*words: int) -> None:
        nonlocal routine
        routine = routine or record(launch, len(words))
        routine(*words)

    return run
