"""Compiling a program's training steps without a decorator.

From the end of one optimizer step to the end of the next, the main thread's ops are deferred, as
inside `nf.compile`. Logging ops costs time that only a replay wins back. So a step that turns out
not to repeat goes on in eager mode, and after a few of those, ever more steps are left alone.

Steps of many shapes do repeat, but cost much to compile. That cost is a debt, which rests in eager
mode pay off, so that it adds only a small share to the time of the steps so far.
"""

from __future__ import annotations

import atexit
import os
import sys
import traceback

from nnframe.compat.launcher.handlers import may_be_caught
from nnframe.compiler.capture.cache import DEFAULT_CAPACITY, RETURN, ProgramCache
from nnframe.compiler.capture.interpreter import interpret
from nnframe.core.modes import Autocast, Deferral, current_thread, using
from nnframe.core.runtime.segment import Segment
from nnframe.errors import Error
from nnframe.ops import check_sites

# A segment is a hit if it has come before, and is long enough to gain from a replay.
MIN_OPS = 6
MAX_REMEMBERED = 2 * DEFAULT_CAPACITY  # segments
MAX_DEFICIT = 16  # misses beyond the hits, at which a step goes on in eager mode
# A log keeps its inputs alive, so it may not grow far beyond a step, as in an evaluation it would.
MIN_LOG, MAX_LOG = 256, 1 << 15  # ops
FIRST_CREDIT, MAX_CREDIT = 3, 32  # steps that may miss before a rest
FIRST_REST, MAX_REST = 16, 1024  # steps in eager mode
# These are in the time of one eager step.
MAX_DEBT = 8.0
ALLOWANCE, SAVING = 1 / 12, 1 / 4  # what any step pays off, and what a replay is taken to add
PATIENCE = 1 / 8  # see `History`; it is small, since the debt limits what is compiled in vain
STEPS_PER_CALL = 16  # to the cache, which frees what the programs of earlier calls hold

LATE = (
    "nnframe run defers the ops of a training step, so their errors are raised late. "
    "With nnframe run --eager, the traceback ends at the op."
)


class Capture(Deferral):
    """The main thread's deferral, whose `end_step` is called after each optimizer step."""

    def __init__(self) -> None:
        self.cache = ProgramCache(
            DEFAULT_CAPACITY, os.getenv("NNFRAME_CHECK_COMPILE") == "1", False
        )
        Deferral.__init__(self, self.cache.tapes)
        self.history = self.cache.history
        self.history.patience = PATIENCE
        self.is_paused, self.max_steps = True, MIN_LOG
        self.seen: dict[int, None] = {}  # digests of logs, the oldest first
        self.credit, self.rest, self.next_rest = FIRST_CREDIT, 0, FIRST_REST
        self.steps, self.debt = 0, 0.0
        # The tally of this step.
        self.balance = 0  # hits less misses
        self.in_hits = self.in_misses = self.longest = 0  # ops
        self.overhead = 0.0  # in the time of one eager op
        atexit.register(self._at_exit)

    def run(self, segment: Segment, cause: str | None) -> None:
        count = len(segment.actions)
        if not count:
            return
        if count > self.longest:
            self.longest = count
        try:
            if self._is_hit(segment, count):
                self.cache.run(segment, cause, False)
                if self.history.overhead:
                    self.overhead += count * self.history.overhead
                    self.history.overhead = 0.0
            else:
                interpret(segment, segment.storages)
        except Error as error:
            check_sites.with_lines(error, check_sites.deferred).add_note(LATE)
            raise
        finally:
            check_sites.deferred.clear()

    def meets_check(self) -> None:
        """Go on in eager mode if the program may catch the error, which then has to be on time."""
        if may_be_caught():
            if self.segment is not None:
                self.segment.flush("an error may be caught")
            self.is_paused = True
            self.thread.set_stack(self.thread.stack)

    def _is_hit(self, segment: Segment, count: int) -> bool:
        """Enter a segment in the tally, and pause if the step has stopped looking like the last."""
        if MIN_OPS <= count < self.max_steps:
            digest = hash((segment.operands.digest(), *segment.actions))
            if digest in self.seen and not self.is_paused:
                self.balance += 1
                self.in_hits += count
                return True
            self.seen[digest] = None
            if len(self.seen) > MAX_REMEMBERED:
                del self.seen[next(iter(self.seen))]
        self.balance -= 1
        self.in_misses += max(count, MIN_OPS)
        if count >= self.max_steps or self.balance < -MAX_DEFICIT:
            self.is_paused = True
        return False

    def end_step(self) -> None:
        state = current_thread()
        if state is not self.thread:
            return
        others = state.stack
        if self.rest and not others:
            self.rest -= 1
            return
        if others and others[0] is self:
            others = others[1:]
        if others and not all(isinstance(mode, Autocast) for mode in others):
            return  # the program compiles or transforms this step itself
        if self.segment is not None:
            self.segment.flush(RETURN)
        if self.longest:
            self._judge_step()
        self.steps += 1
        is_call_over = self.steps % STEPS_PER_CALL == 0 or self.history.is_free_call_used
        if state.deferral is self and not (self.rest or is_call_over):
            return
        self.is_paused = True
        state.set_stack(others)
        if self.rest:
            self.rest -= 1
            return
        with using(grad=False):
            self.cache.call(tuple, (), {})
        self.is_paused = False
        state.set_stack((self, *others))

    def _judge_step(self) -> None:
        was_cut = self.longest >= self.max_steps
        if was_cut and self.max_steps < MAX_LOG:
            self.max_steps = min(4 * self.max_steps, MAX_LOG)
        elif self.in_hits > self.in_misses:
            self.credit += self.credit < MAX_CREDIT
            self.debt -= ALLOWANCE if self.overhead else ALLOWANCE + SAVING
        elif self.credit > 1:
            self.credit -= 1
        else:
            self.credit, self.rest = FIRST_CREDIT, self.next_rest
            self.next_rest = min(2 * self.next_rest, MAX_REST)
        if self.overhead:  # a step that was only replayed starts no rest
            was_in_debt = self.debt > MAX_DEBT  # or the program just compiled may be the last
            self.debt += self.overhead / (self.in_hits + self.in_misses)
            if was_in_debt:
                self.rest, self.debt = max(self.rest, round(self.debt / ALLOWANCE)), 0.0
        if not was_cut and (self.max_steps > MIN_LOG or 2 * self.longest > MIN_LOG):
            # It shrinks slowly, as two optimizers make long and short steps in turn.
            wanted = max(MIN_LOG, 2 * self.longest, self.max_steps - self.max_steps // 8)
            self.max_steps = min(wanted, MAX_LOG)
        self.balance = self.in_hits = self.in_misses = self.longest = 0
        self.overhead = 0.0

    def _at_exit(self) -> None:
        """Run the last ops. Python would report their error, but exit with the status 0."""
        self.is_paused = True
        self.thread.set_stack(self.thread.stack)
        try:
            if self.segment is not None:
                self.segment.flush(RETURN)
        except Error:
            traceback.print_exc()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)
