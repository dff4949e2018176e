"""Tests for plain eager mode, where an op may take a shortcut that no compiler need know."""

from __future__ import annotations

from nnframe.core.modes import current_thread
from nnframe.core.runtime.backend import backend_of
from nnframe.core.tensor import Tensor


def is_unwatched() -> bool:
    """Return whether no trace, log or interceptor sees this thread's ops."""
    state = current_thread()
    return state.recorder is None and state.deferral is None and state.interceptor is None


def launches_one_by_one(x: Tensor) -> bool:
    """Return whether each op on `x` costs a launch, with no trace or interceptor to see it.

    The compiler, the exporter and the other modes then need no rules for such a form.
    """
    if x._is_wrapper or not is_unwatched():
        return False
    return backend_of(x._spec.device).has_costly_launches
