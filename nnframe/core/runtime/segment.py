"""Deferred execution: inside a compiled function, launches are logged, and run later as a whole.

An op returns a placeholder, which is a storage that has no memory yet. Every storage that the log
mentions is marked with its segment, and whatever needs the address of a marked storage first
flushes that segment. So deferring changes when kernels run, and never what they compute.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is ten times as slow
import os
from collections.abc import Callable
from typing import Any

from nnframe.core import dtypes, settings
from nnframe.core.hidden import copy_unseen
from nnframe.core.modes import Deferral, current_thread, flush_deferred, observers
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.capi import Lock, weak_reference
from nnframe.core.runtime.native import Entry, fill_storage, new_words
from nnframe.core.runtime.plan import Plan
from nnframe.core.scope import Origin, current_origin
from nnframe.core.spec import ALIGNMENT, Spec, dense
from nnframe.core.storage import Pager, Storage, new_storage, register
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import TraceError

MAX_STEPS = 1 << 16  # a longer segment is flushed, as it keeps its inputs alive
MAX_SNAPSHOT = 1 << 22  # bytes of another library's array that are copied for one op
IMMEDIATE = -1  # the slot of a Python number

_lock = Lock()  # held while any segment grows or runs
_marking = 0  # the segments, of all threads, that storages may be marked with
_ALIGNMENT, _IMMEDIATE = ALIGNMENT, IMMEDIATE
_handler_of, _set_handler = _signal.getsignal, _signal.signal
_SIGINT, _raise_interrupt = _signal.SIGINT, _signal.default_int_handler


class Unborn(Pager):
    """The pager of placeholders, which get their memory when it is first needed."""

    def page_in(self, storage: Storage) -> None:
        assert storage.spec is not None
        backend = backend_of(storage.spec.device)
        _lock.acquire()
        try:
            if storage.pager is self:
                give_memory(storage, backend.allocation, backend.pager)
        finally:
            _lock.release()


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
    _set_handler(_SIGINT, _raise_interrupt)


def _hold_interrupt() -> bool:
    """Put off KeyboardInterrupt, and return whether this thread could have got one."""
    if _handler_of(_SIGINT) is not _raise_interrupt:
        return False
    try:
        _set_handler(_SIGINT, _note_interrupt)
    except ValueError:  # not the main thread
        return False
    return True


def _release_interrupt() -> None:
    if _set_handler(_SIGINT, _raise_interrupt) is not _note_interrupt:
        raise KeyboardInterrupt


def segments_lock() -> Lock:
    return _lock


def placeholder(spec: Spec, nbytes: int) -> Storage:
    storage = new_storage(None, 0, nbytes, spec)
    storage.pager = _unborn
    return storage


def give_memory(storage: Storage, allocation: Entry, pager: Pager | None) -> None:
    fill_storage(storage, allocation)
    storage.pager = None
    register(storage, pager)


def is_blank(storage: Storage) -> bool:
    """Tell whether a storage is a placeholder that nothing has written."""
    return storage.pager is _unborn and storage.segment is None


def vacate(storage: Storage, pager: Pager) -> None:
    """Free a storage's memory, and leave `pager` to answer whoever asks for its address."""
    _lock.acquire()
    try:
        segment = storage.segment
        if segment is not None and storage.pager is _unborn:  # it becomes a temporary there
            segment.storages[storage.slot] = storage.segment = None
        elif segment is not None:
            segment.flush()
        if storage.pager is not None:
            storage.pager.registry.discard(weak_reference(storage))
        if storage.resident_address:
            storage.owner, storage.resident_address = None, 0
        storage.pager, storage.evicted = pager, None
    finally:
        _lock.release()


class Segment:
    """The launches that have been deferred since the last flush.

    Storages are numbered as they appear. Two segments with equal actions, operands and specs do the
    same work, on their own storages and numbers.
    """

    def __init__(self, deferral: Deferral) -> None:
        global _marking
        _marking += 1
        self.deferral = deferral
        self.actions: list[Any] = []  # each step's plan or executable
        self.operands = new_words()  # a slot and a byte offset for each operand of each step
        self.specs: list[Spec | None] = []  # of each slot's placeholder; None if it had memory
        self.storages: list[Any] = []  # placeholders are held weakly, as only live ones are results
        self.numbers: list[int] = []  # the bits of the immediates, in order
        self.origins: dict[int, Origin] = {}  # by step, while there are observers
        self.afterwards: tuple[Callable[[], object], ...] = ()  # to call after the launches
        self.is_open = True

    def bind(self, storage: Storage, offset: int) -> None:
        """Give an unmarked storage the next slot."""
        storage.segment, storage.slot = self, len(self.storages)
        if storage.pager is _unborn:
            storage.slot_offset = 0
            self.specs.append(storage.spec)
            self.storages.append(weak_reference(storage))
        else:  # the slot starts at the first view, so that batches from any rows log the same
            storage.slot_offset = offset - offset % _ALIGNMENT
            self.specs.append(None)
            self.storages.append(storage)

    def add(self, action: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        start, count = self.operands.size(), len(self.numbers)
        if observers:
            self.origins[len(self.actions)] = current_origin()
        try:
            self._add_operands(inputs)
            self._add_operands(outputs)
        except BaseException:  # such as Ctrl-C, after which the log is still run
            self.operands.truncate(start)
            del self.numbers[count:]
            raise
        self.actions.append(action)

    def _add_operands(self, tensors: list[Tensor]) -> None:
        for x in tensors:
            storage = x._storage
            if storage.nbytes == 0 and x._spec.immediate:
                self.numbers.append(storage.resident_address)
                slot, offset = _IMMEDIATE, 0
            else:
                if storage.segment is not self:
                    self.bind(storage, x._offset)
                slot, offset = storage.slot, x._offset - storage.slot_offset
            self.operands.add(slot)
            self.operands.add(offset)

    def flush(self, cause: str = "a value is read") -> None:
        """Run the steps, unless that has been done. An empty `cause` is the function's return.

        Ctrl-C waits for the end, as Python already holds the results, in place of older values.
        """
        _lock.acquire()
        try:
            if self.is_open:
                self._run(cause)
        finally:
            _lock.release()

    def _run(self, cause: str) -> None:
        global _marking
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
            _marking -= 1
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


def open_segment(deferral: Deferral) -> Segment:
    """Return the segment that the next step belongs in. The caller holds the lock."""
    segment = deferral.segment
    if segment is not None and len(segment.actions) >= min(MAX_STEPS, deferral.max_steps):
        segment.flush("the segment is full")
        segment = None
    if segment is None:
        segment = deferral.segment = Segment(deferral)
    return segment


def defer(deferral: Deferral, action: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    """Log a step."""
    _lock.acquire()
    try:
        if _marking > (deferral.segment is not None):
            _flush_others(deferral, inputs + outputs)
        open_segment(deferral).add(action, inputs, outputs)
    finally:
        _lock.release()


def _flush_others(deferral: Deferral, operands: list[Tensor]) -> None:
    for x in operands:
        other = x._storage.segment
        if other is not None and other is not deferral.segment:
            other.flush("another thread needs a tensor")


def can_defer(plan: Plan, inputs: list[Tensor], into: Tensor | None) -> bool:
    """Return whether a launch can wait.

    A user's kernel cannot, nor a write that other libraries can see. A transfer need not, unless
    its source is pending, and would only split the program.
    """
    if plan.is_urgent and (plan.is_users or inputs[0]._storage.segment is None):
        return False
    can = into is None or not into._storage.shared
    for x in inputs:
        if x._storage.shared and (x._storage.export is not None or x._spec.nbytes > MAX_SNAPSHOT):
            can = False
    if not can and plan.call.op.has_effect:  # collectives must keep their order
        flush_deferred("an op uses memory that another library shares")
    return can


def with_snapshots(inputs: list[Tensor]) -> list[Tensor]:
    """Return the inputs, with copies of those that others could change meanwhile."""
    if not is_any_shared(inputs):
        return inputs
    return [_snapshot(x) if x._storage.shared else x for x in inputs]


def _snapshot(x: Tensor) -> Tensor:
    block = dense((x._spec.nbytes,), dtypes.uint8, x._spec.device)
    copy = wrap(backend_of(block.device).new_storage(block), block)
    copy_unseen(copy, wrap(x._storage, block.but(aligned=x._spec.aligned), x._offset))
    return wrap(copy._storage, x._spec)


def is_any_shared(tensors: list[Tensor]) -> bool:
    for x in tensors:  # noqa: SIM110 (a generator would cost more than the loop)
        if x._storage.shared:
            return True
    return False


def _before_fork() -> None:
    flush_deferred("the process forks")
    _lock.acquire()


def _in_parent() -> None:
    _lock.release()


def _in_child() -> None:
    _lock.reset()
    state = current_thread()
    state.set_stack(tuple([mode for mode in state.stack if not isinstance(mode, Deferral)]))


settings.before_change.append(lambda: flush_deferred("a setting changes"))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
