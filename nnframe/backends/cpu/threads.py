"""The default number of threads, from the environment, the CPU affinity and the cgroup quota."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def default_threads() -> int:
    """Return OMP_NUM_THREADS, or else the number of physical cores that this process may use."""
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
    """Identify a CPU's physical core. Hyperthreads share the vector units, so they count once."""
    return _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def _cgroups() -> set[PurePosixPath]:
    """Return the process's CPU cgroup and its ancestors. A container sees its own as the root."""
    groups = {PurePosixPath("/")}
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups |= {PurePosixPath(path), *PurePosixPath(path).parents}
    return groups


def _limit(group: PurePosixPath) -> list[str]:
    """Return a cgroup's allowed time and its period, from the files of version 2 or else 1."""
    both = _read(f"/sys/fs/cgroup{group / 'cpu.max'}").split()
    files = (group / f"cpu.cfs_{name}_us" for name in ("quota", "period"))
    return both or [_read(f"/sys/fs/cgroup/cpu{file}").strip() for file in files]


def _quota() -> int | None:
    """Return the cores' worth of time that the tightest cgroup allows. "max" and -1 set none."""
    limits = map(_limit, _cgroups())
    cores = (int(allowed) / int(period) for allowed, period in limits if allowed.isdecimal())
    return min(map(math.ceil, cores), default=None)
