"""Launches of loop nests: how threads are laid over rows and columns; see loop_nest.cuh."""

from __future__ import annotations

import math

from nnframe.backends.cuda.ops.elementwise.nest_codegen import Operand, Tiling, Variant, source
from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, compiled
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, next_power_of_two
from nnframe.core import dtypes
from nnframe.core.loop_nest import LOOP
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import broadcast_strides

WARP = 32
IN_FLIGHT = 64  # bytes that a thread should be loading at once
FEW_HELD, MAX_HELD = 16, 32  # elements of a row in a thread's registers
MAX_RUN = 4096  # rows that a thread sums; more would cost a float32 sum its digits
LEAST_BACKWARDS = 1 << 20  # elements; fewer stay in the L2 cache in any order
RESIDENT = 3  # blocks on a multiprocessor, unless whole rows need their registers
WAVES = 12  # blocks for each multiprocessor; most numbers of resident blocks divide it


class Plan:
    """The tiling of a loop nest. Its rows are split among blocks."""

    def __init__(self, call: Call) -> None:
        self.nest = nest = call.attrs
        is_sum = [nest.group.steps[i].fn == "column_sum" for i in nest.group.results]
        outputs = (y.new(()) if summed else y for y, summed in zip(call.outputs, is_sum))
        self.operands, self.count = [*call.inputs, *outputs], math.prod(nest.shape)
        self.batches, self.rows, self.width = (
            math.prod(nest.shape[axis] for axis in axes) for axes in nest.axes
        )
        self.large = [x for x in self.operands if x.numel == self.count and not x.immediate]
        self.lanes, self.resident = self._lanes(), RESIDENT
        self.is_down = self.streams = False
        packs = ceil_div(self.width, self.lanes)
        loaded = sum(x.dtype.itemsize for x in call.inputs if x in self.large) * self.lanes
        self.slots = max(IN_FLIGHT // max(loaded, 16), 1)
        if nest.reduces_rows:
            self._along_rows(packs)
        else:
            self._in_tiles(packs)
        across = self.group * (1 if self.is_down else self.slots)
        self.tiles = 1 if self.streams else ceil_div(packs, across)

    def allows_lanes(self, count: int) -> bool:
        """Tell whether so many columns of each operand can be one vector."""
        varying = [x for x in self.operands if x.shape and x.shape[-1] > 1]
        if not varying or not all(x.aligned and x.strides[-1] == 1 for x in varying):
            return False
        multiples = [n for x in varying for n in broadcast_strides(x, x.shape)[:-1]]
        multiples += self.nest.shape[-1:] * (len(self.nest.axes[2]) > 1)
        return math.gcd(*multiples) % count == 0

    def _lanes(self) -> int:
        widest = max([x.dtype.itemsize for x in self.large], default=4)
        return next(filter(self.allows_lanes, (8 if widest <= 2 else 4, 4)), 1)

    def _along_rows(self, packs: int) -> None:
        """Give each row a group, which is a whole warp if the GPU has threads to spare."""
        self.group = ceil_div(packs, max(FEW_HELD // self.lanes, 1))
        if self.count < FEW_HELD * THREADS * sm_count():
            self.group = max(min(packs, WARP), self.group if self.group <= WARP else packs)
        self.group = min(next_power_of_two(self.group), THREADS)
        held = (slots := ceil_div(packs, self.group)) * self.lanes
        self.streams = held > MAX_HELD
        if not self.streams:
            self.slots, self.resident = slots, 1 if held > FEW_HELD else 2

    def _in_tiles(self, packs: int) -> None:
        """Narrow tiles need fewer splits to fill the GPU, and so leave fewer partial sums."""
        self.is_down = self.rows > 1
        self.slots = min(self.slots, self.rows) if self.is_down else self.slots
        groups = min(ceil_div(self.rows, self.slots), THREADS // WARP) if self.nest.batches else 1
        self.group = ceil_div(packs, ceil_div(packs, THREADS // groups))
        is_small = self.count < self.slots * self.lanes * THREADS * sm_count()
        if is_small and not self.nest.batches:
            self.slots = 1

    def in_one_block(self) -> Plan:
        """Spread a small nest over all threads of a block, for the least latency."""
        self.lanes = self.tiles = 1
        self.is_down = self.streams = False
        self.group = min(next_power_of_two(self.width), THREADS)
        self.slots = ceil_div(self.width, self.group)
        return self

    def in_vectors(self, lanes: int, slots: int) -> Plan:
        """Give each thread a vector in each of several rows."""
        self.lanes, self.slots, self.is_down = lanes, slots, True
        return self

    def grid(self, splits: int) -> tuple[int, ...]:
        return self.rows, self.width, self.group, self.tiles, splits

    def splits(self) -> int:
        """Partial sums cost memory for each, and streamed rows must stay in the L2 cache."""
        rounds = ceil_div(self.rows, THREADS // self.group * (self.slots if self.is_down else 1))
        if self.nest.batches and rounds <= 4:  # not worth a second launch
            return 1
        blocks = sm_count() * (self.resident if self.nest.batches or self.streams else WAVES)
        splits = max(blocks // (self.batches * self.tiles), ceil_div(rounds * self.slots, MAX_RUN))
        return ceil_div(rounds, ceil_div(rounds, splits))

    def variant(self) -> tuple[Variant, list[int]]:
        """Return what the kernel is specialised for, and the numbers that it is given."""
        strides = [broadcast_strides(x, x.shape) for x in self.operands]
        lengths = list(dict.fromkeys(n for own in strides for n in own if n > 1))
        places = {0: None, 1: -1} | {n: at for at, n in enumerate(lengths, len(self.nest.shape))}
        operands = tuple(
            Operand(x.dtype, tuple(places[n] for n in own), x.immediate)
            for x, own in zip(self.operands, strides)
        )
        reach = max(self.count, *(x.nbytes // x.dtype.itemsize for x in self.operands))
        sizes = self.lanes, self.slots, self.group if self.nest.reduces_rows else 0
        # A pass of column sums finds its operands' ends in the L2 cache, and leaves their starts.
        only_sums_columns = bool(self.nest.batches) and not self.nest.reduces_rows
        is_backwards = only_sums_columns and self.count >= LEAST_BACKWARDS
        flags = self.is_down, self.streams, bool(self.width % self.lanes), is_backwards
        tiling = Tiling("uint32" if reach < 1 << 31 else "uint64", *sizes, *flags)
        is_half = bool(self.large) and all(x.dtype in dtypes.HALVES for x in self.large)
        ranks, numbers = tuple(map(len, self.nest.axes)), [*self.nest.shape, *lengths]
        return Variant(operands, ranks, len(numbers), tiling, self.resident, is_half), numbers


@KERNELS.register(LOOP)
def _loop_nest(call: Call) -> Kernel:
    plan, nest = Plan(call), call.attrs
    (variant, numbers), splits = plan.variant(), nest.splits if nest.batches else plan.splits()
    function = compiled(source(nest.group, variant), "loop_nest")
    grid, blocks = plan.grid(splits), plan.batches * splits * plan.tiles
    return Kernel("loop nest", bind(function, blocks, len(plan.operands), *grid, *numbers))
