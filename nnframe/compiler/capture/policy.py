"""When to compile a segment: at once in the first calls, and later when that is likely to pay.

Known ops on new sizes are compiled at once only if those sizes come twice in a row. Otherwise a
segment is compiled once its eager runs have cost about what compiling will. The costs are
estimates from the log, and never timings, so that a run that is repeated or resumed makes the same
choices, and rounds alike.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nnframe.core.runtime.backend import Call, backend_of
from nnframe.core.runtime.plan import Plan, device_of
from nnframe.core.runtime.segment import Segment

FREE_CALLS = 3  # the calls whose new segments are compiled at first sight
MAX_CANDIDATES = 4096

# Rough figures in microseconds, on which only the moment of compiling depends.
COMPILING, LAUNCHING, LOGGING = 150.0, 3.0, 1.5  # for each op
BYTES_PER_MICROSECOND = {False: 1e4, True: 1e6}  # by whether the device is asynchronous


class Profile(NamedTuple):
    """An estimate of some launches."""

    digest: int  # the same in every process
    outline: int  # a digest of the ops alone, which launches of other sizes share
    running: float
    compiling: float


@lru_cache(maxsize=1 << 10)
def _digest_of(value: Hashable) -> int:
    return zlib.crc32(re.sub("0x[0-9a-f]+", "", repr(value)).encode())


def _profile_of_calls(calls: Sequence[Call]) -> Profile:
    running, digest, outline = 0.0, 0, 0
    for call in calls:
        specs = call.inputs + call.outputs
        speed = BYTES_PER_MICROSECOND[backend_of(device_of(*specs)).is_asynchronous]
        running += LAUNCHING + sum([spec.nbytes for spec in specs]) / speed
        outline = zlib.crc32(call.op.name.encode(), outline)
        layouts = [(spec.shape, spec.strides, _digest_of(spec.dtype)) for spec in specs]
        digest = hash((digest, outline, _digest_of(call.attrs), *layouts))
    return Profile(digest, outline, running, COMPILING * len(calls))


def profile_of(segment: Segment, results: Sequence[int]) -> Profile:
    """Return the estimate of a segment's log."""
    actions = segment.actions
    for action in actions:
        if action.profile is None:
            is_plan = isinstance(action, Plan)
            calls = [action.call] if is_plan else [x.call for x in action.traced.instructions]
            action.profile = _profile_of_calls(calls)
    digests, outlines, running, compiling = zip(*[action.profile for action in actions])
    digest = hash((*digests, segment.operands.digest(), *results))
    return Profile(digest, hash(outlines), sum(running), sum(compiling))


class History:
    """Which segments are compiled, and what the others have cost so far, by their digests."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.free_calls, self.is_free_call_used = FREE_CALLS, False
        self.chosen: dict[int, None] = {}  # the one that was used longest ago comes first
        self.spent: dict[int, float] = {}  # likewise
        self.outlines: set[int] = set()  # of the segments that were compiled for free
        self.patience = 1.0  # the share of compiling's cost that eager runs must reach first
        self.overhead = 0.0  # of logging and compiling, in eager runs of the segments concerned

    def begin_call(self) -> None:
        if self.is_free_call_used:
            self.free_calls, self.is_free_call_used = self.free_calls - 1, False

    def use(self, digest: int) -> None:
        self.chosen.pop(digest, None)
        self.chosen[digest] = None

    def wants(self, profile: Profile) -> bool:
        """Count a run of a segment that has no program, and return whether to compile it now."""
        digest = profile.digest
        if digest not in self.chosen:
            is_new = profile.outline not in self.outlines or self.is_free_call_used
            is_repeated = next(reversed(self.spent), None) == digest
            spent = self.spent.pop(digest, 0.0) + profile.running
            if self.free_calls and len(self.chosen) < self.capacity and (is_new or is_repeated):
                self.is_free_call_used = True
                self.outlines.add(profile.outline)
            elif spent < self.patience * profile.compiling + profile.running:
                self.spent[digest] = spent
                self.overhead += profile.compiling * LOGGING / COMPILING / profile.running
                if len(self.spent) > MAX_CANDIDATES:
                    del self.spent[next(iter(self.spent))]
                return False
            else:
                self.overhead += profile.compiling / profile.running
        self.use(digest)
        if len(self.chosen) > self.capacity:
            del self.chosen[next(iter(self.chosen))]
        return True

    def drop(self, digest: int, credit: float = 0.0) -> None:
        """Make a segment earn its program again, starting from `credit`."""
        self.chosen.pop(digest, None)
        self.spent[digest] = credit

    def state_dict(self) -> dict[str, Any]:
        return {
            "free calls": [self.free_calls, self.is_free_call_used],
            "compiled": list(self.chosen),
            "outlines": sorted(self.outlines),
            "spent": [list(pair) for pair in self.spent.items()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.free_calls, self.is_free_call_used = state["free calls"]
        self.chosen, self.spent = dict.fromkeys(state["compiled"]), dict(state["spent"])
        self.outlines = set(state["outlines"])
