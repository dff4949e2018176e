"""Elementwise kernels: each member's loops and vector width, and which members share a launch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from nnframe.backends.cuda.ops.elementwise import codegen
from nnframe.backends.cuda.ops.elementwise.codegen import Access, Variant
from nnframe.backends.cuda.runtime import device_assert
from nnframe.backends.cuda.runtime.launch import KERNELS, PARAMETER_BYTES, Launch, bind, compiled
from nnframe.backends.cuda.runtime.sizes import blocks_for, ceil_div
from nnframe.core.fusion_group import FusionGroup, Member, ScalarOp, members
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, coalesce

CAPACITIES = (1, 8)  # members, besides the most that fit; long parameters make a launch slow
MIN_STRIPED = 1 << 18  # elements, from which one a thread leaves too few loads in flight


class _LoopNest(NamedTuple):
    words: Ints
    blocks: int
    layout: Ints  # a `Layout` of map.cuh, after its first field


def _fits_lanes(spec: Spec, steps: Ints, lanes: int) -> bool:
    *outer, inner = steps
    return inner == 0 or (inner == 1 and spec.aligned and not any(step % lanes for step in outer))


def _access(spec: Spec, steps: Ints, lanes: int) -> Access:
    if spec.immediate:
        return Access.IMMEDIATE
    if not any(steps):
        return Access.UNIFORM
    return Access.SINGLE if steps[-1] == 0 and lanes > 1 else Access.PACK


def _plan(member: Member) -> tuple[Variant, _LoopNest]:
    operands, first = (*member.inputs, *member.outputs), member.outputs[0]
    strides = (broadcast_strides(spec, first.shape) for spec in operands)
    sizes, (_, *steps) = coalesce(first.shape, first.strides, *strides)
    if first.numel == 1:  # as a vector of any other length, whose kernel it then shares
        steps = [(int(not spec.immediate),) for spec in operands]

    widest = max(spec.dtype.itemsize for spec, step in zip(operands, steps) if any(step))
    lanes, striped = max(16 // widest, 4), False
    ragged = len(sizes) > 1 and sizes[-1] % lanes
    if ragged or not all(_fits_lanes(spec, step, lanes) for spec, step in zip(operands, steps)):
        striped = first.numel >= MIN_STRIPED and sizes[-1] >= 4 * 32 * lanes
        lanes = 2 * lanes if striped else 1
    row = ceil_div(sizes[-1], 32 * lanes) * 32 * lanes if striped else sizes[-1]
    count = math.prod(sizes[:-1]) * row

    accesses = tuple(_access(spec, step, lanes) for spec, step in zip(operands, steps))
    variant = Variant(tuple(spec.dtype for spec in operands), accesses, lanes, len(sizes), striped)
    layout = (count, *sizes, *((1,) if variant.flat else chain(*steps)))
    return variant, _LoopNest(member.words, blocks_for(ceil_div(count, lanes)), layout)


def _launches(
    group: FusionGroup, variant: Variant, nests: list[_LoopNest]
) -> Iterator[tuple[Launch, Ints]]:
    """Yield the launches for members of one variant, described in the kernel's parameters."""
    operands, fields = len(variant.dtypes), 1 + len(nests[0].layout)
    most = max((PARAMETER_BYTES // 8 - 1) // (operands + fields), 1)
    capacity = min(next((n for n in CAPACITIES if n >= len(nests)), most), most)
    # Without contraction, a fused group gives the same bits as its ops one by one.
    function = compiled(codegen.source(group, variant, capacity), "map", "-fmad=false")
    for start in range(0, len(nests), capacity):
        batch = nests[start : start + capacity]
        unused, blocks = capacity - len(batch), 0
        table = [0] * (unused * operands)
        for nest in batch:
            blocks += nest.blocks
            table += (blocks, *nest.layout)
        table += [blocks] * (unused * fields)  # no block comes after their ends
        words = tuple(chain(*(nest.words for nest in batch)))
        yield bind(function, blocks, len(words), *table, device_assert.address()), words


def group_launch(group: FusionGroup, applications: Iterable[Member]) -> Launch:
    alike: dict[Variant, list[_LoopNest]] = defaultdict(list)
    for variant, nest in map(_plan, applications):
        alike[variant].append(nest)
    launches = [
        part for variant, nests in alike.items() for part in _launches(group, variant, nests)
    ]
    first, words = launches[0]
    if len(launches) == 1 and words == tuple(range(len(words))):
        return first
    picks = [(part, itemgetter(*words)) for part, words in launches]

    def launch(*words: int) -> None:
        for part, pick in picks:
            part(*pick(words))

    return launch


def copies(pairs: Sequence[tuple[Spec, Spec]]) -> Launch:
    """Return a launch that copies on (source, target, source, target, ...), all of one dtype."""
    group = FusionGroup(1, (ScalarOp("load", pairs[0][0].dtype.compute, (0,)),), (0,))
    return group_launch(
        group, (Member((x,), (y,), (2 * i, 2 * i + 1)) for i, (x, y) in enumerate(pairs))
    )


@KERNELS.register(MAP)
def _map(call: Call) -> Kernel:
    return Kernel("elementwise", group_launch(call.attrs, members(call)))
