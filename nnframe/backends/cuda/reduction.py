"""Reductions and sorting."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnframe.backends.cuda.launch import (
    KERNELS,
    Launch,
    bind,
    blocks_for,
    ceil_div,
    instance,
    power_of_two,
    team_for,
)
from nnframe.backends.cuda.nvrtc import THREADS
from nnframe.backends.cuda.runtime import processors
from nnframe.core.kernel import Call, Kernel
from nnframe.core.spec import Ints, coalesce, dense_strides, row_major
from nnframe.ops.reduction import REDUCE
from nnframe.ops.sorting import ARGSORT

SHORT_RUN = 64  # elements a thread; fewer are not worth a second launch
LONGEST_RUN = 4096  # elements a thread; more would cost a float32 sum its digits


class _Loops(NamedTuple):
    sizes: Ints
    strides: Ints


class _Division(NamedTuple):
    """As in reduce.cu."""

    outputs: int
    length: int
    splits: int
    team: int
    step: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.outputs, THREADS // self.team)


def _divide(kept: _Loops, reduced: _Loops) -> _Division:
    """Neighbouring threads follow whichever axis is the innermost in memory."""
    outputs, length = math.prod(kept.sizes), math.prod(reduced.sizes)
    team, step = team_for(outputs, length), 1
    if outputs > 1 and kept.strides[-1] < reduced.strides[-1]:
        team = min(team, THREADS // min(power_of_two(outputs), 32))
        step = THREADS // team
    return _Division(outputs, length, 1, team, step)


def _split(work: _Division) -> _Division:
    run = ceil_div(work.length, work.team)
    if run <= SHORT_RUN:
        return work
    to_fill_the_gpu = min(8 * processors() // work.tiles, run // 16)
    return work._replace(splits=max(to_fill_the_gpu, ceil_div(run, LONGEST_RUN)))


def _pass(types: tuple[object, ...], work: _Division, *loops: _Loops) -> Launch:
    kept, _, reduced = loops
    function = instance("reduce.cu", "reduce", *types, len(kept.sizes), len(reduced.sizes))
    fields = [field for loop in loops for field in (*loop.sizes, *loop.strides)]
    return bind(function, work.tiles * work.splits, 2, *work, *fields)


@KERNELS.register(REDUCE)
def _reduce(call: Call) -> Kernel:
    (x,), (y,), kind, dims = call.inputs, call.outputs, call.attrs.kind, call.attrs.dims

    def along(values: Ints, inside: bool) -> Ints:
        return tuple(value for axis, value in enumerate(values) if (axis in dims) == inside)

    shape = along(x.shape, False)
    sizes, (reads, writes) = coalesce(shape, along(x.strides, False), dense_strides(shape))
    lengths, (steps,) = coalesce(along(x.shape, True), along(x.strides, True))
    kept, results, reduced = _Loops(sizes, reads), _Loops(sizes, writes), _Loops(lengths, steps)

    ranks = kind.startswith("arg")
    value = (x if ranks else y).dtype.compute
    state, work = f"{kind.title()}<{value.name}>", _split(_divide(kept, reduced))
    if work.splits == 1:
        return Kernel(kind, _pass((state, x.dtype, y.dtype), work, kept, results, reduced))

    rows = _Loops(sizes, dense_strides((*sizes, work.splits))[:-1])
    row = _Loops((work.splits,), (1,))
    begin = _pass((state, x.dtype, state), work, kept, results, reduced)
    finish = _pass((state, state, y.dtype), _divide(rows, row), rows, results, row)

    def launch(x: int, y: int, partial: int) -> None:
        begin(x, partial)
        finish(partial, y)

    return Kernel(kind, launch, work.outputs * work.splits * (16 if ranks else value.itemsize))


@KERNELS.register(ARGSORT, row_major)
def _argsort(call: Call) -> Kernel:
    (x,), (y,) = call.inputs, call.outputs
    function, blocks = instance("sort.cu", "merge_runs", x.dtype), blocks_for(x.numel)
    runs = [1 << level for level in range(max((x.shape[1] - 1).bit_length(), 1))]
    merges = [bind(function, blocks, 3, *x.shape, run, call.attrs) for run in runs]

    def launch(x: int, y: int, spare: int) -> None:
        source, target = (spare, y) if len(merges) % 2 else (y, spare)
        for merge in merges:
            merge(x, source, target)
            source, target = target, source

    return Kernel("merge sort", launch, y.nbytes)
