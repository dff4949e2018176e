"""The rank and the world size, as the launcher's environment variables give them."""

from __future__ import annotations

import os

from nnframe.errors import DistributedError, refuse

# The variables in which MPICH, Open MPI and Slurm give a process its rank and the number of ranks.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched() -> tuple[int, int] | None:
    """Return the rank and the world size, or None without a launcher."""
    for own, count in _LAUNCHERS:
        if own in os.environ and count in os.environ:
            return int(os.environ[own]), int(os.environ[count])
    return None


def check_launcher() -> None:
    """Raise if the environment speaks of several processes, each of which would train alone."""
    if world_size() > 1:
        return
    for name in ("WORLD_SIZE", "PMIX_SIZE", "MV2_COMM_WORLD_SIZE"):
        if os.environ.get(name, "1") not in ("", "1"):
            raise DistributedError(
                f"{name} is {os.environ[name]}, as torchrun or another launcher sets it, but this "
                "process would train alone: nnframe's ranks find each other through MPI. Start "
                f"them with mpiexec -n N python SCRIPT or srun -n N, or unset {name}."
            )


def rank(group: None = None) -> int:
    """Return this process's number, from 0."""
    refuse("rank", group=group)
    return (launched() or (0, 1))[0]


def world_size(group: None = None) -> int:
    """Return the number of ranks, which is 1 without a launcher."""
    refuse("world_size", group=group)
    return (launched() or (0, 1))[1]
