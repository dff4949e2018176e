"""A process of its own for one variant of one workload."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from variants import Variant

T = TypeVar("T")

# Every place where a compiler keeps something, and the name of its folder.
CACHES = {
    "NNFRAME_CACHE": "nnframe",
    "CUPY_CACHE_DIR": "cupy",
    "CUDA_CACHE_PATH": "driver",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "JAX_COMPILATION_CACHE_DIR": "xla",
    "TMPDIR": "tmp",  # for Inductor's precompiled headers
}


def caches_in(folder: Path) -> dict[str, str]:
    """The environment that moves all caches into a folder."""
    (folder / CACHES["TMPDIR"]).mkdir(parents=True, exist_ok=True)
    return {variable: str(folder.resolve() / name) for variable, name in CACHES.items()}


def batches(names: list[str], device: str) -> list[list[str]]:
    """The workloads that are built at the same time: all, where a GPU's host has the cores."""
    at_once = device == "cuda" and (os.cpu_count() or 1) >= 8
    return [names] if at_once else [[name] for name in names]


class Worker:
    """Runs functions in its process, in the order in which they are asked for."""

    def __init__(self, variant: Variant, device: str, environment: dict[str, str]) -> None:
        self.variant = variant
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with patch.dict(os.environ, environment):
            self.description = self.ask(variant.load, device)  # the first request starts it

    def ask(self, function: Callable[..., T], *args: Any) -> Future[T]:
        return self._process.submit(function, *args)

    def close(self) -> None:
        self._process.shutdown()


def close_all(workers: Iterable[Worker]) -> None:
    """Side by side, as a process can take seconds to end."""
    with ThreadPoolExecutor() as threads:
        list(threads.map(Worker.close, workers))


# The rest runs in a worker.

step: Callable[[], Any]


def build(variant: Variant, name: str, device: str, weights: dict[str, Any]) -> None:
    global step
    step = variant.build(name, device, weights)


def losses(count: int) -> list[float]:
    return [step().item() for _ in range(count)]


def seconds(count: int) -> float:
    """The time of so many steps. Reading the last loss waits for the device."""
    began = time.perf_counter()
    for _ in range(count):
        loss = step()
    loss.item()
    return time.perf_counter() - began
