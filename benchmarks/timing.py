"""Timing functions that share a process, and so take turns."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

WARM_UP = 8  # calls, in which everything is compiled and captured


def _milliseconds(function: Callable[[], Any], calls: int) -> float:
    """Of one call. Reading an element of the last result waits for the device."""
    began = time.perf_counter()
    for _ in range(calls):
        result = function()
    result.flatten()[0].item()
    return (time.perf_counter() - began) / calls * 1e3


def median_times(
    functions: Sequence[Callable[[], Any]], rounds: int = 7, turn: float = 30
) -> list[float]:
    """Each function's milliseconds a call, over rounds in which each runs for about `turn`."""
    for function in functions:
        _milliseconds(function, WARM_UP)
    counts = [max(2, round(turn / _milliseconds(function, 2))) for function in functions]
    times = [list(map(_milliseconds, functions, counts)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times)]
