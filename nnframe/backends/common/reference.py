"""The back end that runs each op's NumPy reference: the tests' oracle and the CPU's fallback."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from nnframe.compiler.ir import Program
from nnframe.compiler.loop import REPEAT, Loop
from nnframe.compiler.replay import Replay
from nnframe.core.fusion_group import FusionGroup, members
from nnframe.core.loop_nest import LOOP, ROW_REDUCTIONS, LoopNest, is_position
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import Backend, Call, Kernel, Kernels, Memory
from nnframe.core.spec import Spec
from nnframe.core.storage import Array, host_array
from nnframe.ops.compiler_ops import GEMM_NEST
from nnframe.ops.elementwise.define import SCALARS
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.random import philox
from nnframe.ops.reduce.linear_scan import (
    CHUNK,
    SCAN_NEST,
    SCAN_STEPS,
    Direction,
    ScanNest,
    states_before,
)

FEW_ROWS = 8  # of a loop that runs row by row


@dataclass(frozen=True, slots=True)
class _Block:
    array: Array
    ptr: int


class Reference(Backend):
    name = "reference"
    kernels = Kernels()
    has_loop_nests, scalar_cost = True, 0.15  # as on a GPU, for whose kernels it stands in

    def allocate(self, nbytes: int) -> Memory:
        array = np.empty(nbytes + 63, np.uint8)
        return _Block(array, -(-array.ctypes.data // 64) * 64)

    def splits_of(self, call: Call) -> int:
        nest = call.attrs.nest if call.op is GEMM_NEST else call.attrs
        return 3 if math.prod(nest.shape) > 1000 else 1  # so that tests meet both

    def prepare(self, call: Call) -> Kernel | None:
        if call.op is REPEAT:
            return _by_row(call.attrs) or call.attrs.in_python()
        if call.op not in (MAP, LOOP, SCAN_NEST, GEMM_NEST) and call.op.reference is None:
            return None

        def launch(*words: int) -> None:
            arrays = list(map(_array, words, (*call.inputs, *call.outputs)))
            with np.errstate(all="ignore"):
                _run(call, arrays)

        return Kernel(f"numpy {call.op}", launch, capturable=False)


def _by_row(loop: Loop) -> Kernel | None:
    """Run the sequences one after the other, as a GPU's persistent kernel sees them."""
    if (body := loop.body.by_row) is None or body.rows > FEW_ROWS:
        return None
    slots = {region.storage: slot for slot, region in enumerate(body.regions)}
    replay = Replay(Program(body.instructions, frozenset(slots), frozenset()), slots)

    def launch(*words: int) -> None:
        for row, t in product(range(body.rows), loop.times):
            starts = loop.words_at(words, t)
            replay.run([starts[x.operand] + x.start + row * x.row_stride for x in body.regions])

    return Kernel("numpy loop by rows", launch, capturable=False)


def _array(word: int, spec: Spec) -> Array:
    if is_position(spec):
        return np.tensordot(spec.strides, np.indices(spec.shape), 1) + word // spec.dtype.itemsize
    if spec.immediate:
        return np.array(word, np.uint64).view(spec.dtype.compute.numpy)
    return host_array(None, word, spec)


def _run_primitive(call: Call, arrays: list[Array]) -> None:
    assert call.op.reference is not None
    inputs = [
        array.astype(spec.dtype.compute.numpy, copy=False)
        if spec.dtype.is_floating_point
        else array
        for array, spec in zip(arrays, call.inputs)
    ]
    results = call.op.reference(call, *inputs)
    for output, result in zip(
        arrays[len(inputs) :], results if len(call.outputs) > 1 else [results]
    ):
        if result is not output:
            output[...] = result


def _run_group(group: FusionGroup, operands: list[Array], nest: Any = None) -> None:
    registers: list[Array] = []
    scans: dict[int, tuple[Array, Array]] = {}
    for fn, dtype, args in group.steps:
        value: Any
        if fn == "load":
            value = operands[args[0]].astype(dtype.numpy)  # a copy: a store may land on it
        elif fn == "cast":
            value = registers[args[0]].astype(dtype.numpy)
        elif nest and (fn in ROW_REDUCTIONS or fn == "column_sum"):
            value = _reduced(fn, np.broadcast_to(registers[args[0]], nest.shape), nest)
        elif fn == "uniform":
            position, seed, draw = (registers[arg] for arg in args)
            fours = philox(position, seed.astype(np.uint64), draw.astype(np.uint64))
            value = np.take_along_axis(fours, position[..., None] % 4, -1)[..., 0]
        elif fn in SCAN_STEPS:
            scans[len(registers)] = _scanned(fn, nest, *(registers[arg] for arg in args))
            value = scans[len(registers)][0]
        elif fn in ("last", "checkpoint"):
            value = scans[args[0]][1] if fn == "last" else _checkpoints(nest, registers[args[0]])
        elif fn == "sum":
            value = np.broadcast_to(registers[args[0]], nest.shape)
        else:
            value = SCALARS[fn](*(registers[arg] for arg in args))
        registers.append(np.asarray(value, dtype.compute.numpy))
    for output, register in zip(operands[group.inputs :], group.results):
        value = registers[register]
        if group.steps[register].fn == "sum":
            axes = tuple(axis for axis, n in enumerate(output.shape) if n == 1)
            value = value.sum(axes, np.float64, keepdims=True)
        value = value.astype(output.dtype, copy=False)
        if group.steps[register].fn == "column_sum" and nest.splits > 1:
            value = np.pad(value.reshape(-1, 1), [(0, 0), (0, nest.splits - 1)])
        output[...] = value


def _reduced(fn: str, x: Array, nest: LoopNest) -> Any:
    (across, kind), (_, rows, columns) = fn.split("_"), nest.axes
    wide = x.astype(np.float64) if x.dtype.kind == "f" else x
    return getattr(wide, kind)(tuple(columns if across == "row" else rows), keepdims=True)


def _scanned(fn: str, nest: ScanNest, a: Array, b: Array, first: Array) -> tuple[Array, Array]:
    (dim, reverse), (a, b) = nest.direction, (np.broadcast_to(x, nest.shape) for x in (a, b))
    if fn == "scan":
        first = np.broadcast_to(first, a.take([0], dim).shape)
        return states_before(Direction(dim, reverse), a, b, first)
    how, cuts = Direction(dim, fn != "resume"), range(CHUNK, nest.shape[dim], CHUNK)
    chunks = np.split(a, cuts, dim), np.split(b, cuts, dim), np.split(first, len(cuts) + 1, dim)
    return np.concatenate([states_before(how, *x)[0] for x in zip(*chunks)], dim), first


def _checkpoints(nest: ScanNest, states: Array) -> Array:
    dim, reverse = nest.direction
    entries = np.arange(0, nest.shape[dim], CHUNK) + (CHUNK - 1) * reverse
    return states.take(entries, dim, mode="clip")


def _run_gemm_nest(call: Call, arrays: list[Array]) -> None:
    (gemm, count, nest, parts, _), spec = call.attrs, call.attrs.product(call)
    product = np.empty(spec.shape, spec.dtype.numpy)
    alone = replace(call, op=MATMUL, attrs=gemm, inputs=call.inputs[:count], outputs=(spec,))
    _run_primitive(alone, [*arrays[:count], product])
    slices = [x.reshape(nest.shape) for x in np.split(product, len(parts), 1)]
    _run_group(nest.group, slices + arrays[count:], nest)


def _run(call: Call, arrays: list[Array]) -> None:
    if call.op is MAP:
        for member in members(call):
            _run_group(call.attrs, [arrays[i] for i in member.words])
    elif call.op in (LOOP, SCAN_NEST):
        _run_group(call.attrs.group, arrays, call.attrs)
    elif call.op is GEMM_NEST:
        _run_gemm_nest(call, arrays)
    else:
        _run_primitive(call, arrays)
