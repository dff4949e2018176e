"""The Trainer's compiled steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe.compiler.capture.cache import DEFAULT_CAPACITY, ProgramCache
from nnframe.distributed import rank, world_size


class CompiledStep:
    """Calls `function(*fixed, *args)`.

    A program may round otherwise than eager mode, so which segments are compiled is state.
    """

    def __init__(self, function: Callable[..., Any], fixed: tuple[Any, ...], enabled: bool) -> None:
        self._function, self._fixed, self._enabled = function, fixed, enabled
        self.cache = ProgramCache(DEFAULT_CAPACITY, False, False)

    def __call__(self, *args: Any) -> Any:
        if not self._enabled:
            return self._function(*self._fixed, *args)
        return self.cache.call(self._function, self._fixed + args, {})

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.cache.history.state_dict(), "ranks": world_size()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Format 1 has no history, and rank 0's does not fit other shares of the batches."""
        if "history" in state and not rank() and state["ranks"] == world_size():
            self.cache.load_history(state["history"])
