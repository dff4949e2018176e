"""A stretch of launches as one CUDA graph.

A graph has its addresses built in. Allocators mostly cycle through a few, so a few graphs are kept.
Arguments and results that outrun those are staged: the graph works on a buffer of ours, and its
first and last nodes, which are patched at each call, copy in and out.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import count
from operator import itemgetter

from nnframe.backends.common.allocator import Allocator
from nnframe.backends.cuda.runtime.cuda_graph import Graph, Task
from nnframe.backends.cuda.runtime.device import get_current_stream, mark
from nnframe.backends.cuda.runtime.launch import bind, blocks_for, ceil_div, instance
from nnframe.core.backend import DynamicAddress, Kernel, Launch, Memory, one_by_one

MOST_GRAPHS = 4  # sets of addresses that a chain remembers
REGIONS = 16  # of one copying node
ALIGNMENT = 256


class Role(Enum):
    """What a kernel shares with others, beside its operands."""

    RAISES = auto()  # may set the flag of a bad index
    GUARDED = auto()  # writes nothing once that flag is set
    EXCLUSIVE = auto()  # needs the whole GPU, a library's handle, or the line to other ranks


# Shows the other ranks what is about to run, and a number for its graph. If all are about to run
# the same as a graph, it gives something that stands for all their numbers.
Agree = Callable[[str, int], Hashable | None]


@dataclass(frozen=True, slots=True)
class Ordered(Kernel):
    role: Role | None = None
    collective: tuple[str, Agree] | None = None  # in words that are the same on all ranks


_CONFLICTS = {Role.RAISES: Role.GUARDED, Role.GUARDED: Role.RAISES, Role.EXCLUSIVE: Role.EXCLUSIVE}


def dependencies(launches: Sequence[Launch]) -> Iterator[list[int]]:
    """What each launch waits for: the compiler's list, and what its role adds."""
    earlier: dict[Role, list[int]] = {role: [] for role in Role}
    for i, (kernel, _, after) in enumerate(launches):
        if isinstance(kernel, Ordered) and kernel.role:
            yield [*after, *earlier[_CONFLICTS[kernel.role]]]
            earlier[kernel.role].append(i)
        else:
            yield list(after)


class _Copies:
    """One node that copies regions between their addresses of the moment and their buffers."""

    def __init__(
        self, regions: Sequence[DynamicAddress], homes: dict[int, int], inward: bool
    ) -> None:
        self.slots = {region.slot for region in regions}
        self._ends = [(r.slot, r.start, homes[r.slot] + r.start) for r in regions]
        self._inward = inward
        unused = [0, 0] * (REGIONS - len(regions))
        extents: list[int] = []
        blocks = 0
        for region in regions:
            blocks += blocks_for(ceil_div(region.stop - region.start, 16))
            extents += (blocks, region.stop - region.start)
        function = instance("staging_copy.cu", "stage", REGIONS)
        self.constants = (*unused, *extents, *unused)
        self.launch = bind(function, blocks, 2 * len(regions), *self.constants)

    def words(self, addresses: list[int]) -> list[int]:
        words: list[int] = []
        for slot, start, buffer in self._ends:
            theirs = addresses[slot] + start
            words += (theirs, buffer) if self._inward else (buffer, theirs)
        return words


class _Captured:
    """The graph for one set of addresses, apart from those of the staged regions."""

    def __init__(
        self, launches: Sequence[Launch], staged: dict[DynamicAddress, int], addresses: list[int]
    ) -> None:
        homes = {region.slot: home for region, home in staged.items()}

        def copies(regions: list[DynamicAddress], inward: bool) -> list[_Copies]:
            starts = range(0, len(regions), REGIONS)
            return [_Copies(regions[i : i + REGIONS], homes, inward) for i in starts]

        def copying(node: _Copies, after: Sequence[int]) -> Task:
            return Task(partial(node.launch, *node.words(addresses)), after)

        inward = copies([region for region in staged if region.read], True)
        outward = copies([region for region in staged if region.written], False)
        tasks = [copying(node, ()) for node in inward]
        touched = [{slot for slot, _ in step.words} for step in launches]
        for step, after, slots in zip(launches, dependencies(launches), touched):
            words = [homes.get(slot, addresses[slot]) + offset for slot, offset in step.words]
            needed = [i for i, node in enumerate(inward) if node.slots & slots]
            needed += [len(inward) + i for i in after]
            tasks.append(Task(partial(step.kernel.launch, *words), needed))
        for node in outward:
            users = [i for i, slots in enumerate(touched, len(inward)) if node.slots & slots]
            tasks.append(copying(node, [*range(len(inward)), *users]))

        self._graph = Graph(tasks)
        places = (*range(len(inward)), *range(len(tasks) - len(outward), len(tasks)))
        self._patches = [
            (node.words, self._graph.patcher(place, [*node.words(addresses), *node.constants]))
            for node, place in zip(inward + outward, places)
        ]

    def run(self, addresses: list[int], stream: int) -> None:
        for words, patch in self._patches:
            patch(words(addresses))
        self._graph.launch(stream)


class _Joint:
    """Stands for a graph with collectives, which NCCL needs all ranks to capture and run together.

    So it is captured for each combination with the others', and unused if one of them has none.
    """

    _numbers = count(1)

    def __init__(
        self, launches: Sequence[Launch], staged: dict[DynamicAddress, int], addresses: list[int]
    ) -> None:
        words, (self._agree, *_) = zip(*_collectives(launches))
        self._words, self._one_by_one = "\n".join(words), one_by_one(launches)
        self._capture = partial(_Captured, launches, dict(staged))
        self._renew()

    def _renew(self) -> None:
        """With a new number, no rank can take one of its graphs to have a partner here."""
        self._number = next(self._numbers)
        self._graphs: dict[Hashable, _Captured] = {}

    def run(self, addresses: list[int], stream: int) -> None:
        if (party := self._agree(self._words, self._number)) is None:
            self._one_by_one(addresses)
            return
        if party not in self._graphs:
            self._graphs[party] = self._capture(addresses)
        self._graphs[party].run(addresses, stream)
        if len(self._graphs) > MOST_GRAPHS**2:
            self._renew()


def _collectives(launches: Sequence[Launch]) -> list[tuple[str, Agree]]:
    kernels = (step.kernel for step in launches)
    return [each.collective for each in kernels if isinstance(each, Ordered) and each.collective]


class Chain:
    """Runs launch by launch on new addresses, and as a graph once they come a second time.

    So libraries set themselves up outside a capture, and what runs once is never captured.
    """

    def __init__(
        self, launches: Sequence[Launch], moving: Sequence[DynamicAddress], allocator: Allocator
    ) -> None:
        self._launches, self._allocator = launches, allocator
        self._one_by_one = one_by_one(launches)
        self._kind: type[_Captured | _Joint] = _Joint if _collectives(launches) else _Captured
        self._slots = {slot for step in launches for slot, _ in step.words}
        self._moving = [r for r in moving if r.slot in self._slots and r.stop > r.start]
        self._staged: dict[DynamicAddress, int] = {}  # the address that stands in for the slot's
        self._buffers: list[Memory] = []
        self._key = itemgetter(-1, *self._slots)
        self._graphs: dict[object, _Captured | _Joint | None] = {}
        self._last_miss: list[int] = []
        self._stream, self._changed_streams = get_current_stream(), False

    def __call__(self, addresses: list[int]) -> None:
        stream = get_current_stream()
        if stream.ptr != self._stream.ptr:  # the last call may still be using the arena
            stream.wait_event(mark(self._stream))
            self._stream, self._changed_streams = stream, True
        graph = self._graphs.get(self._key(addresses)) or self._miss(addresses)
        if graph:
            graph.run(addresses, stream.ptr)
        else:
            self._one_by_one(addresses)

    def _miss(self, addresses: list[int]) -> _Captured | _Joint | None:
        last, self._last_miss = self._last_miss, list(addresses)
        if self._key(addresses) not in self._graphs and len(self._graphs) >= MOST_GRAPHS:
            if moved := [r for r in self._moving if addresses[r.slot] != last[r.slot]]:
                self._stage(moved)
                self._graphs = {self._key(last): None}
            else:
                del self._graphs[next(iter(self._graphs))]
        key = self._key(addresses)
        if key in self._graphs:
            with self._allocator.headroom():
                self._graphs[key] = self._kind(self._launches, self._staged, addresses)
        return self._graphs.setdefault(key, None)

    def _stage(self, regions: Sequence[DynamicAddress]) -> None:
        for region in regions:
            start = region.start // ALIGNMENT * ALIGNMENT
            self._buffers.append(self._allocator.allocate(region.stop - start))
            self._staged[region] = self._buffers[-1].ptr - start
            self._moving.remove(region)
            self._slots.remove(region.slot)
        self._key = itemgetter(-1, *self._slots)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """The arena and the buffers go back to the pools of the streams that allocated them."""
        if self._changed_streams and not finalizing():
            self._stream.synchronize()
