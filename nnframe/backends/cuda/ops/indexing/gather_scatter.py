"""Gather, and the choice between the atomic, searching and sorting scatters."""

from __future__ import annotations

import math

from nnframe.backends.cuda.ops.indexing.sort import radix_sort
from nnframe.backends.cuda.runtime import device_assert
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for, ceil_div, workspace_offsets
from nnframe.core.dtypes import HALVES
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, ScatterReduce

STRIP = 128  # the columns that a warp of `scatter_in_order` can take
CHEAP_SEARCH = 1 << 24  # comparisons of indices that `scatter_in_order` may cost
SEGMENT = 64  # as in gather_scatter.cu
_CARRIERS = {1: "int8", 2: "int16", 4: "int32", 8: "int64", 16: "Pack<int32, 4>"}  # by size


def _strides(spec: Spec) -> Ints:
    return broadcast_strides(spec, spec.shape)  # 0 along an axis of size 1


def _lookup(call: Call, shape: Ints, table: Ints, values: Ints) -> Ints:
    """Return the fields of gather_scatter.cu's `Lookup`."""
    size, index, attrs = call.inputs[0].shape[1], _strides(call.inputs[1]), call.attrs
    return (
        *shape,
        size,
        attrs.wrap,
        device_assert.code(attrs.name),
        device_assert.address(),
        *table,
        *index,
        *values,
    )


@KERNELS.register(GATHER)
def _gather(call: Call) -> Kernel:
    x, index = call.inputs
    (outer, count, inner), table, lanes = index.shape, _strides(x), 16 // x.dtype.itemsize
    rows = _strides(index)[2] == 0 and table[2] == 1
    if not (rows and x.aligned) or any(n % lanes for n in (inner, *table[:2])):
        lanes = 1
    shape, table = (outer, count, inner // lanes), (table[0] // lanes, table[1] // lanes, table[2])
    function = instance("gather_scatter.cu", "gather", _CARRIERS[lanes * x.dtype.itemsize])
    lookup = _lookup(call, shape, table, (0, 0, 0))
    return Kernel("gather", bind(function, blocks_for(math.prod(shape)), 3, *lookup))


def _sorted_scatter(call: Call, lookup: Ints, *kinds: object) -> Kernel:
    target, index, _ = call.inputs
    outer, count, inner = index.shape
    lines = inner if _strides(index)[2] else 1
    slots, segments = index.new((outer * lines, count)), outer * ceil_div(count, SEGMENT) * inner
    sort = radix_sort(slots, count, bits=target.shape[1].bit_length())  # which tell -1 from a slot
    check = bind(
        instance("gather_scatter.cu", "check_indices"), blocks_for(slots.numel), 2, *lookup, lines
    )
    functions = (
        instance("gather_scatter.cu", "scatter_sorted", *kinds, last) for last in (False, True)
    )
    passes = [bind(function, blocks_for(segments), 5, *lookup, lines) for function in functions]
    sizes = slots.nbytes, slots.nbytes, segments * target.dtype.compute.itemsize, sort.workspace
    *starts, end = workspace_offsets(*sizes)

    def launch(_: int, index: int, source: int, target: int, workspace: int) -> None:
        slots, order, sums, spare = [workspace + start for start in starts]
        check(index, slots)
        sort.launch(slots, order, *([spare] if sort.workspace else []))
        for each in passes:
            each(slots, order, source, sums, target)

    return Kernel("scatter_sorted", launch, end)


@KERNELS.register(SCATTER)
def _scatter(call: Call) -> Kernel:
    target, index, source = call.inputs
    (outer, count, inner), kinds = index.shape, (target.dtype, f"nf::{call.attrs.reduce.name}")
    lookup = _lookup(call, index.shape, _strides(target), _strides(source))
    width = STRIP if _strides(index)[2] == 0 else 1
    warps = outer * count * ceil_div(inner, width)
    rounds = target.dtype in HALVES and call.attrs.reduce in (
        ScatterReduce.ADD,
        ScatterReduce.MUL,
    )  # at each atomic
    if count > 1 and warps * max(count, 32) <= CHEAP_SEARCH:
        name, blocks, lookup = "scatter_in_order", blocks_for(32 * warps), (*lookup, width)
    elif count > 1 and (rounds or call.settings.repeatable or call.attrs.name == "embedding"):
        return _sorted_scatter(call, lookup, *kinds)
    else:
        name, blocks = "scatter", blocks_for(index.numel)
    scatter = bind(instance("gather_scatter.cu", name, *kinds), blocks, 3, *lookup)
    return Kernel(name, lambda _, index, source, target: scatter(index, source, target))
