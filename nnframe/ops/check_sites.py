"""The lines that have called the ops which check values, for errors that are raised later.

Only `nnframe run` asks for them, and its deferral is told of each check that it would delay.
"""

from __future__ import annotations

from collections import deque
from types import CodeType

from nnframe.core.caching import call_cache
from nnframe.core.modes import current_thread
from nnframe.core.runtime.backend import backend_of
from nnframe.core.tensor import Tensor
from nnframe.errors import Error, users_site

Sites = deque[tuple[object, tuple[CodeType, int]]]  # each with its error's `check`

MAX_SITES = 1 << 12
deferred: Sites = deque(maxlen=MAX_SITES)  # of the host's ops that have not run yet
queued: Sites = deque(maxlen=MAX_SITES)  # of a GPU's latest ops
_are_wanted = False


def keep_sites(wanted: bool = True) -> None:
    global _are_wanted
    _are_wanted = wanted
    deferred.clear()
    queued.clear()
    call_cache.clear()  # noting a site is a step of a cached call


def note_site(check: object, operand: Tensor) -> None:
    """Note the user's line for a check of an operand, unless a failure is raised at once."""
    if _are_wanted:
        if backend_of(operand.device).is_asynchronous:
            _note(queued, check)
        elif current_thread().deferral is not None:
            announce_check()
            _note(deferred, check)


def announce_check() -> None:
    """Tell the deferral of an op that raises at once in eager mode."""
    if _are_wanted and current_thread().deferral is not None:
        _announce()


@call_cache.opaque
def _announce() -> None:
    if (deferral := current_thread().deferral) is not None:
        deferral.meets_check()


@call_cache.opaque
def _note(sites: Sites, check: object) -> None:
    scope = current_thread().scope
    if scope is None or scope.kind != "backward":  # which repeats the forward pass's checks
        sites.append((check, users_site()))


def _line(code: CodeType, offset: int) -> str:
    number = next(line for start, end, line in code.co_lines() if start <= offset < end)
    return f"{code.co_filename}:{number}"


def with_lines(error: Error, sites: Sites) -> Error:
    """Add the line that has caused the error, or all that have made the very same check."""
    places = dict.fromkeys(site for check, site in list(sites) if check == error.check)
    if lines := list(dict.fromkeys(_line(*place) for place in places)):
        error.add_note(f"The op was called at {', or at '.join(lines)}.")
    return error
