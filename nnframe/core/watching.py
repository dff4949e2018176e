"""The one place where the profiler, the NaN finder and their like meet each launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from nnframe.core import settings
from nnframe.core.kernel import Call, Kernel
from nnframe.core.mode import mode, using
from nnframe.core.op import Op
from nnframe.core.origin import Origin, here

if TYPE_CHECKING:
    from nnframe.core.tape import OpNode
    from nnframe.core.tensor import Tensor


class Event(NamedTuple):
    op: Op
    attrs: Any
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    kernel: Kernel
    origin: Origin

    @property
    def call(self) -> Call:
        inputs, outputs = (tuple(x._spec for x in side) for side in (self.inputs, self.outputs))
        return Call(self.op, self.attrs, inputs, outputs, settings.current)


class Watcher:
    """Inside its `with` block, it sees the launches of all threads."""

    splits = True  # a compiled program runs launch by launch, so that it sees those too
    unfolds = False  # a compiled function runs eagerly

    def see(self, event: Event, launch: Callable[[], object]) -> None:
        """It has to call `launch`. The ops that it runs itself are not watched."""
        launch()

    def taped(self, node: OpNode) -> None:
        """An op has been put on the tape."""

    def __enter__(self) -> Self:
        watchers.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        watchers.remove(self)


watchers: list[Watcher] = []


def unwatched() -> Any:
    """A block for the library's own looks at tensors, which leave no mark anywhere."""
    return using(watched=False, grad=False, casts=None, interceptor=None, recorder=None)


def show(event: Event, launch: Callable[[], object]) -> None:
    for watcher in tuple(watchers) if mode.watched else ():
        launch = partial(watcher.see, event, launch)
    with unwatched():
        launch()


def origin_of(op: str) -> Origin | None:
    """For a node of the tape that is no op's, if a watcher or a trace may ask for it."""
    return here()._replace(op=op) if watchers or mode.recorder is not None else None
