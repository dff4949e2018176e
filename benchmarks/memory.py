"""Memory as each library's allocator counts it, workspaces included. This runs in a worker."""

from __future__ import annotations

import mmap
from itertools import accumulate
from pathlib import Path
from typing import Any

import worker
from variants import PEERS
from workloads import WORKLOADS

STEPS = 3


def unavoidable(name: str, weights: dict[str, Any]) -> int:
    """The bytes of the batch, the buffers, the parameters, their gradients and Adam's moments."""
    buffers = ("running_mean", "running_var", "num_batches_tracked")
    state = sum(w.nbytes * (1 if key.endswith(buffers) else 4) for key, w in weights.items())
    return int(state + sum(x.nbytes for x in WORKLOADS[name].batch()))


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def our_live(device: str) -> int:
    if device == "cuda":
        from nnframe import cuda

        return cuda.memory_allocated()
    from nnframe.backends.cpu._runtime import memory_stats

    return memory_stats()["live"]


def our_peak(device: str) -> int:
    """On the CPU since the start. On the GPU from now on, which leaves out cuDNN's trials."""
    if device == "cpu":
        from nnframe.backends.cpu._runtime import memory_stats

        worker.losses(STEPS)
        return memory_stats()["peak"]
    from nnframe import cuda

    cuda.reset_peak_memory_stats()
    worker.losses(STEPS)
    return cuda.max_memory_allocated()


def pytorch_peak(name: str, device: str, weights: dict[str, Any]) -> int:
    """Of eager PyTorch as it comes. On the CPU only its profiler sees the allocator."""
    import torch

    def train() -> None:
        worker.build(PEERS["eager"], name, device, weights)
        worker.losses(STEPS)

    if device == "cuda":
        train()
        torch.cuda.reset_peak_memory_stats()
        worker.losses(STEPS)
        return torch.cuda.max_memory_allocated()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        train()
    events: list[Any] = profile.kineto_results.events() if profile.kineto_results else []
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return int(max(accumulate(nbytes for _, nbytes in changes)))


def growth(device: str, steps: int) -> dict[str, int]:
    """What so many further steps add to our allocator's live bytes, and to the resident size."""
    worker.seconds(100)
    before = our_live(device), resident()
    worker.seconds(steps)
    return {"allocated": our_live(device) - before[0], "resident": resident() - before[1]}
