"""The search path and the variables under which a program finds the facade."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from nnframe.errors import Error

EAGER = "NNFRAME_EAGER"  # "1" keeps capture off
_COMPAT = Path(__file__).parent.parent
SITE, SITE_VISION = str(_COMPAT / "site"), str(_COMPAT / "site_vision")

# torchrun's variables, and those in which MPICH, Open MPI and Slurm have the same numbers.
_TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_LAUNCHERS = (
    "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",
    """OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK
    OMPI_COMM_WORLD_LOCAL_SIZE""",
    "SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_LOCALID SLURM_NTASKS_PER_NODE",
)


def facade_folders() -> list[str]:
    """Return the folders for the front of the path. An installed torchvision is left in use."""
    is_ours = SITE_VISION in sys.path or "torchvision" in sys.modules
    others = [folder for folder in sys.path if folder != SITE_VISION]
    found = PathFinder.find_spec("torchvision", others) if is_ours else find_spec("torchvision")
    return [SITE] if found and found.origin else [SITE, SITE_VISION]


def _torchrun_variables() -> dict[str, str]:
    for names in map(str.split, _LAUNCHERS):
        found = {own: os.environ[x] for own, x in zip(_TORCHRUN, names) if x in os.environ}
        if "RANK" in found and "WORLD_SIZE" in found:
            # The ranks meet through MPI. Programs only test that an address is set, or print it.
            meeting = {"MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}
            return found | {
                name: os.environ.get(name, value)
                for name, value in (meeting | {"TORCHELASTIC_RUN_ID": "none"}).items()
            }
    return {}


def export(eager: bool) -> None:
    """Set this process's variables, so that each Python that it starts finds the facade."""
    inherited = os.environ.get("PYTHONPATH")
    kept = (
        [x for x in inherited.split(os.pathsep) if x not in (SITE, SITE_VISION)]
        if inherited
        else []
    )
    os.environ["PYTHONPATH"] = os.pathsep.join([*facade_folders(), *kept])
    os.environ.update(_torchrun_variables())
    if eager:
        os.environ[EAGER] = "1"


def replace_torch(*, eager: bool = False) -> None:
    """Make `import torch` give nnframe from here on, as `nnframe run` does, in a notebook.

    Call it before anything imports PyTorch. Child processes inherit it. With `eager`, training
    steps are not captured.
    """
    loaded = sys.modules.get("torch")
    if loaded is not None and not str(getattr(loaded, "__file__", "")).startswith(SITE):
        raise Error(
            "replace_torch: PyTorch is already imported, and its tensors and layers would mix with "
            "nnframe's. Restart Python, and call this before any import of torch or of a library "
            "that uses it."
        )
    export(eager)
    sys.path[:0] = [folder for folder in facade_folders() if folder not in sys.path]
