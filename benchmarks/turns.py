"""Timing variants in processes of their own, which take turns, and checking that they agree."""

from __future__ import annotations

import statistics
import time

import worker
from variants import Variant
from worker import Worker

CHECKED_STEPS = 5
FEW_STEPS = 2  # of those, where rounding soon takes each library its own way, as in bfloat16
LOSS_TOLERANCE = 2e-2
PAUSE = 0.02  # seconds in which the last variant's threads stop spinning

Times = dict[Variant, list[float]]  # milliseconds a step, in each round


def measured(workers: list[Worker], rounds: int, seconds: float) -> Times:
    counts = {entrant: steps_in(seconds, entrant) for entrant in workers}
    times: Times = {entrant.variant: [] for entrant in counts}
    for _ in range(rounds):
        for entrant, count in counts.items():
            times[entrant.variant].append(turn(entrant, count) * 1e3)
    return times


def turn(entrant: Worker, count: int) -> float:
    """Seconds a step, after some that wake the threads and fill the caches."""
    time.sleep(PAUSE)
    entrant.ask(worker.seconds, 1 + count // 10)
    return entrant.ask(worker.seconds, count).result() / count


def steps_in(seconds: float, entrant: Worker) -> int:
    rough = max(2, round(seconds / 4 / turn(entrant, 2)))
    return max(2, round(seconds / turn(entrant, rough)))


def lead(times: Times, ours: Variant, peers: list[Variant]) -> str:
    """Our ratio over the peer whose median time is the least."""
    finished = [times[peer] for peer in peers if peer in times]
    if ours not in times or not finished:
        return "none"
    best = min(finished, key=statistics.median)
    low, ratio, high = statistics.quantiles(peer / own for own, peer in zip(times[ours], best))
    return f"**{ratio:.2f}** ({low:.2f} to {high:.2f})"


def milliseconds(rounds: list[float] | None) -> str:
    if rounds is None:
        return "failed"
    median = statistics.median(rounds)
    return f"{median:.3f}" if median < 10 else f"{median:.1f}"
