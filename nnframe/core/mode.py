"""What each thread is doing: building a tape or not, launching or recording."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from nnframe.core.casts import Casts
    from nnframe.core.plan import Plan
    from nnframe.core.spec import Spec
    from nnframe.core.storage import Storage
    from nnframe.core.tensor import Tensor


class Recorder(Protocol):
    """Takes the place of the back ends while a function is traced."""

    def allocate(self, spec: Spec) -> Storage:
        """A storage that has no memory yet."""

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Note a launch instead of making it."""

    def enters(self, module: Any) -> None:
        """A module is about to run, so its attributes matter."""

    def touches_grad(self, tensor: Tensor, sets: bool) -> None:
        """A tensor's `.grad` is about to be read or set."""

    def sets_requires_grad(self, tensor: Tensor) -> None:
        """A tensor is about to be frozen or thawed."""

    def before_replay(self, prepare: Callable[[], Any]) -> None:
        """Call `prepare` before each replay; the trace holds while it returns the same value."""


class Mode(threading.local):
    grad: bool = True
    recorder: Recorder | None = None
    casts: Casts | None = None  # set inside `autocast`
    watched: bool = True  # False during a watcher's own work
    interceptor: Callable[..., Any] | None = None  # takes the calls of `apply`
    rebinding: Callable[[Any], None] | None = None  # hears of a module or tensor before it is set


mode = Mode()


class using:
    """Set fields of this thread's mode for the length of a block."""

    __slots__ = ("before", "values")

    def __init__(self, **values: Any) -> None:
        self.values = values

    def __enter__(self) -> None:
        self.before: dict[str, Any] = {}
        for name, value in self.values.items():
            self.before[name] = getattr(mode, name)
            setattr(mode, name, value)

    def __exit__(self, *error: object) -> None:
        vars(mode).update(self.before)
