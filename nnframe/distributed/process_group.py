"""The default process group: joining it, and sharing a machine's cores and GPUs."""

from __future__ import annotations

import os
import sys
from datetime import timedelta

from nnframe import cuda
from nnframe.config import get_num_threads, set_num_threads
from nnframe.core import settings
from nnframe.distributed.communicator import Communicator
from nnframe.distributed.launcher import check_launcher, launched
from nnframe.errors import ArgumentError, refuse

TIMEOUT = timedelta(minutes=30)

_communicator: Communicator | None = None
_initialized = False


def init(timeout: timedelta | None = None) -> None:
    """Join the job, if a launcher has started one. All that needs the other ranks calls this.

    The rank picks its GPU, and takes its share of the cores unless it has been given a number of
    threads. `timeout` is the longest that it waits for the others.
    """
    global _communicator, _initialized
    if timeout is not None and not (isinstance(timeout, timedelta) and timeout > timedelta(0)):
        raise ArgumentError(f"init: timeout must be a positive timedelta, not {timeout!r}.")
    check_launcher()
    place = launched()
    # A single rank, as of a plain `srun`, does without MPI unless the program has loaded it.
    if place and _communicator is None and (place[1] > 1 or "mpi4py.MPI" in sys.modules):
        _communicator = Communicator(*place, (timeout or TIMEOUT).total_seconds())
        _share_cores(_communicator)
        if cuda.is_available():
            cuda.set_device(_communicator.local_comm.rank % cuda.device_count())
    if _communicator and timeout:
        _communicator.timeout = timeout.total_seconds()
    _initialized = True


def _share_cores(communicator: Communicator) -> None:
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rivals = sum(not own.isdisjoint(cores) for cores in communicator.local_comm.allgather(own))
    if settings.current.threads is None and "OMP_NUM_THREADS" not in os.environ:
        set_num_threads(max(1, get_num_threads() // rivals))


def current_communicator() -> Communicator | None:
    """Return the communicator, made at first use, or None for a process that is on its own."""
    if not _initialized:
        init()
    return _communicator


def local_rank() -> int:
    """Return this rank's number among those on its machine."""
    return int(communicator.local_comm.rank) if (communicator := current_communicator()) else 0


def is_initialized() -> bool:
    return _initialized


def is_available() -> bool:
    return True


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: None = None,
    group_name: str = "",
    pg_options: None = None,
    device_id: object = None,
) -> None:
    """PyTorch's spelling of `init`. It also sets the variables that torchrun would have set.

    A tensor's device chooses between MPI and NCCL, whatever `backend` is.
    """
    refuse("init_process_group", store=store, pg_options=pg_options)
    own, count = launched() or (0, 1)
    if rank not in (-1, own) or world_size not in (-1, count):
        raise ArgumentError(
            f"init_process_group: got rank={rank} and world_size={world_size}, but this process is "
            f"rank {own} of {count}. Start the ranks with mpiexec -n N, and leave both out."
        )
    init(timeout)
    os.environ.update(RANK=str(own), WORLD_SIZE=str(count), LOCAL_RANK=str(local_rank()))


def destroy_process_group(group: None = None) -> None:
    """Only `is_initialized` changes: MPI cannot start twice, so it stays up until the exit."""
    global _initialized
    refuse("destroy_process_group", group=group)
    _initialized = False
