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
from nnframe.utils.data import wire
from nnframe.utils.data.fetch import Fetcher, Signal, Task
from nnframe.utils.data.streams import seed_all

GRACE = 0.5  # seconds that a worker has to end by itself, and between looks at its health


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which of a loader's workers this process is, or None if it is not one."""
    return _info


class _Failure(NamedTuple):
    error: BaseException | None  # None if it would not survive pickling
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        trace = "".join(traceback.format_exception(error))
        try:
            return cls(pickle.loads(pickle.dumps(error)), trace)
        except Exception:
            return cls(None, trace)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(
    line: socket.socket, fetch: Fetcher, info: WorkerInfo, init: Callable[[int], None] | None
) -> None:
    """A worker's life: it answers each task with a batch or a failure, until the line closes."""
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    gc.freeze()  # what a fork has inherited is not ours to finalize
    threading.Thread(target=_die_with_parent, daemon=True).start()
    set_num_threads(1)
    seed_all(info.seed)
    default_generator(CPU).manual_seed(info.seed)
    with suppress(ConnectionError):
        while True:
            task = wire.receive(line)
            try:
                if init:
                    init(info.id)
                    init = None
                answer = wire.packed(fetch(wire.unpacked(task)))
            except Exception as error:
                answer = wire.packed(_Failure.of(error))
            wire.send(line, answer)


class _Worker:
    """The main process's end of a worker."""

    def __init__(self, context: Any, fetch: Fetcher, info: WorkerInfo, init: Any) -> None:
        self.name = f"DataLoader worker {info.id}"
        self.answers = queue.SimpleQueue[list[Array] | Exception]()
        self.line, theirs = socket.socketpair()
        with theirs:
            for end in self.line, theirs:
                end.settimeout(None)  # whatever the program's default is
            arguments = theirs, fetch, info, init
            self.process = context.Process(target=_serve, args=arguments, daemon=True)
            self.process.start()

    def listen(self) -> None:
        """Runs in a thread, so that answers arrive while the model trains."""
        with self.line:
            try:
                while True:
                    self.answers.put(wire.receive(self.line))
            except Exception as error:
                self.answers.put(error)

    def ask(self, task: Task) -> None:
        parts = wire.packed(task)
        with suppress(OSError):  # `answer` reports a death
            wire.send(self.line, parts)

    def answer(self, timeout: float) -> Any:
        began, parts = time.monotonic(), None
        while parts is None:
            try:
                parts = self.answers.get(timeout=min(GRACE, timeout or GRACE))
            except queue.Empty:
                if not self.process.is_alive():  # its own children may keep the line open
                    raise self._death() from None
                if 0 < timeout <= time.monotonic() - began:
                    raise Error(f"{self.name} timed out: no batch came in {timeout} s.") from None
        if isinstance(parts, Exception):
            raise self._death() if isinstance(parts, OSError) else parts
        if not isinstance(result := wire.unpacked(parts), _Failure):
            return result
        error = result.error or Error(f"{self.name} failed: {result.trace.splitlines()[-1]}")
        error.add_note(f"In {self.name}:\n{result.trace}")
        raise error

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
            worker.line.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + GRACE
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()


class Pool:
    """Workers that live until `stop` is called, or the pool is dropped."""

    def __init__(self, fetch: Fetcher, size: int, seed: int, init: Any, context: Any) -> None:
        self.workers: list[_Worker] = []
        # At exit this runs before multiprocessing waits for its children, who may ignore SIGTERM.
        self.stop = Finalize(self, _stop, (self.workers,), exitpriority=0)
        for i in range(size):
            info = WorkerInfo(i, size, seed + i, fetch.dataset)
            self.workers.append(_Worker(context or multiprocessing, fetch, info, init))
        for worker in self.workers:  # after the forks, which threads would endanger
            threading.Thread(target=worker.listen, daemon=True).start()

    def run(self, tasks: Sequence[Iterator[Task]], ahead: int, timeout: float) -> Iterator[Any]:
        """The batches in the order of asking. Worker i takes from `tasks[i]`, in its turn."""
        waiting = deque[int]()

        def ask(i: int) -> None:
            for task in islice(tasks[i], 1):
                self.workers[i].ask(task)
                waiting.append(i)

        for i in [*range(len(self.workers))] * ahead:
            ask(i)
        while waiting:
            if (batch := self.workers[i := waiting.popleft()].answer(timeout)) is not Signal.END:
                ask(i)
                yield batch
