"""Real MPI ranks on this machine."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
LOCAL = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}  # the ranks talk through shared memory alone
YIELDING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}  # a rank that waits leaves its core to the others


def mpiexec(ranks, *arguments):
    """A job that hangs is ended after two minutes, with an error that no test expects."""
    inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    options = ["-localhost", "127.0.0.1", "-n", ranks]
    job = subprocess.run(
        list(map(str, [MPIEXEC, *options, sys.executable, *arguments])),
        env=inherited | LOCAL | YIELDING | {"MPIEXEC_TIMEOUT": "120"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "timed out" not in job.stdout.lower(), job.stdout
    return job
