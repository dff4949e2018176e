"""Compiling a step where that works and pays, and running it eagerly elsewhere."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from typing import Any

from nnframe._utils.pytree import children
from nnframe.compiler.capture.compiled import Compiled, compile, is_unfolded
from nnframe.compiler.capture.signature import signature
from nnframe.core.tensor import Tensor
from nnframe.distributed import rank, world_size
from nnframe.errors import SparseError, TraceError, TraceWarning

MAX_PROGRAMS = 8  # each takes time to trace, and holds its own memory


class CompiledIfPossible:
    """Calls `function(*fixed, batch, *options)`. The first few forms of the call are compiled.

    Compiled results may differ from eager ones in the last bit, so those choices are state.
    """

    def __init__(self, function: Callable[..., Any], fixed: tuple[Any, ...], enabled: bool) -> None:
        self._function, self._fixed, self._enabled = function, fixed, enabled
        self._programs: dict[Hashable, Compiled] = {}
        self._containers = [x for x in fixed if children(x) is not None]  # such as a dataclass
        self._chosen: list[str] = []
        self._failed = self._warned = False

    def __call__(self, batch: Any, *options: Hashable) -> Any:
        """Run one call. The arguments are walked only once, as a small GPU step takes 30 µs."""
        args = (*self._fixed, batch, *options)
        tensors: list[Tensor] = []
        if self._enabled and not self._failed and not is_unfolded():
            try:
                state = [signature(self._containers, tensors)] if self._containers else []
                if program := self._programs.get(key := (signature(batch, tensors), options)):
                    return program._call(state, tensors, args, {})
                if self._choose(repr(key)):
                    self._programs[key] = compile(self._function)
                    with warnings.catch_warnings(action="error", category=TraceWarning):
                        return self._programs[key]._call(state, tensors, args, {})
            except (TraceError, TraceWarning, SparseError) as reason:
                self._failed, self._programs = True, {}
                self._notify(f"this model runs eagerly, as it cannot be compiled: {reason}")
        return self._function(*args)

    def _choose(self, key: str) -> bool:
        if key not in self._chosen and len(self._chosen) < MAX_PROGRAMS:
            self._chosen.append(key)
        if key not in self._chosen:
            self._notify(
                f"batches come in more than {MAX_PROGRAMS} forms, and the later ones run eagerly. "
                "To compile all, pad to a few shapes, and leave text and Python numbers out."
            )
        return key in self._chosen

    def _notify(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"Trainer: {message}\n  compile=False silences this.", stacklevel=3)

    def state_dict(self) -> dict[str, Any]:
        return {"chosen": list(self._chosen), "failed": self._failed, "ranks": world_size()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if rank() or state.get("ranks", 1) != world_size():
            return  # those choices were made for other shares of the batches
        self._chosen, self._failed = list(state["chosen"]), state["failed"]
        self._programs = {k: x for k, x in self._programs.items() if repr(k) in self._chosen}
