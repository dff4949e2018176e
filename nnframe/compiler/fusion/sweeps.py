"""The kernels of fused linear scans: a scan nest on a GPU, and on the CPU a loop over chunks."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nnframe.compiler.fusion import nests
from nnframe.compiler.fusion.elementwise import fuse_live_maps
from nnframe.compiler.fusion.expression import concatenate
from nnframe.compiler.fusion.recurrences import Neighbourhood, Space, Sweep, space_of
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.loop import Body, Loop
from nnframe.compiler.passes.decompose import expanded
from nnframe.compiler.passes.patterns import Edits, edited
from nnframe.compiler.recorder import Trace, ref
from nnframe.core.dispatch import apply
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.loop_nest import LOOP, LoopNest
from nnframe.core.modes import Mode, using
from nnframe.core.op import MAP
from nnframe.core.spec import ALIGNMENT, Ints, broadcast_strides
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.reduce.linear_scan import CHUNK, LINEAR_SCAN, SCAN_NEST, Direction, ScanNest
from nnframe.ops.reduce.reduction import REDUCE

CACHED = 1 << 15  # points of a chunk on the CPU, unless CHUNK steps have more

Checkpoints = dict[int, Ref]  # by the position of their scan


def _viewed(x: Ref, shape: Ints) -> Ref:
    return nests.with_strides(x, shape, broadcast_strides(x.spec, shape))


def _sum_of(step: Instruction) -> Ref:
    """Return the output of a sum with the axes that it has dropped."""
    (x,), (y,), how = step.inputs, step.outputs, step.attrs
    own = iter(y.spec.strides)
    strides = [next(own) if how.keepdim or a not in how.dims else 0 for a in range(x.spec.ndim)]
    return nests.with_strides(
        y, x.spec.shape, [n * (a not in how.dims) for a, n in enumerate(strides)]
    )


def _scan_nest(around: Neighbourhood, sweep: Sweep, checkpoints: Checkpoints) -> list[Instruction]:
    (shape, dim), chain = around.space, []
    for i in sorted(sweep.members):
        step = around.steps[i]
        inputs, outputs = ([_viewed(x, shape) for x in xs] for xs in (step.inputs, step.outputs))
        group, dtype = step.attrs, outputs[0].spec.dtype.compute
        loads = [ScalarOp("load", dtype, (k,)) for k in range(len(inputs))]
        if step.op is REDUCE:
            group, outputs = (
                FusionGroup(1, (*loads, ScalarOp("sum", dtype, (0,))), (1,)),
                [_sum_of(step)],
            )
        elif i in sweep.carried:
            ends = [ScalarOp(fn, dtype, (3,)) for fn in ("last", "checkpoint")]
            group = FusionGroup(3, (*loads, ScalarOp("scan", dtype, (0, 1, 2)), *ends), (3, 4, 5))
            outputs += [checkpoints[i]] if i in checkpoints else []
        elif step.op is LINEAR_SCAN:
            resume = ScalarOp("resume" + "_reverse" * step.attrs.reverse, dtype, (0, 1, 2))
            group, inputs[2] = FusionGroup(3, (*loads, resume), (3,)), checkpoints[i]
        chain.append(Instruction(LOOP, LoopNest(group, shape), tuple(inputs), tuple(outputs)))
    stored = sweep.stored | {x.storage for x in checkpoints.values()}
    group, reads, writes = concatenate(chain, lambda x: x.storage in stored)
    nest = ScanNest(group, shape, Direction(dim, around.is_reversed(sweep)))
    return [Instruction(SCAN_NEST, nest, reads, writes)]


class _Chunk(Trace):
    """A sweep on `length` steps, as the body of a loop whose chunks are `period` apart."""

    def __init__(self, space: Space, length: int, period: int) -> None:
        super().__init__()
        self.space, self.length, self.period = space, length, period
        self.tensors: dict[Ref, Tensor] = {}
        self.operands: dict[Storage, tuple[Ref, int]] = {}  # with their strides

    def operand(self, x: Ref, length: int, period: int) -> Tensor:
        spec, dim = x.spec, self.space.dim
        if x not in self.tensors and spec.immediate:
            self.tensors[x] = wrap(x.storage, spec)
        elif x not in self.tensors:
            stride = period * spec.strides[dim] * spec.dtype.itemsize * (spec.shape[dim] > 1)
            shape = tuple(
                [min(n, length) if axis == dim else n for axis, n in enumerate(spec.shape)]
            )
            spec = spec.but(shape=shape, aligned=spec.aligned and stride % ALIGNMENT == 0)
            self.operands[own := self.placeholder(spec.nbytes)] = x, stride
            self.tensors[x] = wrap(own, spec)
        return self.tensors[x]

    def part(self, x: Ref) -> Tensor:
        return self.operand(_viewed(x, self.space.shape), self.length, self.period)

    def run(
        self, around: Neighbourhood, sweep: Sweep, states: Checkpoints, checkpoints: Checkpoints
    ) -> None:
        shape = self.space.with_length(self.length)
        for i in sorted(sweep.members):
            step, value = around.steps[i], _viewed(around.steps[i].outputs[0], self.space.shape)
            inputs = list(map(self.part, step.inputs[: 2 if i in around.scans else None]))
            if step.op is REDUCE:
                total = apply(REDUCE, inputs, step.attrs._replace(keepdim=True))
                y = self.part(_sum_of(step))
                y.add_(total) if self.space.dim in step.attrs.dims else y.copy_(total)
                continue
            if step.op is MAP:
                spec = value.spec.new(shape)
                result = wrap(self.allocate(spec), spec)
                self.add(step._replace(inputs=tuple(map(ref, inputs)), outputs=(ref(result),)))
            else:
                saved = self.operand(checkpoints[i], 1, 1) if i in checkpoints else None
                first = self.part(states[i]) if i in sweep.carried or saved is None else saved
                result, last = apply(
                    LINEAR_SCAN, [*(x.expand(shape) for x in inputs), first], step.attrs
                )
                if i in sweep.carried:
                    if saved is not None:
                        saved.copy_(first)
                    first.copy_(last)
            if value.storage in sweep.stored:
                self.part(value).copy_(result)
            self.tensors[value] = result

    def loop(self, start: int, count: int, reverse: bool) -> Instruction:
        program = Program(self.instructions, frozenset(self.operands), frozenset())
        homes, strides = zip(*self.operands.values())
        body = Body(program, list(self.operands), strides, fuse_live_maps)
        starts = [(x.storage, x.offset + start * stride) for x, stride in zip(homes, strides)]
        return Loop(body, count, reverse).on(starts)


def _chunk_loops(
    around: Neighbourhood, sweep: Sweep, checkpoints: Checkpoints, period: int
) -> Iterator[Instruction]:
    """Yield a loop over the whole chunks, and one over the rest. A last state is the carry."""
    states = {i: around.steps[i].outputs[1] for i in sweep.carried}
    for i in sorted(sweep.members):
        step = around.steps[i]
        if i in states:
            yield nests.copying(step.inputs[2], states[i])
        elif step.op is REDUCE and around.space.dim in step.attrs.dims:
            yield nests.copying(nests.number(0, step.outputs[0].spec.device), step.outputs[0])
    (count, rest), reverse = divmod(around.space.length, period), around.is_reversed(sweep)
    parts = [(period, 0, count), (rest, count, 1)][: 1 + bool(rest)]
    for length, start, steps in parts[:: -1 if reverse else 1]:
        chunk = _Chunk(around.space, length, period)
        with using(without=Mode), chunk.recording(grad=False):
            chunk.run(around, sweep, states, checkpoints)
        yield chunk.loop(start, steps, reverse)


def _selected(where_: tuple[int, int], x: Tensor) -> list[Tensor]:
    dim, t = where_
    is_chosen = (iota(x.shape[dim], x.device) == t).view(-1, *[1] * (x.ndim - dim - 1))
    return [where(is_chosen, x, 0).sum(dim, True)]


def _time_of(view: Ref, value: Ref, dim: int) -> int | None:
    """Return the step that a view selects of a value, if it is one whole step."""
    spec = value.spec
    t, rest = divmod(view.offset, spec.strides[dim] * spec.dtype.itemsize)
    axes = [pair for axis, pair in enumerate(zip(spec.shape, spec.strides)) if axis != dim]
    own = zip(view.spec.shape, view.spec.strides)
    is_step = [x for x in axes if x[0] > 1] == [x for x in own if x[0] > 1]
    return t if is_step and not rest and t < spec.shape[dim] else None


def _sum_for_steps(program: Program, space: Space) -> Program:
    """Turn a read of one step, such as the last state, into a sum that a sweep can make."""
    around, edits = Neighbourhood(program, space), Edits()
    for i in around.members:
        value = around.steps[i].outputs[0]
        if value.spec.shape != space.shape or not value.spec.dtype.is_floating_point:
            continue
        others = [j for j in program.readers[value.storage] if not around.fuses(j, value)]
        if len(others) != 1 or others[0] in edits or not program.is_private(value):
            continue
        reader = around.steps[others[0]]
        (view,) = [x for x in reader.inputs if x.storage is value.storage]
        if (t := _time_of(view, value, space.dim)) is not None:
            spec = value.spec.new(space.with_length(1))
            step = Ref(Symbolic(spec.nbytes), 0, spec)
            own = step._replace(spec=spec.new(view.spec.shape))
            inputs = tuple([own if x is view else x for x in reader.inputs])
            edits[i] = [
                around.steps[i],
                *expanded(_selected, Instruction(MAP, (space.dim, t), (value,), (step,))),
            ]
            edits[others[0]] = [reader._replace(inputs=inputs)]
    return edited(program, edits)


def _constants_first(program: Program) -> Program:
    """Fill single numbers, such as a first state of zero, where they keep no sweeps apart."""

    def varies(step: Instruction) -> bool:
        y = step.outputs[0]
        is_fill = step.op is MAP and all(x.spec.immediate for x in step.inputs)
        return not (is_fill and y.spec.numel == 1 and program.is_private(y))

    return program.with_(sorted(program.instructions, key=varies))


def fuse_recurrences(program: Program) -> Program:
    scans = {space: x for x in program.instructions if (space := space_of(program, x))}
    for space, scan in scans.items():
        has_nests = nests.backend_for(scan).has_loop_nests
        period = CHUNK if has_nests else max(CHUNK, CACHED * space.length // math.prod(space.shape))
        if not has_nests and space.length < 4 * period:
            continue
        around = Neighbourhood(program := _constants_first(_sum_for_steps(program, space)), space)
        checkpoints = {}
        for i in around.resumed():
            spec = (
                around.steps[i].outputs[0].spec.new(space.with_length(-(-space.length // period)))
            )
            checkpoints[i] = _viewed(Ref(Symbolic(spec.nbytes), 0, spec), spec.shape)
        edits: Edits = {i: [] for i in around.members}
        for sweep in around.sweeps:
            edits[sweep.at] += (
                _scan_nest(around, sweep, checkpoints)
                if has_nests
                else _chunk_loops(around, sweep, checkpoints, period)
            )
        program = edited(program, edits)
    return program
