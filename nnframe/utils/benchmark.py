"""Timing a statement, with a warm-up, a set number of threads, and a wait for the GPU."""

from __future__ import annotations

import statistics
import textwrap
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import nnframe as nf
from nnframe._utils.tables import table
from nnframe.core import settings
from nnframe.core.modes import flush_deferred
from nnframe.errors import ArgumentError

__all__ = ["Compare", "Measurement", "Timer"]

BLOCK_SECONDS = 0.01  # a block is at least this long, so that the clock's own cost does not count


def timer() -> float:
    """Return the time in seconds, once all work that has been launched is done."""
    flush_deferred("a timer is read")
    if nf.cuda.is_available():
        nf.cuda.synchronize()
    return timeit.default_timer()


def _unit(seconds: float) -> tuple[str, float]:
    units = ("s", 1.0), ("ms", 1e-3), ("us", 1e-6)
    return next((unit for unit in units if seconds >= unit[1]), ("ns", 1e-9))


@dataclass(frozen=True)
class TaskSpec:
    stmt: str
    setup: str
    label: str | None
    sub_label: str | None
    description: str | None
    env: str | None
    num_threads: int

    @property
    def title(self) -> str:
        return ": ".join(filter(None, [self.label or self.stmt, self.sub_label]))


@dataclass(repr=False)
class Measurement:
    """The seconds that blocks of `number_per_run` runs took. Its statistics are for one run."""

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec

    def __getattr__(self, name: str) -> Any:
        if name != "title" and name not in TaskSpec.__dataclass_fields__:
            raise AttributeError(f"Measurement has no attribute {name!r}")
        return getattr(self.task_spec, name)

    @property
    def times(self) -> list[float]:
        return [seconds / self.number_per_run for seconds in self.raw_times]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def iqr(self) -> float:
        if len(self.raw_times) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.times, method="inclusive")
        return high - low

    def __repr__(self) -> str:
        (unit, size), spec = _unit(self.median), self.task_spec
        counts = f"{len(self.times)} x {self.number_per_run} runs, {spec.num_threads} threads"
        result = f"  Median: {self.median / size:.2f} {unit}, IQR: {self.iqr / size:.2f} ({counts})"
        return "\n".join(filter(None, [spec.title, spec.description, result]))


class Timer:
    """Time `stmt`, which sees `globals` and what `setup` defines. `torch` names nnframe there."""

    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        global_setup: str = "",
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
        language: str = "python",
    ) -> None:
        if global_setup or language not in ("py", "python"):
            raise ArgumentError("Timer: nnframe times Python only, and has no global_setup.")
        stmt, setup = (textwrap.dedent(code).strip("\n") for code in (stmt, setup))
        self._timer = timeit.Timer(
            stmt, setup, timer, {"torch": nf, "nnframe": nf, **(globals or {})}
        )
        self._task_spec = TaskSpec(stmt, setup, label, sub_label, description, env, num_threads)

    @contextmanager
    def _threads(self) -> Iterator[None]:
        before = settings.current.threads
        nf.set_num_threads(self._task_spec.num_threads)
        try:
            yield
        finally:
            settings.change(threads=before)

    def timeit(self, number: int = 1000000) -> Measurement:
        """Time one block of `number` runs."""
        with self._threads():
            self._timer.timeit(max(number // 100, 2))
            return Measurement(number, [self._timer.timeit(number)], self._task_spec)

    def _blocks(self, is_enough: Callable[[Measurement], bool], callback: Any) -> Measurement:
        with self._threads():
            self._timer.timeit(2)
            number = 1
            while self._timer.timeit(number) < BLOCK_SECONDS:
                number *= 4
            result = Measurement(number, [], self._task_spec)
            while not result.raw_times or not is_enough(result):
                result.raw_times.append(self._timer.timeit(number))
                if callback:
                    callback(number, result.raw_times[-1])
        return result

    def blocked_autorange(self, callback: Any = None, min_run_time: float = 0.2) -> Measurement:
        """Time blocks until they have taken `min_run_time` seconds."""
        return self._blocks(lambda result: sum(result.raw_times) >= min_run_time, callback)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: Any = None,
    ) -> Measurement:
        """Time blocks until their interquartile range is below `threshold` times their median."""

        def is_enough(result: Measurement) -> bool:
            is_steady = len(result.raw_times) > 3 and result.iqr < threshold * result.median
            return sum(result.raw_times) >= (min_run_time if is_steady else max_run_time)

        return self._blocks(is_enough, callback)


class Compare:
    """A table of medians for each label, with a row for each sub-label and number of threads."""

    def __init__(self, results: Sequence[Measurement]) -> None:
        self._results = list(results)

    def extend_results(self, results: Sequence[Measurement]) -> None:
        self._results += results

    def _table(self, label: str, results: list[Measurement]) -> str:
        unit, size = _unit(min(x.median for x in results))
        columns = list(dict.fromkeys(x.description or "" for x in results))
        rows: dict[str, dict[str, list[float]]] = {}
        for x in results:
            name = " ".join(
                filter(None, [x.env, x.sub_label or x.stmt, f"({x.num_threads} threads)"])
            )
            rows.setdefault(name, {}).setdefault(x.description or "", []).extend(x.times)
        cells = (
            [
                name,
                *(f"{statistics.median(row[c]) / size:.1f}" if c in row else "" for c in columns),
            ]
            for name, row in rows.items()
        )
        return table([f"{label}, in {unit}", *(f">{column}" for column in columns)], cells)

    def __str__(self) -> str:
        groups: dict[str, list[Measurement]] = {}
        for x in self._results:
            groups.setdefault(x.label or x.stmt, []).append(x)
        return "\n\n".join(self._table(*group) for group in groups.items())

    def print(self) -> None:
        print(self)
