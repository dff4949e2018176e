"""Maps and reductions as loop nests, and the index arithmetic that lets two nests share loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul

from nnframe.compiler.fusion.expression import concatenate
from nnframe.compiler.ir import Instruction, Ref
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.fusion_group import MAX_OPERANDS, MAX_STEPS, FusionGroup, ScalarOp
from nnframe.core.loop_nest import LOOP, LoopNest, is_position
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import Backend, backend_of
from nnframe.core.spec import ALIGNMENT, Ints, broadcast_strides, coalesce, order_of, strided
from nnframe.core.storage import Storage
from nnframe.ops.reduce.reduction import REDUCE

MAX_WIDTH = 1 << 20  # of a row; one block of threads reduces it
FEW_ROWS, SHORT_ROW = 64, 1 << 13  # so a few rows must be short
FEW_BATCHES, SMALL_BATCH = 1 << 10, 1 << 11  # each takes a block, so many must not be small
MAX_WIDTH_BOTH_WAYS = 1 << 12  # where columns are summed too, in registers


def number(value: int, device: Device) -> Ref:
    return Ref(Storage(value, value, 0), 0, strided((), (), (), dtypes.int64, device, True, True))


def copying(source: Ref, target: Ref) -> Instruction:
    group = FusionGroup(1, (ScalarOp("load", source.spec.dtype.compute, (0,)),), (0,))
    return Instruction(MAP, group, (source,), (target,))


def backend_for(step: Instruction) -> Backend:
    return backend_of(step.outputs[0].spec.device)


def with_strides(ref: Ref, shape: Ints, strides: Iterable[int], start: int = 0) -> Ref:
    """Return a view of the same memory that begins `start` elements later."""
    spec = ref.spec
    if spec.immediate and not spec.shape:
        return ref
    strides = tuple([stride if n > 1 else 0 for n, stride in zip(shape, strides)])
    shape = tuple([n if stride else 1 for n, stride in zip(shape, strides)])
    shift = start * spec.dtype.itemsize
    aligned = spec.aligned and shift % ALIGNMENT == 0
    spec = strided(shape, strides, strides, spec.dtype, spec.device, aligned, spec.immediate)
    return Ref(ref.storage, ref.offset + shift, spec)


def _nest(step: Instruction, nest: LoopNest, view: Callable[[Ref], Ref]) -> Instruction:
    return Instruction(LOOP, nest, tuple(map(view, step.inputs)), tuple(map(view, step.outputs)))


def _in_order(step: Instruction, nest: LoopNest, lead: Ref) -> Instruction:
    """Return the fewest loops that follow one operand's memory."""
    strides = [broadcast_strides(ref.spec, nest.shape) for ref in (lead, *step.operands)]
    shape, (_, *steps) = coalesce(nest.shape, *strides)
    own = iter(steps)
    return _nest(step, nest._replace(shape=shape), lambda ref: with_strides(ref, shape, next(own)))


def as_nest(step: Instruction) -> Instruction | None:
    """Return an instruction as a loop nest, if it is one that may be fused."""
    if step.op is LOOP:
        return step if step.attrs.splits == 1 else None
    if step.op is REDUCE:
        return _reduction(step) if backend_for(step).has_loop_nests else None
    if step.op is not MAP or len(step.outputs) > len(step.attrs.results) or step.attrs.guarded:
        return None
    is_in_place = any(x.storage is y.storage for x in step.inputs for y in step.outputs)
    return None if is_in_place else of_map(step)


def of_map(step: Instruction) -> Instruction:
    return _in_order(step, LoopNest(step.attrs, step.outputs[0].spec.shape), step.outputs[0])


def _reduction(step: Instruction) -> Instruction | None:
    """Take a reduction of the innermost axes, or a sum of those between batches and columns."""
    (x,), (y,), (kind, dims, keepdim, dtype) = step.inputs, step.outputs, step.attrs
    shape, own = x.spec.shape, iter(y.spec.strides)
    strides = [next(own) if keepdim or axis not in dims else 0 for axis in range(len(shape))]
    y = with_strides(y, shape, [0 if axis in dims else n for axis, n in enumerate(strides)])
    axes = [axis for axis in order_of(shape, x.spec.strides) if shape[axis] > 1]
    pattern = "".join("r" if axis in dims else "k" for axis in axes)
    if kind not in ("sum", "max", "min") or set(pattern.strip("k")) != {"r"}:
        return None
    batches = math.prod(shape[axis] for axis in axes[: pattern.index("r")])
    if pattern.endswith("r"):
        fn, width = f"row_{kind}", x.spec.numel // batches
        fits, batches = width <= (SHORT_ROW if batches < FEW_ROWS else MAX_WIDTH), 0
    else:
        fn, width = f"column_{kind}", y.spec.numel // batches
        is_worthy = batches <= FEW_BATCHES or x.spec.numel >= batches * SMALL_BATCH
        fits = kind == "sum" and is_worthy and y.spec.is_dense(lambda _: x.spec.order)
    load, reduce = ScalarOp("load", dtype.compute, (0,)), ScalarOp(fn, dtype.compute, (0,))
    nest = LoopNest(FusionGroup(1, (load, reduce), (1,)), shape, width, batches)
    return _in_order(step._replace(outputs=(y,)), nest, x) if fits else None


def as_map(step: Instruction) -> Instruction | None:
    """Return a loop nest as a map, if it has nothing more than a map may have."""
    group, width = step.attrs.group, step.attrs.width
    is_small = len(step.operands) <= MAX_OPERANDS and len(group.steps) <= MAX_STEPS
    if width or not is_small or any(is_position(ref.spec) for ref in step.inputs):
        return None
    return Instruction(MAP, group, step.inputs, step.outputs)


def points(step: Instruction) -> int:
    return math.prod(step.attrs.shape)


def cuts_of(shape: Ints) -> set[int]:
    """Return the numbers of points at which an axis ends."""
    return {1, *accumulate(reversed(shape), mul)}


def split(step: Instruction, cuts: Collection[int]) -> Instruction | None:
    """Split a nest's axes at further cuts, if each of all its cuts divides the next."""
    old = step.attrs.shape
    ordered = sorted({*cuts, *cuts_of(old)}, reverse=True)
    if any(outer % inner for outer, inner in pairwise(ordered)):
        return None
    shape = tuple([outer // inner for outer, inner in pairwise(ordered)]) or (1,)
    if shape == old:
        return step
    units = [math.prod(old[axis + 1 :]) for axis in range(len(old))]
    axes = [next(a for a, unit in enumerate(units) if unit <= cut) for cut in ordered[1:] or [1]]
    steps = [(axis, cut // units[axis]) for axis, cut in zip(axes, ordered[1:] or [1])]
    return _reindexed(step, shape, steps, [0] * len(old))


def _reindexed(
    step: Instruction, shape: Ints, steps: Sequence[tuple[int, int]], starts: Sequence[int]
) -> Instruction:
    """Give a nest new axes, each of which takes steps of some length along an old one."""

    def view(ref: Ref) -> Ref:
        if not (old := ref.spec.strides):
            return ref
        strides = [old[axis] * length for axis, length in steps]
        return with_strides(ref, shape, strides, sum(map(mul, starts, old)))

    return _nest(step, step.attrs._replace(shape=shape), view)


def restricted(step: Instruction, own: Ref, view: Ref, shape: Ints) -> Instruction | None:
    """Return a nest without reductions over those points at which its operand `own` has the
    elements of `view`, which is broadcast to `shape`.

    The new axes are those of `shape`, split where one runs through several of the nest's. The
    result is None if the view does not lie along the nest's axes.
    """
    sizes, strides = step.attrs.shape, own.spec.strides
    axes = sorted((a for a, n in enumerate(sizes) if n > 1), key=lambda axis: -strides[axis])
    rest, starts = (view.offset - own.offset) // own.spec.dtype.itemsize, [0] * len(sizes)
    if view.spec.dtype is not own.spec.dtype or rest < 0 or not all(strides[a] for a in axes):
        return None
    for axis in axes:
        starts[axis], rest = divmod(rest, strides[axis])
    ends, loops = list(starts), []
    for n, stride in reversed(list(zip(shape, broadcast_strides(view.spec, shape)))):
        while n > 1 and stride:
            axis = next((axis for axis in axes if strides[axis] <= stride), -1)
            if axis < 0 or stride % strides[axis]:
                return None
            length = stride // strides[axis]
            count = n if (n - 1) * length < sizes[axis] else sizes[axis] // length
            if count < 2 or n % count:
                return None
            loops.append((count, (axis, length)))
            ends[axis] += (count - 1) * length
            n, stride = n // count, stride * count
        if n > 1:
            loops.append((n, (0, 0)))
    if rest or any(end >= n for end, n in zip(ends, sizes)):
        return None
    new_shape, steps = zip(*reversed(loops or [(1, (0, 0))]))
    return _reindexed(step, new_shape, steps, starts)


def widened(step: Instruction, width: int) -> Instruction:
    """Return a nest that takes each point of this one for a row."""
    shape = step.attrs.shape
    steps = [*((axis, 1) for axis in range(len(shape))), (0, 0)]
    return _reindexed(step, (*shape, width), steps, [0] * len(shape))


def aligned(first: Instruction, second: Instruction) -> tuple[Instruction, Instruction] | None:
    """Return two nests of equally many points with the same axes."""
    a, b = split(first, cuts_of(second.attrs.shape)), split(second, cuts_of(first.attrs.shape))
    return (a, b) if a and b else None


def fused(
    first: Instruction, second: Instruction, is_needed: Callable[[Ref], bool]
) -> Instruction | None:
    """Return two nests that have the same axes as one, if their reductions agree and it fits."""
    widths = {first.attrs.width, second.attrs.width} - {0}
    batches = {first.attrs.batches, second.attrs.batches} - {0}
    if len(widths) > 1 or len(batches) > 1:
        return None
    group, inputs, outputs = concatenate((first, second), is_needed)
    nest = LoopNest(group, first.attrs.shape, sum(widths), sum(batches))
    room = 1 + backend_for(first).has_loop_nests
    if len(inputs) + len(outputs) > room * MAX_OPERANDS or len(group.steps) > room * MAX_STEPS:
        return None
    if nest.batches and nest.width > MAX_WIDTH_BOTH_WAYS and nest.reduces_rows:
        return None
    return Instruction(LOOP, nest, inputs, outputs)
