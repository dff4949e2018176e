"""How many threads the kernels use unless they are told."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path


@cache
def default_threads() -> int:
    """OMP_NUM_THREADS, or else one for each physical core that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = len({_core_of(cpu) for cpu in os.sched_getaffinity(0)})
    return min(cores, _quota() or cores)


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _core_of(cpu: int) -> str:
    """The same for hyperthreads of one core, which share the units that the kernels keep busy."""
    return _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def _quota() -> int | None:
    """The cores' worth of time that a container is given."""
    allowed, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return math.ceil(int(allowed) / int(period)) if allowed.isdecimal() else None
