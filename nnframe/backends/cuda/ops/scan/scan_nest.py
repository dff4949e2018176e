"""Launches of scan nests: how blocks are laid over the lanes; see scan_nest.cuh."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain

from nnframe.backends.cuda.ops.scan.scan_codegen import Operand, Variant, source
from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, compiled
from nnframe.backends.cuda.runtime.nvrtc import FAST_DIVISION, THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, next_power_of_two, workspace_offsets
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, coalesce, dense_strides
from nnframe.ops.reduce.linear_scan import CHUNK, LINEAR_SCAN, SCAN_NEST, ScanNest
from nnframe.ops.reduce.reduction import REDUCE, Reduce

FEW_LANES = 16  # of a block; fewer would waste a part of each sector of memory


def _tile(steps: int, sizes: Ints) -> tuple[int, int]:
    """Return a block's rows and columns. Its other threads split time, which fills the GPU."""
    plenty = next_power_of_two(math.prod(sizes) // sm_count() + 1) // 2
    short = THREADS // next_power_of_two(ceil_div(steps, CHUNK))
    lanes = min(max(plenty, short, FEW_LANES), THREADS)
    columns = min(next_power_of_two(sizes[-1]), lanes)
    return min(next_power_of_two(sizes[-2]), lanes // columns), columns


def _finish(call: Call, y: Spec, shape: Ints, dims: Ints, strides: Ints) -> tuple[Spec, Kernel]:
    """Return the spec of partial sums, in the order of `y`, and the kernel that adds them."""
    kept = sorted(set(range(len(shape))) - set(dims), key=lambda axis: -strides[axis])
    order = (*dims, *kept)
    partial = y.new([shape[axis] for axis in order], y.dtype.compute)
    how = Reduce("sum", tuple(range(len(dims))), False, y.dtype)
    total = replace(
        call, op=REDUCE, attrs=how, inputs=(partial,), outputs=(REDUCE.shapes(how, partial),)
    )
    kernel = KERNELS.prepare[REDUCE](total)
    assert kernel is not None
    return partial.but(shape=shape, strides=dense_strides(shape, order)), kernel


@KERNELS.register(SCAN_NEST)
def _scan_nest(call: Call) -> Kernel:
    """A sum that spans blocks leaves partial sums in the workspace, for a second kernel."""
    (group, shape, (dim, reverse)), specs = call.attrs, call.inputs + call.outputs
    strides = [broadcast_strides(spec, shape) for spec in specs]
    lanes = tuple([1 if axis == dim else n for axis, n in enumerate(shape)])
    sizes, (_, *steps) = coalesce(lanes, dense_strides(shape), *strides)
    if len(sizes) == 1:
        sizes, steps = (1, *sizes), [(0, *own) for own in steps]
    tile = (*[1] * (len(sizes) - 2), *_tile(shape[dim], sizes))
    operands = [Operand(x.dtype, own[dim], x.immediate) for x, own in zip(specs, strides)]
    finishes = []
    for k, register in enumerate(group.results, group.inputs):
        if group.steps[register].fn != "sum":
            continue
        is_summed, time = [not n for n in steps[k]], shape[dim] if operands[k].stride else 1
        operands[k] = operands[k]._replace(sums=(is_summed[-2], is_summed[-1]))
        parts = [ceil_div(n, each) if sums else n for n, each, sums in zip(sizes, tile, is_summed)]
        if dims := tuple([a for a, n in enumerate(parts, 1) if is_summed[a - 1] and n > 1]):
            partial, finish = _finish(
                call, specs[k], (time, *parts), dims, (operands[k].stride, *steps[k])
            )
            operands[k] = operands[k]._replace(
                dtype=partial.dtype, stride=partial.strides[0] * (time > 1)
            )
            steps[k] = partial.strides[1:]
            finishes.append((k, partial.nbytes, finish))
    variant = Variant(tuple(operands), len(sizes), tile[-2], tile[-1], reverse)
    function, blocks = (
        compiled(source(group, variant), "scan_nest", FAST_DIVISION),
        math.prod(map(ceil_div, sizes, tile)),
    )
    run = bind(function, blocks, len(specs), shape[dim], *sizes, *chain(*steps))
    *starts, nbytes = workspace_offsets(*(n for _, own, x in finishes for n in (own, x.workspace)))

    def launch(*words: int) -> None:
        partials = {k: words[-1] + start for (k, *_), start in zip(finishes, starts[::2])}
        run(*[partials.get(k, words[k]) for k in range(len(specs))])
        for (k, _, finish), start in zip(finishes, starts[1::2]):
            finish.launch(partials[k], words[k], *[words[-1] + start] * bool(finish.workspace))

    return Kernel("scan nest", launch, nbytes)


@KERNELS.register(LINEAR_SCAN)
def _linear_scan(call: Call) -> Kernel | None:
    a = call.inputs[0]
    loads = [ScalarOp("load", a.dtype, (k,)) for k in range(3)]
    steps = (*loads, ScalarOp("scan", a.dtype, (0, 1, 2)), ScalarOp("last", a.dtype, (3,)))
    nest = ScanNest(FusionGroup(3, steps, (3, 4)), a.shape, call.attrs)
    return _scan_nest(replace(call, op=SCAN_NEST, attrs=nest))
