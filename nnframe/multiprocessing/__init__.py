"""Python's `multiprocessing`, with CPU tensors that processes share instead of copying."""

# ruff: noqa: F403
import multiprocessing as _standard
from multiprocessing import *

from nnframe.multiprocessing import reductions
from nnframe.multiprocessing.reductions import (
    get_all_sharing_strategies,
    get_sharing_strategy,
    set_sharing_strategy,
)
from nnframe.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException",
    "get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy", "spawn",
    "start_processes",
]  # fmt: skip
__all__ += _standard.__all__

reductions.install()
