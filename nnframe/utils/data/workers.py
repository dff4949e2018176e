"""Processes that make batches ahead of their use."""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import queue
import signal
import socket
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

from nnframe.config import set_num_threads
from nnframe.core.device import CPU
from nnframe.core.storage import Array
from nnframe.errors import Error
from nnframe.ops.random import default_generator
from nnframe.utils.data import ipc
from nnframe.utils.data.fetch import Fetcher, Signal, Task
from nnframe.utils.data.rng_state import (
    Snapshot,
    derived_seed,
    generators_in,
    global_generators,
    restore,
    seed_all,
    snapshot,
)

GRACE = 0.5  # seconds that a worker has to end by itself, and between looks at its health


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return which of a loader's workers this process is, or None if it is not one."""
    return _info


class _Failure(NamedTuple):
    pickled: bytes | None  # None if the error would not survive pickling
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        trace = "".join(traceback.format_exception(error))
        try:
            pickle.loads(pickled := pickle.dumps(error))
            return cls(pickled, trace)
        except Exception:
            return cls(None, trace)

    def as_error(self, worker: str) -> BaseException:
        """Return a new error. One that a frame of its traceback held would keep workers alive."""
        last = self.trace.splitlines()[-1]
        error = pickle.loads(self.pickled) if self.pickled else Error(f"{worker} failed: {last}")
        error.add_note(f"In {worker}:\n{self.trace}")
        return error


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(
    connection: socket.socket,
    fetch: Fetcher,
    info: WorkerInfo,
    init: Callable[[int], None] | None,
    resumed: Snapshot,
) -> None:
    """Answer each task with a batch or a failure, and a snapshot, until the socket closes."""
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    gc.freeze()  # what a fork has inherited is not ours to finalize
    threading.Thread(target=_die_with_parent, daemon=True).start()
    set_num_threads(1)
    seed_all(info.seed)
    default_generator(CPU).manual_seed(info.seed)
    generators = global_generators()
    with suppress(ConnectionError):
        while True:
            task = ipc.receive(connection)
            try:
                if fetch.salts is None:
                    if init:
                        init(info.id)
                    fetch.salts = [derived_seed(state) for state in snapshot(generators).values()]
                    generators |= generators_in(dataset=fetch.dataset, collate_fn=fetch.collate)
                    restore(generators, resumed)
                answer = ipc.packed((fetch(ipc.unpacked(task)), snapshot(generators)))
            except Exception as error:
                answer = ipc.packed((_Failure.of(error), snapshot(generators)))
            ipc.send(connection, answer)


class _Worker:
    """The main process's end of a worker."""

    def __init__(self, context: Any, fetch: Fetcher, info: WorkerInfo, *rest: Any) -> None:
        self.name = f"DataLoader worker {info.id}"
        self.answers = queue.SimpleQueue[list[Array] | Exception]()
        self.connection, theirs = socket.socketpair()
        with theirs:
            for end in self.connection, theirs:
                end.settimeout(None)  # whatever the program's default is
            arguments = theirs, fetch, info, *rest
            self.process = context.Process(target=_serve, args=arguments, daemon=True)
            self.process.start()

    def listen(self) -> None:
        """Runs in a thread, so that answers arrive while the model trains."""
        with self.connection:
            try:
                while True:
                    self.answers.put(ipc.receive(self.connection))
            except Exception as error:
                self.answers.put(error)

    def ask(self, task: Task) -> None:
        parts = ipc.packed(task)
        with suppress(OSError):  # `answer` reports a death
            ipc.send(self.connection, parts)

    def answer(self, timeout: float) -> Any:
        began, parts = time.monotonic(), None
        while parts is None:
            try:
                parts = self.answers.get(timeout=min(GRACE, timeout or GRACE))
            except queue.Empty:
                if not self.process.is_alive():  # its own children may keep the socket open
                    raise self._death() from None
                if 0 < timeout <= time.monotonic() - began:
                    raise Error(f"{self.name} timed out: no batch came in {timeout} s.") from None
        if isinstance(parts, Exception):
            raise self._death() if isinstance(parts, OSError) else parts
        return ipc.unpacked(parts)

    def _death(self) -> Error:
        self.process.join(GRACE)
        code = self.process.exitcode or 0
        how = f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with code {code}"
        cause = " The system may have run out of memory." if code == -9 else ""
        return Error(
            f"{self.name} (pid {self.process.pid}) exited unexpectedly, {how}.{cause} "
            "With num_workers=0 the data set runs in this process, where it is easier to debug."
        )


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        with suppress(OSError):
            worker.connection.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + GRACE
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()


class Pool:
    """Workers that live until `stop` is called, or the pool is dropped.

    As an iterator it gives the number and the batch of each task, in the order of asking.
    `states` holds each worker's generators as they were after the last answer that was taken.
    """

    def __init__(
        self, fetch: Fetcher, seed: int, states: list[Snapshot], init: Any, context: Any
    ) -> None:
        self.workers: list[_Worker] = []
        self.seed, self.states, self.age = seed, states, 0
        self.waiting = deque[tuple[int, Task]]()
        # At exit this runs before multiprocessing waits for its children, who may ignore SIGTERM.
        self.stop = Finalize(self, _stop, (self.workers,), exitpriority=0)
        for i, state in enumerate(states):
            info = WorkerInfo(i, len(states), seed + i, fetch.dataset)
            self.workers.append(_Worker(context or multiprocessing, fetch, info, init, state))
        for worker in self.workers:  # after the forks, which threads would endanger
            threading.Thread(target=worker.listen, daemon=True).start()

    def begin(
        self, tasks: Sequence[Iterator[Task]], first: int, ahead: int, timeout: float
    ) -> None:
        """Worker i takes from `tasks[i]` in its turn, and turn number `first` is the next."""
        self.tasks, self.timeout = tasks, timeout
        for turn in range(first, first + len(self.workers) * ahead):
            self._ask(turn % len(self.workers))

    def drain(self) -> None:
        """Drop the answers that an abandoned epoch has left."""
        while self.waiting:
            self._answer()

    def __iter__(self) -> Pool:
        return self

    def __next__(self) -> tuple[int, Any]:
        while self.waiting:
            i, task, batch = self._answer()
            if batch is not Signal.END:
                self._ask(i)
                if isinstance(batch, _Failure):
                    raise batch.as_error(self.workers[i].name)
                return task.number, batch
        raise StopIteration

    def _ask(self, i: int) -> None:
        for task in islice(self.tasks[i], 1):
            self.workers[i].ask(task)
            self.waiting.append((i, task))

    def _answer(self) -> tuple[int, Task, Any]:
        if not self.stop.still_active():
            raise Error("DataLoader: an earlier error has ended the workers. Iterate anew.")
        i, task = self.waiting[0]
        try:
            batch, self.states[i] = self.workers[i].answer(self.timeout)
        except BaseException:  # an answer may be lost, and later ones would be taken for it
            self.stop()
            raise
        self.waiting.popleft()
        return i, task, batch
