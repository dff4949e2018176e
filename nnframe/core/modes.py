"""The stack of dispatch modes: everything that changes or observes what an op does.

Each thread has its own stack, above the modes that all threads share. From the top of `apply` down:

    Autocast      marked functions cast their operands
    Interceptor   gets each call of `apply`, above the tape
    Recorder      takes the back ends' place, below the tape
    Deferral      is the recorder of `nf.compile`, which only puts launches off
    Batching      is the recorder of `vmap`, which launches for all samples at once
    Observer      wraps each launch, in all threads

A `RebindListener` is told when a tensor is replaced, and a `BackwardListener` of backward passes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar, cast

from nnframe.core.runtime.capi import PerThread

if TYPE_CHECKING:
    from nnframe.core.caching.call_cache import Builder
    from nnframe.core.dtypes import DType
    from nnframe.core.node import Node
    from nnframe.core.op import Op
    from nnframe.core.runtime.backend import Kernel
    from nnframe.core.runtime.plan import Plan
    from nnframe.core.runtime.segment import Segment
    from nnframe.core.scope import Origin, Scope
    from nnframe.core.spec import Spec
    from nnframe.core.storage import Storage
    from nnframe.core.tensor import Tensor

T = TypeVar("T")


class Mode:
    """An entry of a thread's stack. Of each kind, the innermost acts."""


@dataclass(frozen=True)
class Autocast(Mode):
    """The dtype of matrix products on each type of device, or None where nothing is cast."""

    cpu: DType | None = None
    cuda: DType | None = None
    weights: dict[Hashable, tuple[int, Tensor]] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, eq=False)
class Interceptor(Mode):
    """`function` gets the arguments of each `apply`, and returns its result.

    It calls `apply` in turn, and is shown neither that call nor the ops that it consists of.
    """

    function: Callable[[Op, Sequence[Tensor], Any, Tensor | None], Any]
    sees_fused_ops: bool = True  # the library's fused helpers run op by op for it


class Recorder(Mode):
    """Takes the place of the back ends while a function is traced."""

    takes_plans = False  # a cached call's plans tell it all, so the call's Python may be skipped

    def is_trace(self) -> bool:
        """Tell whether no tensor's values can be read."""
        return True

    def allocate(self, spec: Spec) -> Storage:
        """Return a storage that has no memory yet."""
        raise NotImplementedError

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Record a launch instead of making it."""
        raise NotImplementedError

    def enters(self, module: Any) -> None:
        """A module is about to run."""

    def taped(self, node: Node, output: Tensor) -> None:
        """An op has been put on the tape."""

    def deposits(self, tensor: Tensor) -> None:
        """A gradient is about to be added to a tensor's `.grad`."""

    def decomposes(self, op: Op, attrs: Any, operands: Sequence[Tensor]) -> bool:
        """Tell whether a fused op, or its backward pass, has to run as its definition."""
        return False

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        """Run the forward pass of a user's `Function` that has a rule for `vmap`."""
        return function.forward(*args)


class Deferral(Recorder):
    """Logs the launches of a compiled function, whose Python runs as in eager mode.

    It does not count as tracing, since values can be read, and any other recorder suspends it.
    """

    def __init__(self, tapes: dict[int, Any]) -> None:
        self.thread = current_thread()
        self.segment: Segment | None = None  # the launches that have not run yet
        self.tapes = tapes  # what known backward passes have logged
        self.is_paused = False  # it logs nothing, from the next change of the stack on
        self.max_steps = 1 << 30  # a segment ends at this length, if not before

    def run(self, segment: Segment, cause: str | None) -> None:
        """Run a segment. `cause` says why it has ended, or is None if another thread ended it."""
        raise NotImplementedError

    def meets_check(self) -> None:
        """The next op checks values, and would raise at once in eager mode."""


@dataclass(frozen=True, eq=False)
class ForwardMode(Mode):
    """The function of a `jvp` is running. `guard` acts inside its `no_grad` blocks."""

    guard: Interceptor


class Transposing(Mode):
    """The backward pass under way is taped only to be transposed, which gives a `jvp`."""


@dataclass(frozen=True, eq=False)
class Substitution(Mode):
    """A module has other tensors than its own, as it has again inside `renew()`."""

    renew: Callable[[], AbstractContextManager[object]]


class RebindListener(Mode):
    def rebinding(self, owner: Any) -> None:
        """A tensor's `.data`, or an entry of a module, is about to be set."""


class SharedMode(Mode):
    """A mode that acts in every thread, inside its `with` block."""

    active: list[Any]  # the modes of this kind that have been entered

    def __enter__(self) -> Self:
        self.active.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.active.remove(self)


class LaunchEvent(NamedTuple):
    op: Op
    attrs: Any
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    kernel: Kernel
    origin: Origin


observers: list[Observer] = []
backward_listeners: list[BackwardListener] = []


class Observer(SharedMode):
    """The base of the profiler, the NaN finder and their like."""

    active = observers
    runs_eagerly = False  # if True, `nf.compile` runs its function eagerly while this is active

    def __enter__(self) -> Self:
        flush_deferred("an observer starts")
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        try:
            flush_deferred("an observer stops")
        finally:
            super().__exit__(*error)

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        """Call `launch`. The ops that an observer runs itself are not observed."""
        launch()


class GradHook(Protocol):
    """Callbacks for one call of `backward`."""

    def arrived(self, leaf: Node, grad: Tensor) -> None:
        """The leaf's gradient is complete. It is not yet in `.grad`."""

    def finish(self) -> None:
        """The pass has succeeded, and each `.grad` is set."""


class BackwardListener(SharedMode):
    active = backward_listeners

    def hooks_for(self, leaves: Callable[[], Collection[Node]]) -> Sequence[GradHook]:
        """A call of `backward` begins. `leaves()` lists those that it may reach."""
        return ()

    def fence(self) -> None:
        """A backward pass is about to begin, or has just ended."""

    def after_backward(self) -> None:
        """A call of `backward` has set each `.grad`."""


class ThreadState:
    def __init__(self) -> None:
        self.grad = True
        self.observed = True  # False during an observer's own work
        self.scope: Scope | None = None  # the innermost
        self.builder: Builder | None = None  # records the steps of a call, for the call cache
        self.stack: tuple[Mode, ...] = ()
        # The innermost mode of each kind, so that the hot path need not search the stack.
        self.autocast: Autocast | None = None
        self.interceptor: Interceptor | None = None
        self.recorder: Recorder | None = None
        self.deferral: Deferral | None = None
        # Runs the next backward pass, if a compiled function has left it something on the tape.
        self.compiled_backward: Callable[..., Any] | None = None

    def set_stack(self, stack: tuple[Mode, ...]) -> None:
        self.stack, recorder = stack, self.recorder
        self.autocast = self.interceptor = self.recorder = self.deferral = None
        for mode in stack:
            if isinstance(mode, Deferral):
                self.deferral = None if mode.is_paused else mode
            elif isinstance(mode, Recorder):
                self.recorder, self.deferral = mode, None
            elif isinstance(mode, Autocast):
                self.autocast = mode if mode.cpu or mode.cuda else None
            elif isinstance(mode, Interceptor):
                self.interceptor = mode
        is_new = self.recorder is not None and self.recorder is not recorder
        if is_new or self.interceptor is not None:
            uncacheable()


_states = PerThread(ThreadState)


def current_thread() -> ThreadState:
    return _states.get()


class _CurrentThread:
    def __getattribute__(self, name: str) -> Any:
        return getattr(current_thread(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(current_thread(), name, value)


thread = cast(ThreadState, _CurrentThread())  # the state of whichever thread reads it


def uncacheable() -> None:
    """Keep the call under way out of the call cache, as it does more than apply ops."""
    builder = current_thread().builder
    if builder is not None:
        builder.abandon()


def depending_on(read: Callable[[], T]) -> T:
    """Return `read()`. The call under way is only served from the cache while that stays so."""
    value, builder = read(), current_thread().builder
    if builder is not None:
        builder.guards.append((read, value))
    return value


def is_tracing() -> bool:
    """Tell whether ops are being recorded, so that no tensor's values can be read."""
    recorder = current_thread().recorder
    return recorder is not None and recorder.is_trace()


def is_transposing() -> bool:
    return True in [isinstance(mode, Transposing) for mode in current_thread().stack]


def are_reads_costly() -> bool:
    """Return whether reading a value could fail, as in a trace, or end a compiled segment."""
    state = current_thread()
    return state.recorder is not None or state.deferral is not None


def announce_rebinding(owner: object) -> None:
    for mode in reversed(current_thread().stack):
        if isinstance(mode, RebindListener):
            mode.rebinding(owner)


class using:
    """Change this thread's state for the length of a block.

    `without` is a mode, or a kind of modes, to suspend. Then `modes` are pushed, except for None.
    """

    def __init__(
        self,
        *modes: Mode | None,
        without: Mode | type[Mode] | None = None,
        grad: bool | None = None,
    ) -> None:
        self.modes, self.without, self.grad = modes, without, grad

    def __enter__(self) -> None:
        state, without = current_thread(), self.without
        self.state, self.stack = state, state.stack
        self.had_grad, self.was_observed = state.grad, state.observed
        if self.grad is not None:
            state.grad = self.grad
        if without is Mode:
            state.observed = False
        if self.modes or (self.stack and without):
            kind = without if isinstance(without, type) else ()
            kept = [mode for mode in self.stack if not (mode is without or isinstance(mode, kind))]
            state.set_stack((*kept, *[mode for mode in self.modes if mode is not None]))

    def __exit__(self, kind: object = None, error: object = None, trace: object = None) -> None:
        self.state.observed = self.was_observed
        if self.grad is not None:
            self.state.grad = self.had_grad
        if self.modes or (self.stack and self.without):
            self.state.set_stack(self.stack)


def unobserved() -> using:
    """Return a context without modes or gradients, for the library's own reads of tensors."""
    return using(without=Mode, grad=False)


def flush_deferred(cause: str) -> None:
    """Run what this thread has deferred, before something that must come after it."""
    for mode in current_thread().stack:
        if isinstance(mode, Deferral) and mode.segment is not None:
            mode.segment.flush(cause)
