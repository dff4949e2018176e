"""Launches of loop nests: how threads are laid over rows and columns; see loop_nest.cuh."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.backends.cuda.ops.elementwise.nest_codegen import Operand, Tiling, Variant, source
from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    ceil_div,
    compiled,
    next_power_of_two,
    workspace_offsets,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core import dtypes
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.loop_nest import LOOP, LoopNest
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, broadcast_strides, dense

IN_FLIGHT = 64  # bytes that a thread should be loading at once
FEW_HELD, MAX_HELD = 16, 32  # elements of a row in a thread's registers
MAX_RUN = 4096  # rows that a thread sums; more would cost a float32 sum its digits
SUMMED_PACKS = 32  # of a tile; narrower tiles need fewer splits
RESIDENT = 2  # blocks that fit on a multiprocessor
WAVES = 24  # blocks for each multiprocessor; most numbers of resident blocks divide it


class _Plan:
    """The tiling of a nest. The splits of its rows are blocks, and give sums of their own."""

    def __init__(self, nest: LoopNest, operands: Sequence[Spec], is_last: bool = False) -> None:
        self.nest, self.operands = nest, operands
        self.batches, self.rows, self.width = (
            math.prod(nest.shape[axis] for axis in axes) for axes in nest.axes
        )
        count = math.prod(nest.shape)
        self.large = [x for x in operands if x.numel == count and not x.immediate]
        self.lanes = lanes = self._lanes()
        packs, self.is_down, self.streams = ceil_div(self.width, lanes), False, False
        loaded = sum(x.dtype.itemsize for x in operands[: nest.group.inputs] if x in self.large)
        self.slots = min(max(IN_FLIGHT // max(loaded * lanes, 16), 1), 8)
        if nest.reduces_rows:
            self._along_rows(packs)
        else:
            self._in_tiles(
                packs, 32 // lanes if is_last else SUMMED_PACKS if nest.batches else THREADS
            )
        self.tiles = 1 if self.streams else ceil_div(packs, self.group * self._across)
        self.splits = 1 if is_last else self._splits()

    def _lanes(self) -> int:
        """Return how many columns of each operand can be one vector."""
        widest = max([x.dtype.itemsize for x in self.large], default=4)
        varying = [x for x in self.operands if x.shape and x.shape[-1] > 1]
        if not varying or not all(x.aligned and x.strides[-1] == 1 for x in varying):
            return 1
        multiples = [n for x in varying for n in broadcast_strides(x, x.shape)[:-1]]
        multiples += self.nest.shape[-1:] * (len(self.nest.axes[2]) > 1)
        return next(n for n in (8 if widest <= 2 else 4, 4, 1) if math.gcd(*multiples) % n == 0)

    def _along_rows(self, packs: int) -> None:
        """Give each row a group. On a GPU that has threads to spare, it is a larger one."""
        is_full = self.batches * self.rows * self.width >= FEW_HELD * 2 * THREADS * sm_count()
        held = FEW_HELD if is_full else 4
        self.group = min(next_power_of_two(ceil_div(packs, max(held // self.lanes, 1))), THREADS)
        self.slots = ceil_div(packs, self.group)
        if self.slots * self.lanes > MAX_HELD:
            self.streams, self.slots = True, 8 if self.lanes == 1 else IN_FLIGHT // 16

    def _in_tiles(self, packs: int, widest: int) -> None:
        self.group = ceil_div(packs, ceil_div(packs, widest))
        self.is_down = self.rows > 1
        if (
            self.batches * self.rows * packs < self.slots * THREADS * sm_count()
            and not self.nest.batches
        ):
            self.slots = 1

    @property
    def _across(self) -> int:
        return 1 if self.is_down else self.slots

    def _splits(self) -> int:
        """Sums cost memory for each split, and streamed rows must stay in the L2 cache."""
        rounds = ceil_div(self.rows, THREADS // self.group * (self.slots if self.is_down else 1))
        blocks = sm_count() * (RESIDENT if self.nest.batches or self.streams else WAVES)
        splits = max(blocks // (self.batches * self.tiles), ceil_div(rounds * self.slots, MAX_RUN))
        if self.nest.batches and rounds <= 4:  # not worth a second launch
            return 1
        return ceil_div(rounds, ceil_div(rounds, splits))

    def launch(self) -> Launch:
        shape, numbers = self.nest.shape, list(self.nest.shape)
        places: dict[int, int | None] = {0: None, 1: -1}
        strides = [broadcast_strides(x, x.shape) for x in self.operands]
        for stride in dict.fromkeys(n for own in strides for n in own if n > 1):
            places[stride] = len(numbers)
            numbers.append(stride)
        operands = tuple(
            Operand(x.dtype, tuple(places[n] for n in own), x.immediate)
            for x, own in zip(self.operands, strides)
        )
        reach = max(math.prod(shape), *(x.nbytes // x.dtype.itemsize for x in self.operands))
        is_short = reach < 1 << 31
        group = self.group if self.nest.reduces_rows else 0
        flags = self.is_down, self.streams, bool(self.width % self.lanes)
        tiling = Tiling("uint32" if is_short else "uint64", self.lanes, self.slots, group, *flags)
        batches, rows, columns = map(len, self.nest.axes)
        is_half = bool(self.large) and all(x.dtype in dtypes.HALVES for x in self.large)
        resident = (
            1 if self.slots * self.lanes > FEW_HELD and group and not self.streams else RESIDENT
        )
        variant = Variant(
            operands, (batches, rows, columns), len(numbers), tiling, resident, is_half
        )
        function = compiled(source(self.nest.group, variant), "loop_nest")
        grid = self.rows, self.width, self.group, self.tiles, self.splits
        blocks = self.batches * self.splits * self.tiles
        return bind(function, blocks, len(operands), *grid, *numbers)


def _adding_up(plan: _Plan, sums: Sequence[Spec]) -> tuple[Launch, list[Spec]]:
    """Return the launch that adds the splits' sums, and the specs of those."""
    shape, count = (plan.batches, plan.splits, plan.width), len(sums)
    partial = [dense(shape, x.dtype.compute, x.device) for x in sums]
    totals = [dense((plan.batches, 1, plan.width), x.dtype, x.device) for x in sums]
    loads = [ScalarOp("load", x.dtype, (k,)) for k, x in enumerate(partial)]
    steps = (*loads, *(load._replace(fn="column_sum") for load in loads))
    group = FusionGroup(count, steps, tuple(range(count, 2 * count)))
    nest = LoopNest(group, shape, plan.width, plan.batches)
    return _Plan(nest, partial + totals, is_last=True).launch(), partial


@KERNELS.register(LOOP)
def _loop_nest(call: Call) -> Kernel:
    group, operands = call.attrs.group, [*call.inputs, *call.outputs]
    plan, results = _Plan(call.attrs, operands), enumerate(group.results, group.inputs)
    sums = [k for k, register in results if group.steps[register].fn == "column_sum"]
    if plan.splits == 1 or not sums:
        return Kernel("loop nest", plan.launch())
    finish, partial = _adding_up(plan, [operands[k] for k in sums])
    for k in sums:
        operands[k] = operands[k].but(dtype=operands[k].dtype.compute)
    begin, (*starts, nbytes) = plan.launch(), workspace_offsets(*(x.nbytes for x in partial))

    def launch(*words: int) -> None:
        places = {k: words[-1] + start for k, start in zip(sums, starts)}
        begin(*(places.get(k, word) for k, word in enumerate(words[:-1])))
        finish(*places.values(), *(words[k] for k in sums))

    return Kernel("loop nest", launch, nbytes)
