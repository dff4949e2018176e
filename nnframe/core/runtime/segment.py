"""Deferred execution: inside a compiled function, launches are logged, and run later as a whole.

An op returns a placeholder, which is a storage that has no memory yet. Every storage that the log
mentions is marked with its segment, and whatever needs the address of a marked storage first
flushes that segment. So deferring changes when kernels run, and never what they compute.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is ten times as slow
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core import dtypes, settings
from nnframe.core.hidden import copy_unseen
from nnframe.core.modes import Deferral, current_thread, flush_deferred, observers
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.native import Entry, allocate_storage
from nnframe.core.runtime.plan import Plan
from nnframe.core.scope import Origin, current_origin
from nnframe.core.spec import ALIGNMENT, Spec, dense
from nnframe.core.storage import Pager, Storage, new_storage, register
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import TraceError

MAX_STEPS = 1 << 16  # a longer segment is flushed, as it keeps its inputs alive
MAX_SNAPSHOT = 1 << 22  # bytes of another library's array that are copied for one op
IMMEDIATE = -1  # the slot of a Python number

lock = threading.RLock()  # held while any segment grows or runs
_ALIGNMENT, _weakly = ALIGNMENT, weakref.ref
_acquire, _release = lock.acquire, lock.release
_slot_numbers: list[int] = []  # the same objects each time, so that logs compare by identity


class Unborn(Pager):
    """The pager of placeholders, which get their memory when it is first needed."""

    def page_in(self, storage: Storage) -> None:
        assert storage.spec is not None
        backend = backend_of(storage.spec.device)
        with lock:
            if storage.pager is self:
                give_memory(storage, backend.allocation, backend.pager)


class Failed(Pager):
    """The pager of the placeholders that a failed segment has left without values."""

    def __init__(self, error: BaseException) -> None:
        super().__init__()
        self.cause = f"{type(error).__name__}: {error}"

    def page_in(self, storage: Storage) -> None:
        raise TraceError(
            "this tensor has no values, as the compiled function that was to compute it failed "
            f"with {self.cause}"
        )


UNBORN = _unborn = Unborn()


def has_failed(x: Tensor) -> bool:
    """Return whether a failed segment has left this tensor without values."""
    return not x._is_wrapper and type(x._storage.pager) is Failed


def _note_interrupt(number: int, frame: object) -> None:
    """Step aside, which tells `_release_interrupt` of the Ctrl-C, and lets a second one act."""
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)


def _hold_interrupt() -> bool:
    """Put off KeyboardInterrupt, and return whether this thread could have got one."""
    if _signal.getsignal(_signal.SIGINT) is not _signal.default_int_handler:
        return False
    try:
        _signal.signal(_signal.SIGINT, _note_interrupt)
    except ValueError:  # not the main thread
        return False
    return True


def _release_interrupt() -> None:
    if _signal.signal(_signal.SIGINT, _signal.default_int_handler) is not _note_interrupt:
        raise KeyboardInterrupt


def placeholder(spec: Spec, nbytes: int) -> Storage:
    storage = new_storage(None, 0, nbytes, spec)
    storage.pager = _unborn
    return storage


def give_memory(storage: Storage, allocation: Entry, pager: Pager | None) -> None:
    block = allocate_storage(allocation, storage.nbytes, None)
    storage.owner, storage.resident_address = block.owner, block.resident_address
    storage.pager = None
    register(storage, pager)


class Segment:
    """The launches that have been deferred since the last flush.

    Storages are numbered as they appear. `tokens` has each step's plan or executable, followed by
    a slot and a byte offset for each of its operands. Two segments with equal tokens and specs do
    the same work, on their own storages and numbers.
    """

    def __init__(self, deferral: Deferral) -> None:
        self.deferral = deferral
        self.tokens: list[Any] = []
        self.specs: list[Spec | None] = []  # of each slot's placeholder; None if it had memory
        self.storages: list[Any] = []  # placeholders are held weakly, as only live ones are results
        self.numbers: list[int] = []  # the bits of the immediates, in order
        self.origins: dict[int, Origin] = {}  # by position in `tokens`, while there are observers
        self.afterwards: set[Callable[[], object]] = set()  # to call once the steps are launched
        self.steps = 0
        self.is_open = True

    def bind(self, storage: Storage, offset: int) -> None:
        """Give an unmarked storage the next slot."""
        slot = len(self.storages)
        while len(_slot_numbers) <= slot:
            _slot_numbers.append(len(_slot_numbers))
        storage.segment, storage.slot = self, _slot_numbers[slot]
        if storage.pager is _unborn:
            storage.slot_offset = 0
            self.specs.append(storage.spec)
            self.storages.append(_weakly(storage))
        else:  # the slot starts at the first view, so that batches from any rows log the same
            storage.slot_offset = offset - offset % _ALIGNMENT
            self.specs.append(None)
            self.storages.append(storage)

    def add(self, action: Any, operands: list[Tensor]) -> None:
        tokens, start, count = self.tokens, len(self.tokens), len(self.numbers)
        if observers:
            self.origins[start] = current_origin()
        try:
            tokens.append(action)
            for x in operands:
                storage = x._storage
                if storage.nbytes == 0 and x._spec.immediate:
                    self.numbers.append(storage.resident_address)
                    tokens.append(IMMEDIATE)
                    tokens.append(0)
                    continue
                if storage.segment is not self:
                    self.bind(storage, x._offset)
                tokens.append(storage.slot)
                tokens.append(x._offset - storage.slot_offset)
        except BaseException:  # such as Ctrl-C, after which the log is still run
            del tokens[start:], self.numbers[count:]
            raise
        self.steps += 1

    def flush(self, cause: str = "a value is read") -> None:
        """Run the steps, unless that has been done. An empty `cause` is the function's return.

        Ctrl-C waits for the end, as Python already holds the results, in place of older values.
        """
        with lock:
            if not self.is_open:
                return
            is_held = _hold_interrupt()
            deferral = self.deferral
            self.is_open, deferral.segment = False, None
            state = current_thread()
            is_own = deferral.thread is state
            builder, stack, state.builder = state.builder, state.stack, None
            for slot in range(len(self.storages)):
                if self.specs[slot] is not None and self.storages[slot] is not None:
                    self.storages[slot] = self.storages[slot]()
            try:
                state.set_stack(())
                deferral.run(self, cause if is_own else None)
                for function in self.afterwards:
                    function()
            except BaseException as error:
                self._abandon(error)
                raise
            finally:
                self.unmark()
                state.set_stack(stack)
                state.builder, self.storages = builder, []
                if is_held:
                    _release_interrupt()

    def unmark(self) -> None:
        for storage in self.storages:
            if storage is not None and storage.segment is self:
                storage.segment = None

    def _abandon(self, error: BaseException) -> None:
        failed = Failed(error)
        for storage in self.storages:
            if storage is not None and storage.pager is UNBORN:
                storage.pager = failed


def open_segment(deferral: Deferral, operands: list[Tensor]) -> Segment:
    """Return the segment that a step on these operands belongs in. The caller holds the lock."""
    segment = deferral.segment
    for x in operands:
        other = x._storage.segment
        if other is not None and other is not segment:
            other.flush("another thread needs a tensor")
            segment = deferral.segment
    if segment is not None and segment.steps >= MAX_STEPS:
        segment.flush("the segment is full")
        segment = None
    if segment is None:
        segment = deferral.segment = Segment(deferral)
    return segment


def defer(deferral: Deferral, action: Any, operands: list[Tensor]) -> None:
    """Log a step, whose operands are its inputs and then its outputs."""
    _acquire()
    try:
        open_segment(deferral, operands).add(action, operands)
    finally:
        _release()


def can_defer(plan: Plan, inputs: list[Tensor], into: Tensor | None) -> bool:
    """Return whether a launch can wait.

    A user's kernel cannot, nor a write that other libraries can see. A transfer need not, unless
    its source is pending, and would only split the program.
    """
    if plan.is_urgent and (plan.call.op.is_users or inputs[0]._storage.segment is None):
        return False
    can = into is None or not into._storage.shared
    for x in inputs:
        if x._storage.shared and (x._storage.export is not None or x._spec.nbytes > MAX_SNAPSHOT):
            can = False
    if not can and plan.call.op.has_effect:  # collectives must keep their order
        flush_deferred("an op uses memory that another library shares")
    return can


def with_snapshots(inputs: list[Tensor]) -> list[Tensor]:
    """Return the inputs in a new list, with copies of those that others could change meanwhile."""
    operands = []
    for x in inputs:
        operands.append(_snapshot(x) if x._storage.shared else x)
    return operands


def _snapshot(x: Tensor) -> Tensor:
    block = dense((x._spec.nbytes,), dtypes.uint8, x._spec.device)
    copy = wrap(backend_of(block.device).new_storage(block), block)
    copy_unseen(copy, wrap(x._storage, block.but(aligned=x._spec.aligned), x._offset))
    return wrap(copy._storage, x._spec)


def is_any_shared(tensors: Sequence[Tensor]) -> bool:
    for x in tensors:  # noqa: SIM110 (a generator would cost more than the loop)
        if x._storage.shared:
            return True
    return False


def _before_fork() -> None:
    flush_deferred("the process forks")
    lock.acquire()


def _in_child() -> None:
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    state = current_thread()
    state.set_stack(tuple([mode for mode in state.stack if not isinstance(mode, Deferral)]))


settings.before_change.append(lambda: flush_deferred("a setting changes"))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=_in_child)
