"""Searches for the sizes at which a comparison in the model comes out otherwise.

Along one free axis, a branch distance that only rises or only falls is zero in one place, which
bisection finds. Any other distance must have been seen to be zero, or the model is refused.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any

from nnframe.onnx.branch_sizes import (
    LARGEST,
    branch_sizes,
    may_compare_computed_size,
    users_functions,
)
from nnframe.onnx.dynamic_shapes import (
    HUGE,
    Run,
    Sizes,
    attempt,
    edge_case_traces,
    not_dynamic,
    usual,
)
from nnframe.onnx.instrumentation import probing
from nnframe.onnx.ir import Value
from nnframe.onnx.probe import TOO_MANY, Key, Probe

Point = tuple[int, ...]  # the free sizes, in the order of their names
Traces = Iterator[tuple[Sizes, list[Value]]]
Series = list[tuple[int, float]]  # sizes in rising order, each with its distance


def _sign(distance: float) -> int:
    return (distance > 0) - (distance < 0)


def _varying(line: dict[int, dict[Key, float]]) -> dict[Key, Series]:
    every = defaultdict[Key, Series](list)
    for size in sorted(line):
        for key, distance in line[size].items():
            if abs(distance) < math.inf:
                every[key].append((size, distance))
    return {key: series for key, series in every.items() if len({x for _, x in series}) > 1}


def _is_monotonic(series: Series) -> bool:
    return not {-1, 1} <= {_sign(b - a) for (_, a), (_, b) in pairwise(series)}


def _next_sizes(series: Series) -> Iterator[int]:
    """Yield sizes that narrow down where a monotonic distance changes its sign."""
    for (low, a), (high, b) in pairwise(series):
        if _sign(a) != _sign(b) and high - low > 1:
            yield from (low + 1, (low + high) // 2, high - 1)
            if 0 < (share := a / (a - b)) < 1:  # which is exact for a straight line
                yield low + round(share * (high - low))
    if series[-1][0] >= HUGE and abs(series[-1][1]) < abs(series[-2][1]):
        yield LARGEST


class BranchSearch:
    """Remembers the distances of each trace that goes through `run`, and searches from those."""

    def __init__(self, run: Run, given: Sizes, probe: Probe) -> None:
        self._run, self._usual, self._probe = run, usual(given), probe
        self._distances: dict[Point, dict[Key, float]] = {}
        self._largest = dict(self._usual)  # of the sizes at which the model runs
        self._axes = defaultdict[Key, set[int]](set)  # those along which a distance varies
        self._wavering: set[Key] = set()

    def run(self, sizes: Sizes) -> list[Value]:
        """Trace the model, and keep its distances even if it fails."""
        self._distances[tuple(sizes[name] for name in self._usual)] = self._probe.start()
        outputs = self._run(sizes)
        self._largest = {name: max(size, sizes[name]) for name, size in self._largest.items()}
        return outputs

    def traces(self) -> Traces:
        """Search along each axis, from one point for each way in which the comparisons fall."""
        outcomes, lines = set[frozenset[tuple[Key, int]]](), set[tuple[int, Point]]()
        waiting = [(1,) * len(self._usual), tuple(self._usual.values())]
        while waiting and any(self._distances.values()):
            start = waiting.pop()
            for axis in range(len(start)):
                if (line := (axis, (*start[:axis], *start[axis + 1 :]))) not in lines:
                    lines.add(line)
                    yield from self._search(*line)
            for point, distances in self._distances.items():
                signs = frozenset((key, _sign(x)) for key, x in distances.items())
                if signs not in outcomes:
                    outcomes.add(signs)
                    waiting.append(point)
        self._check_settled()

    def _search(self, axis: int, others: Point) -> Traces:
        """Trace on the line where the other sizes are fixed, until no sign changes in a gap."""
        wanted = {1, 2, 3, list(self._largest.values())[axis]}
        while wanted:
            for size in sorted(wanted):
                point = (*others[:axis], size, *others[axis:])
                sizes = dict(zip(self._usual, point))
                if point not in self._distances and (outputs := attempt(self.run, sizes)):
                    yield sizes, outputs
            line = {
                point[axis]: distances
                for point, distances in self._distances.items()
                if (*point[:axis], *point[axis + 1 :]) == others
            }
            wanted = set()
            for key, series in _varying(line).items():
                self._axes[key].add(axis)
                if _is_monotonic(series):
                    wanted.update(_next_sizes(series))
                else:
                    self._wavering.add(key)
            wanted -= line.keys()

    def _check_settled(self) -> None:
        """Raise for a comparison whose operands may meet between the sizes that were tried."""
        met = {key[:2] for seen in self._distances.values() for key, x in seen.items() if not x}
        for key, axes in self._axes.items():
            signs = {_sign(seen[key]) for seen in self._distances.values() if key in seen}
            may_cross = key.site.is_equality and len(axes) > 1 and len(signs) > 1
            is_open = key[:2] not in met and (may_cross or key in self._wavering)
            if is_open or key.pair == TOO_MANY:
                raise not_dynamic(
                    self._usual,
                    f"it compares a number that it computes from a free size (in {key.site.file}:"
                    f"{key.site.line}), and the search cannot tell where the outcome changes.",
                )


@contextmanager
def branch_traces(run: Run, given: Sizes, reached: list[Any]) -> Iterator[Traces]:
    """Yield the traces at all sizes where code among the `reached` objects may branch."""
    search = BranchSearch(run, given, probe := Probe())
    with probing(users_functions(reached), probe) as without_source:
        for function in filter(may_compare_computed_size, without_source):
            raise not_dynamic(
                given,
                f"{function.__qualname__} may branch on a number that it computes from a size, "
                "and without its source that cannot be followed. Define it in a file.",
            )
        yield chain(edge_case_traces(search.run, given, branch_sizes(reached)), search.traces())
