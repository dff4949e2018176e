"""The MPI communicator.

Each collective starts with a rendezvous, at which the ranks compare what they are about to do. A
rank that exits comes to one too. So ranks that are out of step get an error that says how, and
never hang.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from nnframe._utils.lazy_import import extra
from nnframe.core.storage import Array
from nnframe.distributed.abort import abort_job, abort_on_exception
from nnframe.errors import DistributedError

T = TypeVar("T")
_SPIN, _LONGEST_SLEEP = 2e-4, 1e-3  # seconds


class Communicator:
    """A duplicate of COMM_WORLD, with a timeout and a thread for asynchronous collectives."""

    def __init__(self, rank: int, size: int, timeout: float) -> None:
        abort_on_exception()
        faulthandler.dump_traceback_later(timeout, exit=True, file=2)  # if a rank never joins
        try:
            self.mpi = extra("mpi4py.MPI", "mpi")
            self.comm = self.mpi.COMM_WORLD.Dup()
        finally:
            faulthandler.cancel_dump_traceback_later()
        if (found := (self.comm.rank, self.comm.size)) != (rank, size):
            raise DistributedError(
                f"the launcher started this process as rank {rank} of {size}, but MPI takes it for "
                f"rank {found[0]} of {found[1]}. Use the mpiexec that belongs to the MPI library "
                f"which mpi4py loads ({self.mpi.get_vendor()[0]}), or give srun its --mpi option."
            )
        self.rank, self.size, self.timeout = rank, size, timeout
        self.local_comm = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED, key=rank)
        self._background = ThreadPoolExecutor(1, "nnframe-mpi")
        self._started: dict[Hashable, Future[Any]] = {}
        self._latest: Future[Any] | None = None
        self._lost: DistributedError | None = None
        atexit.register(self._leave, os.getpid())

    def run(self, what: str, exchange: Callable[[], T]) -> T:
        """Call `exchange` after all pending collectives, once every rank is here to do the same."""
        self._drain()
        self._rendezvous(what, self.timeout)
        return exchange()

    def start(self, key: Hashable, what: str, exchange: Callable[[], Any]) -> None:
        """Do as `run` on another thread, since MPI makes no progress unless it is called."""

        def in_turn(before: Future[Any] | None) -> Any:
            if before and (error := before.exception()):
                raise error
            self._rendezvous(what, self.timeout)
            return exchange()

        self._started[key] = self._latest = self._background.submit(in_turn, self._latest)

    def result(self, key: Hashable) -> Any:
        self._drain()
        return self._started.pop(key).result()

    def agree(self, what: str, number: int) -> bytes | None:
        """Return all ranks' numbers if each brings one, not 0, for the same `what`, or None."""
        self._drain()
        codes, numbers = self._compare(what, number, self.timeout)
        return numbers.tobytes() if numbers.all() and (codes == codes[0]).all() else None

    def _drain(self) -> None:
        latest, self._latest = self._latest, None
        if latest:
            latest.result()

    def _rendezvous(self, what: str, timeout: float) -> None:
        codes, numbers = self._compare(what, 0, timeout)
        while numbers.any():  # those ranks wanted to `agree`, and will come again
            codes, numbers = self._compare(what, 0, timeout)
        if (codes != codes[0]).any():
            raise out_of_step(self.comm.allgather(what))

    def _compare(self, what: str, number: int, timeout: float) -> Array:
        """All-gather a hash of `what` and the number, and return them as two rows."""
        if self._lost:
            raise self._lost
        table = np.empty((self.size, 2), np.int64)
        table[self.rank] = zlib.crc32(what.encode()), number
        request = self.comm.Iallgather(self.mpi.IN_PLACE, table)
        began = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - began) > timeout:
                self._unfinished = request, table
                self._lost = DistributedError(
                    f"rank {self.rank} has waited {timeout:g} s for the others, at {what}. "
                    "One of them is stuck; or if it is only slow, give init() a longer timeout."
                )
                raise self._lost
            if waited > _SPIN:
                time.sleep(min(waited / 10, _LONGEST_SLEEP))
        return table.T

    def _leave(self, process: int) -> None:
        if os.getpid() != process or self.mpi.Is_finalized():
            return
        with suppress(DistributedError):  # which has been raised already, or will be again
            self._drain()
        try:
            self._rendezvous("the end of its program", float("inf"))
        except DistributedError as error:
            print(f"nnframe: {error}", file=sys.stderr)
            abort_job()


def out_of_step(doings: list[str]) -> DistributedError:
    ranks = defaultdict(list)
    for rank, what in enumerate(doings):
        ranks[what].append(rank)
    lines = (
        f"\n  rank {first}{f' (and {len(more)} more)' if more else ''} is at {what}"
        for what, (first, *more) in ranks.items()
    )
    return DistributedError(
        "the ranks are out of step. All must take as many training steps, and call the same "
        f"collectives in the same order:{''.join(lines)}"
    )
