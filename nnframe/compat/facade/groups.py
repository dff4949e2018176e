"""The default process group, which is the only one, as `torch.distributed` describes it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from nnframe import cuda
from nnframe.compat.facade.lacking import FEATURES
from nnframe.distributed import world_size
from nnframe.errors import refuse


class Backend(str):
    """A back end's name. A tensor's device chooses between MPI and NCCL, whichever is named."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"
    default_device_backend_map = {"cpu": GLOO, "cuda": NCCL}


class group:
    WORLD = None  # which is how each collective names the default group


def get_backend(group: None = None) -> str:
    refuse("get_backend", group=group)
    return Backend.NCCL if cuda.is_available() else Backend.GLOO


def get_process_group_ranks(group: None = None) -> list[int]:
    refuse("get_process_group_ranks", group=group)
    return list(range(world_size()))


def new_group(ranks: Sequence[int] | None = None, *args: Any, **hints: Any) -> None:
    """Return the default group for a group of all ranks, and raise for any other."""
    if ranks is not None and sorted(ranks) != get_process_group_ranks():
        raise NotImplementedError(f"new_group: nnframe lacks {FEATURES['groups']}.")


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
