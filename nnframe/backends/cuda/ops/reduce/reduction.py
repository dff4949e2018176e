"""Reductions and running sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from nnframe.backends.cuda.ops.elementwise import codegen
from nnframe.backends.cuda.ops.elementwise.codegen import Access, Variant
from nnframe.backends.cuda.runtime.device import processors
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Function,
    Launch,
    bind,
    blocks_for,
    ceil_div,
    compiled,
    instance,
    power_of_two,
    team_for,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, coalesce, dense_strides, row_major
from nnframe.ops.compiler_ops import MAP_REDUCE
from nnframe.ops.reduce.cumulative import CUMSUM
from nnframe.ops.reduce.reduction import REDUCE, Reduce

SHORT_RUN = 64  # elements a thread; fewer are not worth a second launch
LONGEST_RUN = 4096  # elements a thread; more would cost a float32 sum its digits
MOST_STRIDES = 256  # that fit in a launch's parameters, with room for the rest


class _Loops(NamedTuple):
    sizes: Ints
    strides: list[Ints]  # of each operand


class _Division(NamedTuple):
    """As in reduction.cuh."""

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
    if outputs > 1 and kept.strides[0][-1] < reduced.strides[0][-1]:
        team = min(team, THREADS // min(power_of_two(outputs), 32))
        step = THREADS // team
    return _Division(outputs, length, 1, team, step)


def _split(work: _Division) -> _Division:
    run = ceil_div(work.length, work.team)
    if run <= SHORT_RUN:
        return work
    to_fill_the_gpu = min(8 * processors() // work.tiles, run // 16)
    return work._replace(splits=max(to_fill_the_gpu, ceil_div(run, LONGEST_RUN)))


Compile = Callable[[str, str, int, int], Function]  # of state, output's type, loops kept, reduced


def _of_tensor(kind: str) -> Compile:
    return lambda state, out, *ranks: instance("reduction.cu", "reduce", state, kind, out, *ranks)


def _reduction(attrs: Reduce, x: Spec, y: Spec, strides: list[Ints], function: Compile) -> Kernel:
    """The loops follow `x`. The inputs have these strides, in its shape."""

    def along(values: Ints, inside: bool) -> Ints:
        return tuple(value for axis, value in enumerate(values) if (axis in attrs.dims) == inside)

    shape, strides = along(x.shape, False), [x.strides, *strides]
    sizes, (*reads, writes) = coalesce(
        shape, *(along(own, False) for own in strides), dense_strides(shape)
    )
    kept, results = _Loops(sizes, reads), _Loops(sizes, [writes])
    reduced = _Loops(*coalesce(along(x.shape, True), *(along(own, True) for own in strides)))
    work = _split(_divide(kept, reduced))
    kept, reduced = (_Loops(loops.sizes, loops.strides[1:]) for loops in (kept, reduced))

    ranks = attrs.kind.startswith("arg")
    value = (x if ranks else y).dtype.compute
    state = f"{attrs.kind.title()}<{value.name}>"

    def one_pass(
        function: Compile, out: str, work: _Division, kept: _Loops, reduced: _Loops
    ) -> Launch:
        fields = [n for sizes, steps in (kept, results, reduced) for n in chain(sizes, *steps)]
        kernel = function(state, out, len(kept.sizes), len(reduced.sizes))
        return bind(kernel, work.tiles * work.splits, len(kept.strides) + 1, *work, *fields)

    if work.splits == 1:
        return Kernel(attrs.kind, one_pass(function, y.dtype.name, work, kept, reduced))

    rows = _Loops(sizes, [dense_strides((*sizes, work.splits))[:-1]])
    row = _Loops((work.splits,), [(1,)])
    begin = one_pass(function, state, work, kept, reduced)
    finish = one_pass(_of_tensor(state), y.dtype.name, _divide(rows, row), rows, row)

    def launch(*words: int) -> None:
        *inputs, y, partial = words
        begin(*inputs, partial)
        finish(partial, y)

    return Kernel(
        attrs.kind, launch, work.outputs * work.splits * (16 if ranks else value.itemsize)
    )


@KERNELS.register(REDUCE)
def _reduce(call: Call) -> Kernel:
    (x,), (y,) = call.inputs, call.outputs
    return _reduction(call.attrs, x, y, [x.strides], _of_tensor(x.dtype.name))


@KERNELS.register(MAP_REDUCE)
def _map_reduce(call: Call) -> Kernel | None:
    group, values, attrs = call.attrs
    strides = [broadcast_strides(spec, values.shape) for spec in call.inputs]
    if not strides or len(strides) * values.ndim > MOST_STRIDES:
        return None
    accesses = tuple(
        Access.IMMEDIATE if spec.immediate else Access.SINGLE if any(own) else Access.UNIFORM
        for spec, own in zip(call.inputs, strides)
    )
    kinds = tuple(spec.dtype for spec in (*call.inputs, values))

    def function(state: str, out: str, kept: int, reduced: int) -> Function:
        variant = Variant(kinds, accesses, 1, reduced)
        source = codegen.reducing_source(group, variant, kept, state, out)
        return compiled(source, "map_reduce", "-fmad=false")

    kernel = _reduction(attrs, values, call.outputs[0], strides, function)
    return replace(kernel, name=f"elementwise {kernel.name}")


@KERNELS.register(CUMSUM, row_major)
def _cumsum(call: Call) -> Kernel:
    (x,), (outer, length, inner) = call.inputs, call.inputs[0].shape
    lines, wide = outer * inner, "float64" if x.dtype.is_floating_point else "int64"
    team = (
        team_for(lines, length)
        if inner == 1
        else min(team_for(lines, length), THREADS // min(power_of_two(lines), 32))
    )
    fields = (lines, length, inner, call.attrs, team)
    function = instance("cumsum.cu", "cumsum", x.dtype, wide)
    return Kernel("cumsum", bind(function, blocks_for(lines * team), 2, *fields))
