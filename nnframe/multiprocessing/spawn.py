"""Running a function in several processes, of which the first to fail ends the rest."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

GRACE = 30.0  # seconds between asking a process to end and killing it


class ProcessException(Exception):
    def __init__(self, msg: str, error_index: int, pid: int | None, *more: Any) -> None:
        super().__init__(msg, error_index, pid, *more)
        self.msg, self.error_index, self.pid = msg, error_index, pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """A process has raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """A process has exited with a code other than 0, or has been ended by a signal."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        pid: int | None,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, pid, exit_code, signal_name)
        self.exit_code, self.signal_name = exit_code, signal_name


def _run(fn: Callable[..., object], index: int, args: Sequence[Any], report: Connection) -> None:
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        pass  # the parent has had the same signal, and reports it
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` has started."""

    def __init__(self, processes: list[BaseProcess], reports: list[Connection]) -> None:
        self.processes = processes
        self._running = {process.sentinel: i for i, process in enumerate(processes)}
        self._reports = {report: i for i, report in enumerate(reports)}
        self._tracebacks: dict[int, str] = {}

    def pids(self) -> list[int | None]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for a process to end, and tell whether all have. If one has failed, raise.

        The others then get `grace_period` seconds to end by themselves.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._running:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            ready: list[Any] = wait([*self._reports, *self._running], left)
            for report in [x for x in ready if x in self._reports]:
                self._read(report)
            ended = [self._running.pop(x) for x in ready if x in self._running]
            for index in ended:
                self.processes[index].join()
                if self.processes[index].exitcode:
                    self.stop(grace_period or 0)
                    raise self._failure(index)
            if ended or not ready:
                break
        return not self._running

    def _read(self, report: Connection) -> None:
        """Take a traceback at once, as a long one would fill the pipe and block its sender."""
        index = self._reports.pop(report)
        with report, suppress(EOFError, OSError):
            self._tracebacks[index] = report.recv()

    def stop(self, patience: float = 0) -> None:
        """End the processes that still run after `patience` seconds."""
        for seconds, action in (patience, "terminate"), (GRACE, "kill"):
            deadline = time.monotonic() + seconds
            for process in self.processes:
                process.join(max(deadline - time.monotonic(), 0))
                if process.is_alive():
                    getattr(process, action)()
        for process in self.processes:
            process.join()

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode or 0
        if index in self._tracebacks:
            message = f"process {index} raised an exception:\n{self._tracebacks[index]}"
            return ProcessRaisedException(message, index, pid)
        name = {-x.value: x.name for x in signal.Signals}.get(code)
        how = f"signal {name}" if name else f"exit code {code}"
        return ProcessExitedException(
            f"process {index} terminated with {how}", index, pid, code, name
        )


def start_processes(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(i, *args)` in each of `nprocs` processes. Without `join`, return at once."""
    python: Any = multiprocessing.get_context(start_method)
    processes, reports = [], []
    try:
        for index in range(nprocs):
            report, sender = python.Pipe(duplex=False)
            with sender:
                process = python.Process(target=_run, args=(fn, index, args, sender), daemon=daemon)
                process.start()
            processes.append(process)
            reports.append(report)
        context = ProcessContext(processes, reports)
        while join and not context.join():
            pass
    except BaseException:
        ProcessContext(processes, []).stop()
        raise
    return None if join else context


spawn = start_processes
