"""This process's place among the ranks of a job, as its launcher has told it."""

from __future__ import annotations

import os

from nnframe.errors import refuse

# The variables in which MPICH, Open MPI and Slurm give a process its rank and the number of ranks.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched() -> tuple[int, int] | None:
    """The rank and the number of ranks, or None without a launcher."""
    for own, count in _LAUNCHERS:
        if own in os.environ and count in os.environ:
            return int(os.environ[own]), int(os.environ[count])
    return None


def rank(group: None = None) -> int:
    """This process's number, from 0."""
    refuse("rank", group=group)
    return (launched() or (0, 1))[0]


def world_size(group: None = None) -> int:
    """The number of ranks: 1 without a launcher."""
    refuse("world_size", group=group)
    return (launched() or (0, 1))[1]
