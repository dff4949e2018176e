"""Generates a persistent kernel for the body of a loop; see persistent_cell.cuh.

Its source depends on the sizes of one sequence, and not on the length or on any scalar's value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby

from nnframe.backends.cuda.ops.elementwise import nest_codegen
from nnframe.backends.cuda.ops.elementwise.loop_nest import Plan
from nnframe.backends.cuda.ops.elementwise.nest_codegen import indented
from nnframe.backends.cuda.ops.rnn import persistent
from nnframe.backends.cuda.ops.rnn.persistent_config import Card
from nnframe.backends.cuda.ops.scan.cell_config import (
    MAX_POINTS,
    CellConfig,
    aligned,
    best_config,
    values_of,
)
from nnframe.backends.cuda.runtime import cooperative
from nnframe.backends.cuda.runtime.graph_cache import Hazard, OrderedKernel
from nnframe.backends.cuda.runtime.launch import bind, clear, compiled
from nnframe.backends.cuda.runtime.nvrtc import FAST_DIVISION
from nnframe.compiler.ir import Instruction, Ref
from nnframe.compiler.loop import Body, Loop, Region
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.storage import Storage
from nnframe.ops.linalg.matmul import MATMUL

_TEMPLATE = """#include "persistent_cell.cuh"

__global__ __launch_bounds__(THREADS, 1) void persistent_cell(
    const __grid_constant__ CellArguments<{words}> p) {{
    extern __shared__ Pack<double, 2> shared[];
    char* const memory = reinterpret_cast<char*>(shared);
    using Team = Group<{blocks}, {rows}>;
    Team group{{p.rows}};
    const auto time_of = [&](int64 step) {{ return p.reverse ? p.steps - 1 - step : step; }};
    {body}
}}
"""


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".strip(), *indented(lines), "}"]


class _Writer:
    """The kernel's words are the body's operands, the numbers in its nests, and the mailboxes."""

    def __init__(self, body: Body, config: CellConfig) -> None:
        self.body, self.config, self.steps = body, config, config.body.instructions
        values = values_of(config.body)
        *starts, self.free = accumulate((aligned(x.nbytes) for x in values), initial=0)
        self.starts = dict(zip(values, starts))
        self.regions = {x.storage: x for x in config.body.regions}
        self.staged = {
            f"region{i}": x for i, x in enumerate(config.body.regions) if x.storage in self.starts
        }
        refs = (x for step in self.steps for x in step.inputs if x.spec.immediate)
        self.numbers = list(refs)
        self.words = len(body.operands) + len(self.numbers) + 1

    def _pointer(self, x: Ref) -> str:
        return (
            f"reinterpret_cast<{x.spec.dtype.name}*>(memory + {self.starts[x.storage] + x.offset})"
        )

    def _address(self, x: Region, step: str = "0") -> str:
        stride = self.body.strides[x.operand]
        terms = f" + group.row() * {x.row_stride}" * bool(x.row_stride)
        return f"p.words[{x.operand}] + {x.start}{terms}" + f" + time_of({step}) * {stride}" * bool(
            stride
        )

    def _declarations(self) -> Iterator[str]:
        for name, x in self.staged.items():
            count, kind = x.storage.nbytes // x.dtype.itemsize, x.dtype.name
            place = f"reinterpret_cast<{kind}*>(memory + {self.starts[x.storage]})"
            yield f"Region<{kind}, {count}> {name}{{{place}}};"
        own = f"group.index * {sum(x.mail_bytes for x in self.config.gemms)}ll"
        yield f"char* const mail = reinterpret_cast<char*>(p.words[{self.words - 1}]) + {own};"
        yield "grid_dependency_sync();"
        at, mail = self.free, 0
        for i, step in ((i, x) for i, x in enumerate(self.steps) if x.op is MATMUL):
            gemm, weight = self.config.gemm(step), step.inputs[1]
            sizes = f"{gemm.depth}, {gemm.width}, {gemm.columns}, {gemm.slices}"
            yield f"using Gemm{i} = Gemm<{gemm.dtype.name}, {sizes}, Team>;"
            places = f"memory + {at}", f"memory + {at + gemm.weight_bytes}", f"mail + {mail}"
            parts = zip(("Weights", "Scratch", "Mailboxes"), places)
            casts = (f"*reinterpret_cast<Gemm{i}::{part}*>({place})" for part, place in parts)
            yield f"Gemm{i} gemm{i}{{{', '.join(casts)}}};"
            source = f"{self._address(self.regions[weight.storage])} + {weight.offset}"
            strides = ", ".join(map(str, weight.spec.strides))
            yield f"gemm{i}.load(group, reinterpret_cast<{gemm.dtype.name}*>({source}), {strides});"
            at, mail = at + gemm.weight_bytes + gemm.scratch_bytes, mail + gemm.mail_bytes

    def _nest(self, step: Instruction) -> list[str]:
        plan = Plan(step.call).in_one_block()
        variant, numbers = plan.variant()
        first = len(self.body.operands)
        words = (
            f"p.words[{first + self.numbers.index(x)}]"
            if x.spec.immediate
            else f"uint64({self._pointer(x)})"
            for x in step.operands
        )
        fields = words, map(str, plan.grid(1)), map(str, numbers)
        given = ", ".join(f"{{{', '.join(field)}}}" for field in fields)
        is_in_place = any(x.storage is y.storage for x in step.inputs for y in step.outputs)
        barrier = ["__syncthreads();"] * is_in_place  # as threads load more than they store
        lines = nest_codegen.statements(step.attrs.group, variant, after_loads=barrier)
        return _block(
            "", [f"const Arguments<{len(step.operands)}, {len(numbers)}> a = {{{given}}};", *lines]
        )

    def _nests(self, steps: Iterable[Instruction]) -> Iterator[str]:
        """Yield nests in turn, with a barrier wherever one depends on another."""
        read, written = set[Storage](), set[Storage]()
        for step in steps:
            inputs, outputs = ({x.storage for x in refs} for refs in (step.inputs, step.outputs))
            if written & (inputs | outputs) or read & outputs:
                read, written = set(), set()
                yield "__syncthreads();"
            read, written = read | inputs, written | outputs
            yield from self._nest(step)

    def _gemm(self, i: int) -> str:
        (x, _, *bias), (y,) = self.steps[i].inputs, self.steps[i].outputs
        own = [f"{self._pointer(each)}, {each.spec.strides[-1]}" for each in (x, *bias)]
        return f"gemm{i}.run(group, {', '.join([*own, 'nullptr, 0'][:2])}, {self._pointer(y)});"

    def _step(self, fetches: list[str]) -> Iterator[str]:
        """The next step's operands are fetched where the most nests can hide their latency."""
        runs = [
            list(run)
            for _, run in groupby(
                range(len(self.steps)), lambda i: self.steps[i].op is MATMUL and i + 1
            )
        ]
        longest = max(runs, key=lambda run: len(run) * (self.steps[run[0]].op is not MATMUL))
        for run in runs:
            if run is longest:
                yield from _block("if (group.owns())", fetches)
            if self.steps[run[0]].op is MATMUL:
                yield self._gemm(run[0])
            else:
                yield from _block("if (group.owns())", self._nests(self.steps[i] for i in run))
            yield "__syncthreads();"

    def source(self) -> str:
        def each(method: str, step: str, wanted: Iterable[str]) -> list[str]:
            return [
                f"{name}.{method}({step and self._address(self.staged[name], step)});"
                for name in wanted
            ]

        read = [name for name, x in self.staged.items() if x.is_read]
        written = [name for name, x in self.staged.items() if x.is_written]
        sliced = {name for name, x in self.staged.items() if self.body.strides[x.operand]}
        inputs, outputs = ([x for x in names if x in sliced] for names in (read, written))
        step = [
            *self._step(each("fetch", "min(step + 1, p.steps - 1)", inputs)),
            *_block(
                "if (group.owns())", each("flush", "step", outputs) + each("commit", "", inputs)
            ),
            "__syncthreads();",
        ]
        turn = [
            *_block("if (group.owns())", each("fetch", "0", read) + each("commit", "", read)),
            "__syncthreads();",
            *_block("for (int64 step = 0; step < p.steps; step++, group.round++)", step),
            *_block(
                "if (group.owns())", each("flush", "0", [x for x in written if x not in sliced])
            ),
        ]
        lines = [
            *self._declarations(),
            *_block("for (; group.live() > 0; group.next_rows())", turn),
        ]
        sizes = {"words": self.words, "blocks": self.config.blocks, "rows": self.config.rows}
        return _TEMPLATE.format(body="\n    ".join(lines), **sizes)


@lru_cache(maxsize=64)
def _generated(body: Body, card: Card) -> tuple[CellConfig, str, list[int]] | None:
    """Return a body's configuration, its source, and the bits of its numbers."""
    if (rows := body.by_row) is None or (config := best_config(rows, card)) is None:
        return None
    sizes = [math.prod(x.attrs.shape) for x in rows.instructions if x.op is not MATMUL]
    values = values_of(rows)
    staged = [
        x.storage.nbytes // x.dtype.itemsize
        for x in rows.regions
        if x.is_read and x.storage in values
    ]
    if max(sizes, default=0) > MAX_POINTS or sum(staged) > 4 * MAX_POINTS:
        return None
    writer = _Writer(body, config)
    return config, writer.source(), [x.storage.address + x.offset for x in writer.numbers]


def prepare(call: Call) -> Kernel | None:
    loop: Loop = call.attrs
    if (found := _generated(loop.body, persistent.card())) is None:
        return None
    config, source, numbers = found
    function, count = compiled(source, "persistent_cell", FAST_DIVISION), len(loop.body.operands)
    resident = cooperative.resident_blocks(function, config.shared_bytes)
    if resident < config.blocks:
        return None
    groups = min(config.groups_needed, resident // config.blocks)
    mail = groups * sum(gemm.mail_bytes for gemm in config.gemms) * (config.blocks > 1)
    sizes = config.body.rows, loop.steps, loop.reverse
    how = cooperative.in_one_grid(config.shared_bytes)
    run = bind(function, groups * config.blocks, count + len(numbers) + 1, *sizes, cooperative=how)

    def launch(*words: int) -> None:
        if mail:
            clear(words[-1], mail)
        run(*words[:count], *numbers, words[-1])

    name = f"persistent cell, {config.blocks} blocks for {config.rows} rows"
    return OrderedKernel(name, launch, mail, hazard=Hazard.EXCLUSIVE if mail else None)
