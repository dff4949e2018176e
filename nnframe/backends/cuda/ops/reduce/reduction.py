"""Launches of reductions, with or without a fused elementwise prologue."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from nnframe.backends.cuda.ops.elementwise import codegen
from nnframe.backends.cuda.ops.elementwise.codegen import Access, Variant
from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import KERNELS, Function, Launch, bind, compiled, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, next_power_of_two, threads_per_row
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, coalesce, dense_strides
from nnframe.ops.compiler_ops import MAP_REDUCE
from nnframe.ops.reduce.reduction import RANKED, REDUCE, Reduce

SHORT_RUN = 64  # elements a thread; fewer are not worth a second launch
MAX_RUN = 4096  # elements a thread; more would cost a float32 sum its digits
MAX_STRIDES = 256  # that fit in a launch's parameters, with room for the rest


class _Loops(NamedTuple):
    sizes: Ints
    strides: list[Ints]  # of each operand


class _Partition(NamedTuple):
    """The fields of reduction.cuh's `Partition`."""

    outputs: int
    length: int
    splits: int
    group_size: int
    step: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.outputs, THREADS // self.group_size)


def _partition(kept: _Loops, reduced: _Loops) -> _Partition:
    """Assign consecutive threads along whichever axis is the innermost in memory."""
    outputs, length = math.prod(kept.sizes), math.prod(reduced.sizes)
    group_size, step = threads_per_row(outputs, length), 1
    if outputs > 1 and kept.strides[0][-1] < reduced.strides[0][-1]:
        group_size = min(group_size, THREADS // min(next_power_of_two(outputs), 32))
        step = THREADS // group_size
    return _Partition(outputs, length, 1, group_size, step)


def _split(work: _Partition) -> _Partition:
    run = ceil_div(work.length, work.group_size)
    if run <= SHORT_RUN:
        return work
    to_fill_the_gpu = min(8 * sm_count() // work.tiles, run // 16)
    return work._replace(splits=max(to_fill_the_gpu, ceil_div(run, MAX_RUN)))


Compile = Callable[[str, str, int, int], Function]  # of state, output's type, loops kept, reduced


def _of_tensor(kind: str) -> Compile:
    return lambda state, out, *ranks: instance("reduction.cu", "reduce", state, kind, out, *ranks)


def _reduction(
    attrs: Reduce, x: Spec, y: Spec, strides: list[Ints], function: Compile, outputs: int = 1
) -> Kernel | None:
    """Plan a reduction whose loops follow the layout of `x`, over inputs with these `strides`.

    The result is None if it has several `outputs` and is long enough to be split.
    """

    def along(values: Ints, inside: bool) -> Ints:
        return tuple(value for axis, value in enumerate(values) if (axis in attrs.dims) == inside)

    shape, strides = along(x.shape, False), [x.strides, *strides]
    sizes, (*reads, writes) = coalesce(
        shape, *(along(own, False) for own in strides), dense_strides(shape)
    )
    kept, results = _Loops(sizes, reads), _Loops(sizes, [writes])
    reduced = _Loops(*coalesce(along(x.shape, True), *(along(own, True) for own in strides)))
    work = _split(_partition(kept, reduced))
    kept, reduced = (_Loops(loops.sizes, loops.strides[1:]) for loops in (kept, reduced))

    ranks = attrs.kind.startswith("arg")
    value = (x if ranks else y).dtype.compute
    count = work.length
    state = f"{attrs.kind.title()}<{value.name}>"

    def one_pass(
        function: Compile, out: str, work: _Partition, kept: _Loops, reduced: _Loops
    ) -> Launch:
        fields = [n for sizes, steps in (kept, results, reduced) for n in chain(sizes, *steps)]
        kernel = function(state, out, len(kept.sizes), len(reduced.sizes))
        words = len(kept.strides) + outputs
        return bind(kernel, work.tiles * work.splits, words, *work, *fields, count)

    if work.splits == 1:
        return Kernel(attrs.kind, one_pass(function, y.dtype.name, work, kept, reduced))
    if outputs > 1:
        return None

    rows = _Loops(sizes, [dense_strides((*sizes, work.splits))[:-1]])
    row = _Loops((work.splits,), [(1,)])
    begin = one_pass(function, state, work, kept, reduced)
    finish = one_pass(_of_tensor(state), y.dtype.name, _partition(rows, row), rows, row)

    def launch(*words: int) -> None:
        *inputs, y, partial = words
        begin(*inputs, partial)
        finish(partial, y)

    return Kernel(
        attrs.kind, launch, work.outputs * work.splits * (16 if ranks else value.itemsize)
    )


@KERNELS.register(REDUCE)
def _reduce(call: Call) -> Kernel | None:
    (x,), (y,) = call.inputs, call.outputs
    return _reduction(call.attrs, x, y, [x.strides], _of_tensor(x.dtype.name))


@KERNELS.register(RANKED)
def _ranked(call: Call) -> Kernel | None:
    (x,), (indices, _) = call.inputs, call.outputs

    def function(state: str, out: str, *ranks: int) -> Function:
        return instance("reduction.cu", "ranked", state, x.dtype, *ranks)

    return _reduction(call.attrs, x, indices, [x.strides], function, outputs=2)


@KERNELS.register(MAP_REDUCE)
def _map_reduce(call: Call) -> Kernel | None:
    group, values, attrs = call.attrs
    strides = [broadcast_strides(spec, values.shape) for spec in call.inputs]
    if not strides or len(strides) * values.ndim > MAX_STRIDES:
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
    return kernel and replace(kernel, name=f"elementwise {kernel.name}")
