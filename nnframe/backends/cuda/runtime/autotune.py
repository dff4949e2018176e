"""Choosing among a library's candidates by timing them, under `settings.benchmark`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from cupy.cuda import alloc

from nnframe.backends.cuda.runtime import kernel_cache
from nnframe.backends.cuda.runtime.cuda_graph import Graph, Task
from nnframe.backends.cuda.runtime.device import (
    Event,
    current_device,
    get_current_stream,
    get_elapsed_time,
    properties,
)
from nnframe.backends.cuda.runtime.launch import Launch, Planned, bind, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for
from nnframe.core.settings import Settings

ROUNDS = 7  # of three launches; the last three count


def is_wanted(settings: Settings) -> bool:
    return settings.benchmark and not (settings.repeatable or get_current_stream().is_capturing())


def _time(launch: Launch, sizes: list[int]) -> float:
    with suppress(MemoryError):
        stream, buffers = get_current_stream(), [alloc(size) for size in sizes]
        words = [buffer.ptr for buffer in buffers]
        # Zeros draw less power than real data, and may favour kernels that then throttle the GPU.
        for address, size in zip(words[:2], sizes):
            fill = instance("noise.cu", "fill_with_noise")
            bind(fill, blocks_for(size), 1, size // 4)(address)
        launch(*words)  # the first run loads the code
        # In a graph, as a small kernel takes less time than its launch.
        timed, events = Graph([Task(lambda: launch(*words), range(i)) for i in range(3)]), []
        for _ in range(ROUNDS):
            timed.launch()
            events.append(stream.record(Event()))
        events[-1].synchronize()
        return float(min(map(get_elapsed_time, events[-4:], events[-3:])))
    return float("inf")


def fastest(problem: object, sizes: list[int], candidates: Callable[[], Sequence[Planned]]) -> int:
    """Return the best one's rank, which is kept on disk. `sizes` has the operands' bytes.

    `problem` must include the library's version, for which its heuristics' order is fixed.
    """

    def measure() -> bytes:
        times = [_time(launch, [*sizes, workspace]) for launch, workspace in candidates()]
        return bytes([times.index(min(times)) if times else 0])

    return kernel_cache.cached((properties(current_device())["name"], problem), measure)[0]
