"""A loop's body for one sequence of the batch, from which a persistent kernel is generated.

That takes a body of loop nests and of GEMMs with constant weights, in which no sequence reads what
another has written.
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import reduce

from nnframe.compiler.fusion import nests
from nnframe.compiler.fusion.inlining import inline_values
from nnframe.compiler.fusion.loops import fuse_loops
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.loop import Body, Region, RowBody
from nnframe.compiler.passes.pieces import fill_only_gaps, split_readers
from nnframe.compiler.scan.distribution import is_overwritten
from nnframe.core.loop_nest import is_position
from nnframe.core.op import MAP
from nnframe.core.storage import Storage
from nnframe.ops.linalg.matmul import MATMUL, PLAIN

MIN_POINTS = 256  # of a sequence's largest nest, where no GEMM says what the sequences are
WEIGHT = -1  # in place of a row stride

Row = tuple[Instruction, list[int]]  # for the first sequence, with its operands' row strides


def _nest_for_row(nest: Instruction, rows: int) -> Row | None:
    each, rest = divmod(nests.points(nest), rows)
    if rest or each % max(nest.attrs.width, 1) or not (split := nests.split(nest, {each})):
        return None
    shape = split.attrs.shape
    cut = next(axis for axis in range(len(shape) + 1) if math.prod(shape[:axis]) == rows)
    strides = []
    for x in split.operands:
        own = x.spec.strides or (0,) * len(shape)
        if any(own[axis] != own[axis + 1] * shape[axis + 1] for axis in range(cut - 1)):
            return None
        strides.append(own[cut - 1] * x.spec.dtype.itemsize if cut else 0)
    inner = shape[cut:] or (1,)
    inputs, outputs = (
        tuple(nests.with_strides(x, inner, x.spec.strides[cut:] or (0,)) for x in refs)
        for refs in (split.inputs, split.outputs)
    )
    return Instruction(split.op, split.attrs._replace(shape=inner), inputs, outputs), strides


def _gemm_for_row(step: Instruction, rows: int) -> Row | None:
    (a, b, *bias), (y,) = step.inputs, step.outputs
    a, b = (
        x._replace(spec=x.spec.but(shape=x.spec.shape[::-1], strides=x.spec.strides[::-1]))
        if is_flipped
        else x
        for x, is_flipped in zip((a, b), step.attrs)
    )
    if a.spec.ndim != 2 or a.spec.shape[0] != rows:
        return None
    steps = [x.spec.strides[0] * x.spec.dtype.itemsize * (rows > 1) for x in (a, y)]
    a, y = (nests.with_strides(x, (1, x.spec.shape[1]), (0, x.spec.strides[1])) for x in (a, y))
    if a.spec.shape[1] != b.spec.shape[0]:  # it was expanded
        return None
    strides = [steps[0], WEIGHT, *[0] * len(bias), steps[1]]
    return Instruction(MATMUL, PLAIN, (a, b, *bias), (y,)), strides


def _with_regions(body: Body, program: Program, found: list[Row], rows: int) -> RowBody | None:
    """Give each sequence a copy of what it uses, unless the sequences depend on each other."""
    uses: dict[tuple[Storage, int], list[Ref]] = defaultdict(list)
    for step, strides in found:
        for x, stride in zip(step.operands, strides):
            if not x.spec.immediate:
                uses[x.storage, stride].append(x)
    homes, regions = dict[tuple[Storage, int], tuple[Storage, int]](), []
    for (storage, stride), refs in uses.items():
        start, stop = min(x.offset for x in refs), max(x.offset + x.spec.nbytes for x in refs)
        is_written, dtypes = bool(program.writers[storage]), {x.spec.dtype for x in refs}
        share = storage.nbytes // rows
        if len(dtypes) > 1 or (is_written and (stride != share * (rows > 1) or stop > share)):
            return None
        homes[storage, stride] = (copy := Symbolic(stop - start)), start
        if storage in body.operands:
            operand = body.operands.index(storage)
            if stride == WEIGHT and body.strides[operand]:
                return None
            flags = not is_overwritten(program, storage), is_written
            regions.append(Region(copy, dtypes.pop(), operand, start, max(stride, 0), *flags))

    def moved(x: Ref, stride: int) -> Ref:
        own, start = homes.get((x.storage, stride), (x.storage, 0))
        return Ref(own, x.offset - start, x.spec)

    steps = []
    for step, strides in found:
        own, count = tuple(map(moved, step.operands, strides)), len(step.inputs)
        steps.append(step._replace(inputs=own[:count], outputs=own[count:]))
    return RowBody(rows, steps, regions)


def _as_nest_or_gemm(step: Instruction) -> Instruction | None:
    if step.op is MATMUL:
        return step
    if step.op is MAP:
        return None if step.attrs.guarded else nests.of_map(step)
    nest = nests.as_nest(step)
    is_plain = nest and not nest.attrs.batches and not any(is_position(x.spec) for x in nest.inputs)
    return nest if is_plain else None


def _numbers_of_rows(steps: list[Instruction]) -> list[int]:
    if gemms := [step for step in steps if step.op is MATMUL]:
        return [gemms[0].outputs[0].spec.shape[0]]
    points = list(map(nests.points, steps))
    most = max(max(points) // MIN_POINTS, 1)
    common = math.gcd(*(n // max(step.attrs.width, 1) for n, step in zip(points, steps)))
    return [rows for rows in range(min(most, common), 0, -1) if common % rows == 0]


def split_rows(body: Body) -> RowBody | None:
    passes = fill_only_gaps, split_readers, inline_values, fuse_loops
    program = reduce(lambda program, run: run(program), passes, body.traced)
    steps = list(filter(None, map(_as_nest_or_gemm, program.instructions)))
    if len(steps) < len(program.instructions):
        return None
    for rows in _numbers_of_rows(steps):
        found = [(_gemm_for_row if x.op is MATMUL else _nest_for_row)(x, rows) for x in steps]
        if all(found) and (result := _with_regions(body, program, [*filter(None, found)], rows)):
            return result
    return None
