"""`profile`, which records the steps that its schedule picks."""

from __future__ import annotations

import gzip
import json
import os
import socket
import time
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path
from typing import Any, Self

from nnframe import cuda
from nnframe._utils.atomic_files import PathLike, replacing
from nnframe.diagnostics import profiler as diagnostics
from nnframe.errors import ArgumentError, refuse
from nnframe.profiler import ranges
from nnframe.profiler.events import Event, EventList, nested
from nnframe.profiler.schedules import ProfilerAction, Schedule

_RECORDING = ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE


class ProfilerActivity(Enum):
    CPU = 0
    XPU = 1
    CUDA = 2


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * cuda.is_available()}


class _Launches(diagnostics.profile):
    """This hands each timed launch on, and keeps no totals of its own."""

    def __init__(self, report: Callable[[diagnostics.Span], None]) -> None:
        super().__init__()
        self.report = report

    def _count(self, span: diagnostics.Span) -> None:
        self.report(span)


class profile:
    """Record the launches and the named ranges of a block, on every device.

    With a `schedule`, `step()` ends each step, and `on_trace_ready` gets this after each cycle.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Schedule | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: object = None,
        acc_events: bool = False,
    ) -> None:
        refuse("profile", experimental_config=experimental_config)
        self.activities = set(activities or supported_activities())
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.record_shapes, self.profile_memory = record_shapes, profile_memory
        self.with_stack, self.with_flops = with_stack or with_modules, with_flops
        self.step_num, self.current_action = 0, ProfilerAction.NONE
        self._events: list[Event] | None = None
        self._launches: _Launches | None = None  # while it records
        self._step: ranges.record_function | None = None

    def _note(self, span: diagnostics.Span) -> None:
        event = Event(span.name, span.start * 1e6, span.thread, device=span.device)
        length, written = span.totals.seconds * 1e6, span.written * self.profile_memory
        if span.device == "cpu":
            event.cpu_time_total = event.self_cpu_time_total = length
            event.self_cpu_memory_usage = written
        else:
            event.self_device_time_total, event.self_device_memory_usage = length, written
        event.flops = span.totals.flops * self.with_flops
        event.input_shapes = [list(shape) for shape in span.shapes if self.record_shapes]
        event.stack = [f"{span.line}: {span.layer}"] * self.with_stack
        assert self._events is not None
        self._events.append(event)

    def _begin_step(self) -> None:
        self.current_action = self.schedule(self.step_num) if self.schedule else _RECORDING[0]
        if self.current_action not in _RECORDING:
            return self._end_cycle()
        if self._launches is None:
            self._events = self._events if self.acc_events and self._events else []
            self._launches = _Launches(self._note).__enter__()
            ranges.listeners.append(self._events)
        if self.schedule:
            self._step = ranges.record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def _end_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            step.__exit__()

    def _end_cycle(self) -> None:
        launches, self._launches = self._launches, None
        if launches is not None:
            ranges.listeners[:] = [x for x in ranges.listeners if x is not self._events]
            launches.__exit__()
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def start(self) -> None:
        self._begin_step()

    def step(self) -> None:
        self._end_step()
        self.step_num += 1
        if self.current_action is ProfilerAction.RECORD_AND_SAVE:
            self._end_cycle()
        self._begin_step()

    def stop(self) -> None:
        try:
            self._end_step()
        finally:
            self._end_cycle()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def events(self) -> EventList:
        """Return what the last cycle recorded, or with `acc_events` all of them."""
        if self._events is None:
            raise ArgumentError("profile: no step has been recorded yet. Check the schedule.")
        return nested(self._events)

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0
    ) -> EventList:
        events = self.events()
        for event in (x for x in events if x.name.startswith("ProfilerStep#")):
            event.name = "ProfilerStep*"
        return events.key_averages(group_by_input_shape, group_by_stack_n)

    def export_chrome_trace(self, path: PathLike) -> None:
        """Write a timeline that https://ui.perfetto.dev opens. A path in .gz gets it compressed."""
        entries: list[dict[str, Any]] = []
        tracks: dict[str, int] = {}
        free_at: dict[str, float] = {}  # a GPU starts on an op after the last one
        for x in self.events():
            track, start, length = f"thread {x.thread}", x.start, x.cpu_time_total
            if x.device not in ("", "cpu"):
                track, length = x.device, x.device_time_total
                start = max(start, free_at.get(track, 0))
                free_at[track] = start + length
            place = {"pid": os.getpid(), "tid": tracks.setdefault(track, len(tracks) + 1)}
            kind = {"ph": "X", "cat": "op" if x.device else "user_annotation", "name": x.name}
            details = {"Input Dims": x.input_shapes, "Call stack": x.stack, "flops": x.flops}
            entries.append({**kind, **place, "ts": start, "dur": length, "args": details})
        entries += [
            {"ph": "M", "name": "thread_name", "pid": os.getpid(), "tid": i, "args": {"name": name}}
            for name, i in tracks.items()
        ]
        text = json.dumps({"traceEvents": entries}).encode()
        with replacing(path) as file:
            file.write(gzip.compress(text) if os.fspath(path).endswith(".gz") else text)


def tensorboard_trace_handler(
    dir_name: PathLike, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """Return an `on_trace_ready` that writes each cycle's timeline to a new file in this folder."""

    def export(profiler: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json" + ".gz" * use_gzip
        profiler.export_chrome_trace(Path(dir_name, name))

    return export
