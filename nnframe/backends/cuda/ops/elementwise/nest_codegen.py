"""Generates the CUDA source of a loop nest. It depends on no size and no scalar's value.

The steps between two rounds of row reductions are a phase. Later phases find the earlier ones'
values in registers, unless the row is streamed: then each loads and computes them again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from nnframe.backends.cuda.ops.elementwise.codegen import expression
from nnframe.core.dtypes import DType, float32
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.loop_nest import ROW_REDUCTIONS

FAST = {fn: f"fast_{fn}" for fn in ("exp", "sigmoid", "erf")}  # of loop_nest.cuh

_TEMPLATE = """#include "loop_nest.cuh"

__global__ __launch_bounds__(THREADS, {resident}) void loop_nest(
    const __grid_constant__ Arguments<{words}, {numbers}> a) {{
    {body}
}}
"""


class Operand(NamedTuple):
    dtype: DType
    strides: tuple[int | None, ...]  # where each is among the numbers; None for 0, and -1 for 1
    is_immediate: bool


class Tiling(NamedTuple):
    """The arguments of loop_nest.cuh's `Tile`."""

    index_type: str
    lanes: int
    slots: int
    group_size: int
    is_down: bool
    streams: bool
    is_ragged: bool
    is_backwards: bool


class Variant(NamedTuple):
    operands: tuple[Operand, ...]
    ranks: tuple[int, ...]  # of batches, rows and columns, whose sizes are the first numbers
    numbers: int
    tiling: Tiling
    resident: int  # the blocks that must fit on a multiprocessor
    is_half: bool  # so approximate functions are precise enough
    staged: int = 0  # so many first inputs are a GEMM's product, which gemm_nest.cuh holds


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class _Writer:
    """Operand number k is `xk` or `yk`, and register number k is `rk`."""

    def __init__(self, group: FusionGroup, variant: Variant) -> None:
        self.group, self.variant, self.tiling = group, variant, variant.tiling
        self.operands, (batches, rows, _) = variant.operands, variant.ranks
        varying = [[stride is not None for stride in x.strides] for x in self.operands]
        self.by_row = [any(own[batches : batches + rows]) for own in varying]
        self.by_column = [any(own[batches + rows :]) for own in varying]
        self.by_slot = self.by_row if self.tiling.is_down else self.by_column
        self.patterns = list(dict.fromkeys(x.strides for x in self.operands if x.strides))
        self.levels: list[int] = []  # the rounds of reductions that each register waits for
        self.varies: list[bool] = []  # among the elements that a thread holds
        self.known: set[int] = set()  # those of them that an earlier phase has left
        for fn, _, args in group.steps:
            if fn == "load":
                self.levels.append(0)
                self.varies.append(self.by_slot[args[0]] or self.by_column[args[0]])
            else:
                self.levels.append(max(self.levels[i] for i in args) + (fn in ROW_REDUCTIONS))
                self.varies.append(fn not in ROW_REDUCTIONS and any(self.varies[i] for i in args))

    def _offset(self, k: int) -> str:
        return f"offset{self.patterns.index(self.operands[k].strides)}"

    def _register(self, i: int) -> str:
        return f"r{i}(slot, i)" if self.varies[i] else f"r{i}"

    def _slots(self, dtype: DType) -> str:
        return f"Slots<{dtype.name}, {self.tiling.slots}, {self.tiling.lanes}>"

    def offsets(self) -> Iterator[str]:
        """Yield a function from a slot to its offset, for each pattern of strides."""
        names: list[str] = []
        for position, rank in zip(("batch", "row(slot)", "column(slot)"), self.variant.ranks):
            indices = f"indices<{rank}>(tile.{position}, a.numbers + {len(names)})"
            names += [f"{indices}[{axis}]" for axis in range(rank)]
        for number, strides in enumerate(self.patterns):
            total = " + ".join(
                name if stride < 0 else f"{name} * Index(a.numbers[{stride}])"
                for name, stride in zip(names, strides)
                if stride is not None
            )
            yield f"const auto offset{number} = [&](int slot) -> Index {{ return {total or 0}; }};"

    def loads(self, place: str) -> Iterator[str]:
        """Yield the loads that are made "once", for each "row", or in each "phase"."""
        for k, x in enumerate(self.operands[: self.group.inputs]):
            is_streamed = self.tiling.streams and self.by_column[k]
            own = "phase" if is_streamed else "row" if self.by_row[k] else "once"
            if own == place and k < self.variant.staged:
                yield f"const auto x{k} = tile.product({k});"
            elif own == place and not x.is_immediate:
                slots = self.tiling.slots if self.by_slot[k] else 1
                lanes = 1 if x.strides[-1] is None else self.tiling.lanes
                load = f"tile.load<{x.dtype.name}, {slots}, {lanes}>"
                yield f"const auto x{k} = {load}(a.words[{k}], {self._offset(k)});"

    def prefetches(self) -> Iterator[str]:
        """Yield one for each input whose rows are contiguous and span whole 16 bytes."""
        for k, x in enumerate(self.operands[: self.group.inputs]):
            is_dense = self.by_column[k] and self.variant.ranks[2] == 1 and x.dtype.itemsize > 1
            if is_dense and self.by_row[k] and k >= self.variant.staged and not x.is_immediate:
                yield f"tile.prefetch<{x.dtype.name}>(a.words[{k}], {self._offset(k)});"

    def _loaded(self, k: int, slot: str, lane: str) -> str:
        dtype, strides, is_immediate = self.operands[k]
        if not is_immediate:
            return f"x{k}({slot}, {lane})"
        if not strides:
            return f"from_word<{dtype.compute.name}>(a.words[{k}])"
        start = f"uint32(a.words[{k}] / {dtype.itemsize} + {self._offset(k)}({slot}))"
        is_pack = strides[-1] is not None and self.tiling.lanes > 1
        return f"({start} & ~3u) + {lane}" if is_pack else start  # so lanes share Philox's block

    def _value(self, register: int) -> str:
        fn, dtype, args = self.group.steps[register]
        if fn == "load":
            where = ("slot", "i") if self.varies[register] else ("0", "0")
            return f"convert<{dtype.name}>({self._loaded(args[0], *where)})"
        if fn in ROW_REDUCTIONS:
            return f"tile.reduce_row(state{register})"
        operands = ", ".join(map(self._register, args))
        if fn == "uniform" or (fn in FAST and self.variant.is_half and dtype is float32):
            return f"{FAST.get(fn, fn)}({operands})"
        return expression(fn, dtype, operands)

    def _for_row(self, level: int) -> Iterator[str]:
        for i, (fn, dtype, _) in enumerate(self.group.steps):
            if self.levels[i] == level and not self.varies[i] and fn != "column_sum":
                yield f"const {dtype.compute.name} r{i} = {self._value(i)};"

    def _phase(self, wanted: Iterable[int], each: list[str], after: list[str]) -> Iterator[str]:
        """Yield code that computes the wanted registers, and runs `each` on every element."""
        steps, needed = self.group.steps, set(wanted) - self.known
        for i in reversed(range(len(steps))):
            if i in needed and self.varies[i] and steps[i].fn != "load":
                needed |= {*steps[i].args} - self.known
        new = [i for i in sorted(needed) if self.varies[i]]
        statements = [f"{self._register(i)} = {self._value(i)};" for i in new] + each
        loop = f"NF_UNROLL(slot, {self.tiling.slots}) NF_UNROLL(i, {self.tiling.lanes}) {{"
        body = [f"{self._slots(steps[i].dtype.compute)} r{i};" for i in new]
        body += [*self.loads("phase"), loop, *indented(statements), "}", *after]
        if self.tiling.streams:
            yield from ("tile.along_row([&] {", *indented(body), "});")
        else:
            self.known.update(new)
            yield from body

    def _reducing(self, level: int) -> Iterator[str]:
        wanted, each = [], []
        for i, (fn, dtype, (term, *_)) in enumerate(self.group.steps):
            if fn in ROW_REDUCTIONS and self.levels[i] == level:
                wanted.append(term)
                each.append(f"fold(state{i}, {self._register(term)}, tile.has_column(slot, i));")
                yield f"auto state{i} = {fn.removeprefix('row_').title()}<{dtype.name}>::none();"
        yield from self._phase(wanted, each, [])

    def _storing(self) -> Iterator[str]:
        wanted, each, after = [], [], []
        for k, register in enumerate(self.group.results, self.group.inputs):
            step, dtype = self.group.steps[register], self.operands[k].dtype
            value = f"convert<{dtype.name}>({self._register(register)})"
            if step.fn == "column_sum":
                wanted.append(term := step.args[0])
                each.append(f"y{k}(slot, i) += tile.has_row(slot) ? {self._register(term)} : 0;")
            elif self.tiling.group_size and not self.by_column[k]:
                yield f"tile.store_for_row(a.words[{k}], {self._offset(k)}(0), {value});"
            else:
                wanted.append(register)
                each.append(f"y{k}(slot, i) = {value};")
                after.append(f"tile.store(a.words[{k}], {self._offset(k)}, y{k});")
                yield f"{self._slots(dtype)} y{k};"
        if wanted:
            yield from self._phase(wanted, each, after)

    def rows(self, after_loads: Iterable[str]) -> Iterator[str]:
        yield from self.loads("row")
        yield from after_loads
        yield from self._for_row(0)
        for level in range(1, max(self.levels) + 1):
            yield from self._reducing(level)
            yield from self._for_row(level)
        yield from self._storing()

    def column_sums(self) -> Iterator[tuple[str, str]]:
        """Yield the declaration and the store of each."""
        counts = f"{1 if self.tiling.is_down else self.tiling.slots}, {self.tiling.lanes}"
        for k, register in enumerate(self.group.results, self.group.inputs):
            if (step := self.group.steps[register]).fn == "column_sum":
                store = f"tile.store_columns<{self.operands[k].dtype.name}>(a.words[{k}], y{k});"
                yield f"Slots<{step.dtype.name}, {counts}> y{k} = {{}};", store

    def loops(self, before_loads: Iterable[str], after_loads: Iterable[str]) -> list[str]:
        sums, has_rows = list(self.column_sums()), self.variant.ranks[1]
        return [
            *self.offsets(),
            *before_loads,
            *self.loads("once"),
            *(declaration for declaration, _ in sums),
            "for (; tile.first_row < tile.rows; tile.next_rows()) {" if has_rows else "{",
            *indented(self.rows(after_loads)),
            "}",
            *(store for _, store in sums),
        ]


def statements(
    group: FusionGroup,
    variant: Variant,
    before_loads: Iterable[str] = (),
    after_loads: Iterable[str] = (),
) -> list[str]:
    """Return the code of a nest, whose `Arguments` are named `a`."""
    index_type, *numbers = variant.tiling
    return [
        f"using Index = {index_type};",
        f"Tile<Index, {', '.join(f'{n:d}' for n in numbers)}> tile(a.grid);",
        *_Writer(group, variant).loops(before_loads, after_loads),
    ]


def epilogue_statements(group: FusionGroup, variant: Variant) -> list[str]:
    """Return the code of a nest on a `tile` of gemm_nest.cuh."""
    writer = _Writer(group, variant)
    return writer.loops([*writer.prefetches(), "tile.wait();"], ())


@lru_cache(maxsize=1 << 10)
def source(group: FusionGroup, variant: Variant) -> str:
    body = statements(group, variant, ["grid_dependency_sync();"])
    sizes = {"words": len(variant.operands), "numbers": variant.numbers}
    return _TEMPLATE.format(resident=variant.resident, body="\n    ".join(body), **sizes)
