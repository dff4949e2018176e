"""The programs of one compiled function, and the running of its segments."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from nnframe.compiler.capture.check import run_checked
from nnframe.compiler.capture.interpreter import interpret
from nnframe.compiler.capture.policy import History, profile_of
from nnframe.compiler.capture.program import CompiledSegment
from nnframe.compiler.replay import Arenas
from nnframe.core.modes import Deferral, current_thread, observers
from nnframe.core.runtime.segment import Segment
from nnframe.errors import TraceError, users_line

RETURN, FAILURE = "", "an exception"  # the causes for a segment's end that are no graph breaks
DEFAULT_CAPACITY = 128  # programs
MAX_LISTED = 64  # segments of one call
LONG_LOG = 400  # launches
MAX_YOUNG_OBJECTS = 100_000  # before the garbage collector runs, during a call with a long log

# A segment that has run: its program, or None for op by op; its steps; why and where it has ended.
Ran = tuple[CompiledSegment | None, int, str, str]


class _Call(Deferral):
    def __init__(self, cache: ProgramCache, is_backward: bool) -> None:
        Deferral.__init__(self, cache.tapes)
        self.cache, self.is_backward = cache, is_backward

    def run(self, segment: Segment, cause: str | None) -> None:
        self.cache.run(segment, cause, self.is_backward)


def _with_fewer_collections(call: Callable[..., Any], *args: Any) -> Any:
    """A long step's tape has no cycles, but outlives the collector's young generations. That would
    set off a collection of the whole heap every few dozen steps, which takes as long as several."""
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(MAX_YOUNG_OBJECTS)
        return call(*args)
    finally:
        if thresholds[0] != MAX_YOUNG_OBJECTS:  # or another thread has just raised it
            gc.set_threshold(*thresholds)


class ProgramCache:
    def __init__(self, capacity: int, check: bool, fullgraph: bool) -> None:
        self.capacity, self.check, self.fullgraph = capacity, check, fullgraph
        self.backward = partial(_backward_through, weakref.ref(self))
        self.clear()

    def clear(self) -> None:
        self.history, self.arenas = History(self.capacity), Arenas()
        self.programs: dict[int, list[CompiledSegment]] = {}  # by the length of their logs
        self.tapes: dict[int, Any] = {}
        self.latest: CompiledSegment | None = None  # the history knows that it was used last
        self.ran: list[Ran] = []
        self.ran_before: list[Ran] = []

    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        is_backward: bool = False,
    ) -> Any:
        """Call the function with its launches deferred, and run those before returning."""
        state = current_thread()
        if state.deferral is not None or state.recorder is not None or _must_run_eagerly():
            return function(*args, **kwargs)
        if self.ran and self.ran[0][1] > LONG_LOG and 0 < gc.get_threshold()[0] < MAX_YOUNG_OBJECTS:
            return _with_fewer_collections(self.call, function, args, kwargs, is_backward)
        if not is_backward:
            self._begin_call()
        deferral, cause = _Call(self, is_backward), FAILURE
        if state.grad and not is_backward:
            state.compiled_backward = self.backward  # which a backward pass inside takes back
        stack = state.stack
        try:
            state.set_stack(stack + (deferral,))  # noqa: RUF005 (which is quicker)
            result = function(*args, **kwargs)
            cause = RETURN
        finally:
            state.set_stack(stack)
            segment = deferral.segment
            if segment is not None:
                segment.flush(cause)
        return result

    def _begin_call(self) -> None:
        """Only the programs of the last two calls keep memory for their results."""
        if self.history.is_free_call_used:
            self.history.begin_call()
        for ran in self.ran_before:
            program = ran[0]
            if program is not None and program.loans and program not in [x[0] for x in self.ran]:
                program.end_loans()
        self.ran_before, self.ran = self.ran, []

    def run(self, segment: Segment, cause: str | None, is_backward: bool) -> None:
        if not segment.actions:
            return
        if cause is None or cause == FAILURE:  # where it has ended is a matter of chance
            return interpret(segment, segment.storages)
        if _must_run_eagerly():  # since some point inside the function
            return interpret(segment, segment.storages)
        results = []
        for slot in range(len(segment.specs)):
            storage = segment.storages[slot]
            if storage is not None and segment.specs[slot] is not None:
                results.append(slot)
        program = self._program_for(segment, results)
        if len(self.ran) < MAX_LISTED:
            self.ran.append((program, len(segment.actions), cause, cause and users_line()))
        if program is None:
            interpret(segment, segment.storages)
        elif self.check:
            run_checked(program, segment)
        else:
            program.run(segment)
        if self.fullgraph and cause and not is_backward:
            raise TraceError(f"compile: fullgraph=True allows no graph break, but {cause}.")

    def _program_for(self, segment: Segment, results: list[int]) -> CompiledSegment | None:
        for program in self.programs.get(len(segment.actions), ()):
            if program.matches(segment, results):
                if program is not self.latest:
                    self.history.use(program.digest)
                    self.latest = program
                changed = program.changed_numbers(segment)
                if not changed:
                    return program
                return self._compile(segment, results, program.digest, program.varying + changed)
        profile, self.latest = profile_of(segment, results), None
        for program in self.every_program():
            if program.digest == profile.digest:  # its plans are out of date
                self.history.drop(profile.digest, program.runs * profile.running)
                self._keep_chosen(without=profile.digest)
        if not self.history.wants(profile):
            return None
        return self._compile(segment, results, profile.digest, [])

    def _compile(
        self, segment: Segment, results: list[int], digest: int, varying: list[int]
    ) -> CompiledSegment | None:
        self._keep_chosen(without=digest)
        try:
            program = CompiledSegment(segment, results, varying, self.arenas)
        except (MemoryError, NotImplementedError):  # op by op it may fit, or will name the op
            self.history.drop(digest)
            return None
        program.digest = digest
        self.programs.setdefault(len(segment.actions), []).append(program)
        return program

    def every_program(self) -> list[CompiledSegment]:
        return [program for programs in self.programs.values() for program in programs]

    def _keep_chosen(self, without: int | None = None) -> None:
        programs, self.programs, self.latest = self.every_program(), {}, None
        for program in programs:
            if program.digest != without and program.digest in self.history.chosen:
                self.programs.setdefault(len(program.actions), []).append(program)
            else:
                program.end_loans()

    def load_history(self, state: dict[str, Any]) -> None:
        self.history.load_state_dict(state)
        self._keep_chosen()


def _must_run_eagerly() -> bool:
    return bool(observers) and True in [observer.runs_eagerly for observer in observers]


def _backward_through(
    reference: weakref.ref[ProgramCache], run: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    cache = reference()
    return run(*arguments) if cache is None else cache.call(run, arguments, {}, True)
