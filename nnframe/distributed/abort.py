"""Aborting the whole job when one rank fails."""

from __future__ import annotations

import os
import signal
import sys
import time
from functools import cache
from typing import Any

from nnframe.distributed.launcher import rank

_GRACE = 0.2  # seconds in which the launcher passes on what has been printed


def abort_job() -> None:
    """End all ranks. A plain exit would wait for the others, which may wait for this one."""
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_GRACE)
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized():
        mpi.COMM_WORLD.Abort(1)
    os.kill(os.getpid(), signal.SIGKILL)  # before MPI has started, MPICH heeds only a signal


@cache
def abort_on_exception() -> None:
    report, process = sys.excepthook, os.getpid()

    def hook(*exception: Any) -> None:
        report(*exception)
        if os.getpid() == process:
            print(f"nnframe: rank {rank()} has failed, which ends the job.", file=sys.stderr)
            abort_job()

    sys.excepthook = hook
