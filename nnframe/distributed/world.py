"""This process's place among the ranks of a job."""

from __future__ import annotations

import os

# The variables in which MPICH, Open MPI and Slurm give a process its rank and the number of ranks.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_initialized = False


def _place() -> tuple[int, int]:
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            return int(os.environ[names[0]]), int(os.environ[names[1]])
    return 0, 1


def rank() -> int:
    """This process's number, from 0."""
    return _place()[0]


def world_size() -> int:
    """The number of ranks: 1 without a launcher."""
    return _place()[1]


def init() -> None:
    """Join the job. It may be called again."""
    global _initialized
    _initialized = True


def is_initialized() -> bool:
    return _initialized
