"""A sequence of launches as CUDA graphs, cached by the addresses of their operands.

A graph has its addresses built in. Allocators mostly cycle through a few, so a few graphs are kept.
Arguments and results that take more addresses than that are staged: the graph works on a static
buffer, and its first and last nodes, which are patched at each call, copy in and out.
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
from nnframe.backends.cuda.runtime.device import Stream, get_current_stream, record_event
from nnframe.backends.cuda.runtime.launch import bind, clear, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for, ceil_div, workspace_offsets
from nnframe.core.runtime.backend import DynamicAddress, Kernel, Launch, Memory, Repeat
from nnframe.core.runtime.launch import LaunchList

MAX_GRAPHS = 4  # sets of addresses that a cache remembers
MAX_REGIONS = 16  # of one staging copy
ALIGNMENT = 256
SMALL = 1 << 12  # bytes of a workspace that may be just a counter


class Hazard(Enum):
    """A dependency between kernels that their operands do not show."""

    SETS_ASSERT_FLAG = auto()  # on a bad index or a failed assertion
    READS_ASSERT_FLAG = auto()  # writes nothing once that flag is set
    EXCLUSIVE = auto()  # needs the whole GPU, a library's handle, or the communicator
    ALL = auto()  # as a loop may have all of those


# Sends the other ranks a description of what is about to run, and the id of its graph. If all are
# about to run the same collectives in a graph, it returns a key for all their ids.
Agree = Callable[[str, int], Hashable | None]


@dataclass(frozen=True, slots=True, eq=False)
class OrderedKernel(Kernel):
    hazard: Hazard | None = None
    collective: tuple[str, Agree] | None = None  # described alike on all ranks
    unrecorded: Callable[..., object] | None = None  # the launch, for recordings that include it


_CONFLICTS = {
    Hazard.SETS_ASSERT_FLAG: (Hazard.READS_ASSERT_FLAG, Hazard.ALL),
    Hazard.READS_ASSERT_FLAG: (Hazard.SETS_ASSERT_FLAG, Hazard.ALL),
    Hazard.EXCLUSIVE: (Hazard.EXCLUSIVE, Hazard.ALL),
    Hazard.ALL: tuple(Hazard),
}


def dependencies(launches: Sequence[Launch]) -> Iterator[list[int]]:
    """Yield the earlier launches that each one waits for: the compiler's list, and its hazard's."""
    earlier: dict[Hazard, list[int]] = {hazard: [] for hazard in Hazard}
    for i, (kernel, _, after) in enumerate(launches):
        if isinstance(kernel, OrderedKernel) and kernel.hazard:
            yield [*after, *(j for other in _CONFLICTS[kernel.hazard] for j in earlier[other])]
            earlier[kernel.hazard].append(i)
        else:
            yield list(after)


class _Counters:
    """A place of its own for each small workspace, which lets one memset clear them all."""

    def __init__(self, launches: Sequence[Launch], allocator: Allocator) -> None:
        sizes = {
            i: x.kernel.workspace for i, x in enumerate(launches) if 0 < x.kernel.workspace <= SMALL
        }
        *offsets, nbytes = workspace_offsets(*sizes.values())
        self.memory = allocator.allocate(nbytes) if len(sizes) > 1 else None
        self.addresses = (
            range(self.memory.ptr, self.memory.ptr + nbytes) if self.memory else range(0)
        )
        self.homes = {i: self.addresses[at] for i, at in zip(sizes, offsets) if self.addresses}

    def clearing(self) -> list[Task]:
        task = Task(partial(clear, self.addresses.start, len(self.addresses)), ())
        return [task] if self.addresses else []


class _StagingCopy:
    """A graph node that copies regions between their current addresses and their static buffers."""

    def __init__(
        self, regions: Sequence[DynamicAddress], buffers: dict[int, int], inward: bool
    ) -> None:
        self.slots = {region.slot for region in regions}
        self._ends = [(r.slot, r.start, buffers[r.slot] + r.start) for r in regions]
        self._inward = inward
        unused = [0, 0] * (MAX_REGIONS - len(regions))
        extents: list[int] = []
        blocks = 0
        for region in regions:
            blocks += blocks_for(ceil_div(region.stop - region.start, 16))
            extents += (blocks, region.stop - region.start)
        function = instance("staging_copy.cu", "stage", MAX_REGIONS)
        self.constants = (*unused, *extents, *unused)
        self.launch = bind(function, blocks, 2 * len(regions), *self.constants)

    def words(self, addresses: list[int]) -> list[int]:
        words: list[int] = []
        for slot, start, buffer in self._ends:
            actual = addresses[slot] + start
            words += (actual, buffer) if self._inward else (buffer, actual)
        return words


class _CapturedGraph:
    """The graph for one set of addresses, apart from those of the staged regions."""

    def __init__(
        self,
        launches: Sequence[Launch],
        counters: _Counters,
        staged: dict[DynamicAddress, int],
        addresses: list[int],
    ) -> None:
        buffers = {region.slot: buffer for region, buffer in staged.items()}

        def copies(regions: list[DynamicAddress], inward: bool) -> list[_StagingCopy]:
            starts = range(0, len(regions), MAX_REGIONS)
            return [_StagingCopy(regions[i : i + MAX_REGIONS], buffers, inward) for i in starts]

        def copying(node: _StagingCopy, after: Sequence[int]) -> Task:
            return Task(partial(node.launch, *node.words(addresses)), after)

        inward = copies([region for region in staged if region.read], True)
        outward = copies([region for region in staged if region.written], False)
        tasks = counters.clearing()
        cleared = range(len(tasks))
        tasks += [copying(node, cleared) for node in inward]
        first = len(tasks)
        touched = [{slot for slot, _ in step.words} for step in launches]
        for k, (step, after, slots) in enumerate(zip(launches, dependencies(launches), touched)):
            words = [buffers.get(slot, addresses[slot]) + offset for slot, offset in step.words]
            if k in counters.homes:
                words[-1] = counters.homes[k]
            needed = [i for i, node in enumerate(inward, len(cleared)) if node.slots & slots]
            needed += [*cleared, *(first + i for i in after)]
            tasks.append(Task(partial(step.kernel.launch, *words), needed))
        for node in outward:
            users = [i for i, slots in enumerate(touched, first) if node.slots & slots]
            tasks.append(copying(node, [*range(first), *users]))

        self.graph = Graph(tasks, counters.addresses)
        positions = (*range(len(cleared), first), *range(len(tasks) - len(outward), len(tasks)))
        self._patches = [
            (node.words, self.graph.patcher(position, [*node.words(addresses), *node.constants]))
            for node, position in zip(inward + outward, positions)
        ]

    def run(self, addresses: list[int]) -> None:
        for words, patch in self._patches:
            patch(words(addresses))
        self.graph.launch()


class _CollectiveGraph:
    """A graph with collectives, which NCCL needs all ranks to capture and launch together.

    So it is captured once for each combination with the other ranks' graphs. If a rank has none,
    the launches run one by one.
    """

    _numbers = count(1)

    def __init__(
        self,
        launches: Sequence[Launch],
        counters: _Counters,
        staged: dict[DynamicAddress, int],
        addresses: list[int],
    ) -> None:
        words, (self._agree, *_) = zip(*_collectives(launches))
        self._words, self._one_by_one = "\n".join(words), LaunchList(launches)
        self._capture = partial(_CapturedGraph, launches, counters, dict(staged))
        self._renew()

    def _renew(self) -> None:
        """Drop the graphs and take a new id, so that no other rank counts on one of them."""
        self._number = next(self._numbers)
        self._graphs: dict[Hashable, _CapturedGraph] = {}

    def run(self, addresses: list[int]) -> None:
        if (graph_ids := self._agree(self._words, self._number)) is None:
            self._one_by_one(addresses)
            return
        if graph_ids not in self._graphs:
            self._graphs[graph_ids] = self._capture(addresses)
        self._graphs[graph_ids].run(addresses)
        if len(self._graphs) > MAX_GRAPHS**2:
            self._renew()


def _collectives(launches: Sequence[Launch]) -> list[tuple[str, Agree]]:
    kernels = (step.kernel for step in launches)
    return [
        each.collective for each in kernels if isinstance(each, OrderedKernel) and each.collective
    ]


class GraphCache:
    """Runs launches one by one on new addresses, and as a graph once those come a second time.

    So libraries initialise themselves outside a capture, and what runs once is never captured.
    """

    def __init__(
        self, launches: Sequence[Launch], dynamic: Sequence[DynamicAddress], allocator: Allocator
    ) -> None:
        self._launches, self._allocator = launches, allocator
        self._one_by_one, self._counters = LaunchList(launches), _Counters(launches, allocator)
        self._kind: type[_CapturedGraph | _CollectiveGraph] = (
            _CollectiveGraph if _collectives(launches) else _CapturedGraph
        )
        self._slots = {slot for step in launches for slot, _ in step.words}
        self._dynamic = [r for r in dynamic if r.slot in self._slots and r.stop > r.start]
        self._staged: dict[DynamicAddress, int] = {}  # the address that stands in for the slot's
        self._buffers: list[Memory] = []
        self._key = itemgetter(-1, *self._slots)
        self._graphs: dict[object, _CapturedGraph | _CollectiveGraph | None] = {}
        self._last_miss: list[int] = []
        self._stream, self._changed_streams = get_current_stream(), False

    def __call__(self, addresses: list[int]) -> Repeat | None:
        stream = get_current_stream()
        if stream.ptr != self._stream.ptr:  # the last call may still be using the arena
            stream.wait_event(record_event(self._stream))
            self._stream, self._changed_streams = stream, True
        graph = self._graphs.get(self._key(addresses)) or self._miss(addresses)
        if not graph:
            self._one_by_one(addresses)
            return None
        graph.run(addresses)
        if self._staged or not isinstance(graph, _CapturedGraph):
            return None
        return partial(self._repeat, graph.graph, stream)

    def _repeat(self, graph: Graph, stream: Stream) -> bool:
        if not get_current_stream() is self._stream is stream:
            return False
        graph.launch()
        return True

    def _miss(self, addresses: list[int]) -> _CapturedGraph | _CollectiveGraph | None:
        last, self._last_miss = self._last_miss, list(addresses)
        if len(self._graphs) >= MAX_GRAPHS and self._key(addresses) not in self._graphs:
            if moved := [r for r in self._dynamic if addresses[r.slot] != last[r.slot]]:
                self._stage(moved)
                self._graphs = {self._key(last): None}
            else:
                del self._graphs[next(iter(self._graphs))]
        key = self._key(addresses)
        if key in self._graphs:
            with self._allocator.headroom():
                self._graphs[key] = self._kind(
                    self._launches, self._counters, self._staged, addresses
                )
        return self._graphs.setdefault(key, None)

    def _stage(self, regions: Sequence[DynamicAddress]) -> None:
        for region in regions:
            start = region.start // ALIGNMENT * ALIGNMENT
            self._buffers.append(self._allocator.allocate(region.stop - start))
            self._staged[region] = self._buffers[-1].ptr - start
            self._dynamic.remove(region)
            self._slots.remove(region.slot)
        self._key = itemgetter(-1, *self._slots)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Wait for the last stream, as memory returns to the pool of the one that allocated it."""
        if self._changed_streams and not finalizing():
            self._stream.synchronize()
