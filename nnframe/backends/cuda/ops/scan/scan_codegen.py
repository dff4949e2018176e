"""Generates the CUDA source of a scan nest. It depends on its strides in time, and on no size.

The steps between two rounds of scans are a phase, which is one unrolled loop over a chunk.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nnframe.backends.cuda.ops.elementwise.codegen import expression
from nnframe.backends.cuda.ops.elementwise.nest_codegen import indented
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core.dtypes import DType
from nnframe.core.fusion_group import FusionGroup
from nnframe.ops.reduce.linear_scan import CHUNK, SCAN_STEPS

_ENDS = "last", "checkpoint", "sum"
_TEMPLATE = """#include "scan_nest.cuh"

__global__ __launch_bounds__(THREADS, 2) void scan_nest(
    const __grid_constant__ ScanArguments<{words}, {rank}> a) {{
    Sweep<{chunk}, {rank}, {rows}, {columns}, {reverse:d}, {table}> sweep(a.steps, a.sizes);
    grid_dependency_sync();
    {before}
    const auto round = [&](auto is_whole) {{
        constexpr bool WHOLE = decltype(is_whole)::value;
        {each}
    }};
    for (; sweep.round < sweep.rounds; sweep.round++)
        sweep.is_whole() ? round(Flag<true>()) : round(Flag<false>());
    {after}
}}
"""


class Operand(NamedTuple):
    dtype: DType
    stride: int  # in time
    is_immediate: bool
    sums: tuple[bool, bool] = False, False  # over a tile's rows, and over its columns


class Variant(NamedTuple):
    operands: tuple[Operand, ...]
    rank: int
    rows: int
    columns: int
    reverse: bool


class _Writer:
    """Operand number k is `xk`, and register number k is `rk`."""

    def __init__(self, group: FusionGroup, variant: Variant) -> None:
        self.steps, self.operands = group.steps, variant.operands
        self.outputs = list(enumerate(group.results, group.inputs))
        self.checkpoints = {x.args[2] for x in self.steps if x.fn in SCAN_STEPS[1:]}
        self.levels: list[int] = []
        self.varies: list[bool] = []  # with time
        for fn, _, args in self.steps:
            is_scan = fn in SCAN_STEPS
            self.levels.append(0 if fn == "load" else max(self.levels[i] for i in args) + is_scan)
            if fn == "load":
                self.varies.append(self.operands[args[0]].stride > 0)
            else:
                self.varies.append(is_scan or any(self.varies[i] for i in args))

    def _register(self, i: int) -> str:
        return f"r{i}[i]" if self.varies[i] else f"r{i}"

    def _value(self, register: int) -> str:
        fn, dtype, args = self.steps[register]
        if fn != "load":
            return expression(fn, dtype, ", ".join(map(self._register, args)))
        k, x = args[0], self.operands[args[0]]
        if x.is_immediate:
            return f"convert<{dtype.name}>(from_word<{x.dtype.compute.name}>(a.words[{k}]))"
        if register in self.checkpoints:
            return f"sweep.load_checkpoint(x{k}, {x.stride})"
        loaded = f"sweep.load<WHOLE>(x{k}, {x.stride}, i)" if x.stride else f"*x{k}"
        return f"convert<{dtype.name}>({loaded})"

    def before(self) -> Iterator[str]:
        sums = {k: self.steps[i].dtype for k, i in self.outputs if self.steps[i].fn == "sum"}
        yield from (f"Pack<{dtype.name}, 1> total{k} = {{}};" for k, dtype in sums.items())
        for k, x in enumerate(self.operands):
            if not (x.is_immediate or k in sums):
                yield f"auto* const x{k} = sweep.own<{x.dtype.name}>(a.words[{k}], a.strides[{k}]);"
        for i, (fn, dtype, args) in enumerate(self.steps):
            if fn == "scan":
                yield f"{dtype.name} carry{i} = r{args[2]};"
            elif not (self.varies[i] or fn in _ENDS):
                yield f"const {dtype.compute.name} r{i} = {self._value(i)};"

    def _scan(self, i: int) -> Iterator[str]:
        fn, dtype, (a, b, first) = self.steps[i]
        terms = f"a{i}, b{i}"
        yield f"Pack<{dtype.name}, {CHUNK}> {terms};"
        yield f"NF_UNROLL(i, {CHUNK}) a{i}[i] = {self._register(a)}, b{i}[i] = {self._register(b)};"
        if fn == "scan":
            yield f"{dtype.name} entry{i};"
            yield f"const auto r{i} = sweep.carry_on<WHOLE>({terms}, carry{i}, entry{i});"
        else:
            yield f"{dtype.name} entry{i} = {self._value(first)};"
            yield f"const auto r{i} = sweep.scan<WHOLE, {fn != 'resume':d}>({terms}, entry{i});"

    def _sums(self, k: int, values: str) -> str:
        x = self.operands[k]
        options = f"{x.dtype.name}, {x.sums[0]:d}, {x.sums[1]:d}, {x.stride}"
        return f"sweep.store_sums<{options}>(a.words[{k}], a.strides[{k}], {values});"

    def _store(self, k: int, register: int) -> Iterator[str]:
        (fn, dtype, args), x, each = (
            self.steps[register],
            self.operands[k],
            f"NF_UNROLL(i, {CHUNK})",
        )
        if fn == "checkpoint":
            is_inside = "sweep.has_lane() && sweep.count<WHOLE>()"
            yield f"if ({is_inside}) x{k}[sweep.chunk() * {x.stride}] = entry{args[0]};"
        elif fn == "sum" and not x.stride:
            term = f"i < sweep.count<WHOLE>() ? {self._register(args[0])} : 0"
            yield f"{dtype.name} y{k} = 0;"
            yield f"{each} y{k} += {term};"
            yield f"total{k}[0] += y{k};"
        elif fn == "sum":
            yield f"Pack<{dtype.name}, {CHUNK}> y{k};"
            yield f"{each} y{k}[i] = {self._register(args[0])};"
            yield self._sums(k, f"y{k}")
        elif fn != "last":
            value = f"convert<{x.dtype.name}>({self._register(register)})"
            yield f"{each} sweep.store<WHOLE>(x{k}, {x.stride}, i, {value});"

    def each(self) -> Iterator[str]:
        """Compute each value just before its first use, which keeps few of them alive."""
        known = {i for i, varies in enumerate(self.varies) if not varies}
        for k, register in self.outputs:
            needed = {register} - known
            for i in reversed(range(len(self.steps))):
                if i in needed and self.steps[i].fn != "load":
                    needed |= {*self.steps[i].args} - known - self.checkpoints
            known |= needed
            for level in sorted({self.levels[i] for i in needed}):
                own = [i for i in sorted(needed) if self.levels[i] == level]
                for i in (i for i in own if self.steps[i].fn in SCAN_STEPS):
                    yield from self._scan(i)
                loads = [i for i in own if self.steps[i].fn == "load"]  # all in flight at once
                others = [i for i in own if self.steps[i].fn not in ("load", *SCAN_STEPS, *_ENDS)]
                yield from (*self._phase(loads), *self._phase(others))
            yield from self._store(k, register)

    def _phase(self, registers: list[int]) -> Iterator[str]:
        if registers:
            yield from (
                f"Pack<{self.steps[i].dtype.compute.name}, {CHUNK}> r{i};" for i in registers
            )
            yield f"NF_UNROLL(i, {CHUNK}) {{"
            yield from indented(f"r{i}[i] = {self._value(i)};" for i in registers)
            yield "}"

    def after(self) -> Iterator[str]:
        for k, register in self.outputs:
            fn, _, args = self.steps[register]
            if fn == "last":
                yield f"if (sweep.has_lane() && !sweep.segment) *x{k} = carry{args[0]};"
            elif fn == "sum" and not self.operands[k].stride:
                yield self._sums(k, f"total{k}")


@lru_cache(maxsize=256)
def source(group: FusionGroup, variant: Variant) -> str:
    writer = _Writer(group, variant)
    sizes = [x.dtype.itemsize * (CHUNK if x.fn == "sum" else 2) for x in group.steps]
    return _TEMPLATE.format(
        **variant._asdict(),
        words=len(variant.operands),
        chunk=CHUNK,
        table=max(sizes) * THREADS,
        before="\n    ".join(writer.before()),
        each="\n        ".join(writer.each()),
        after="\n    ".join(writer.after()),
    )
