"""Generates the CUDA source of a loop nest. It depends on no size and no scalar's value.

The steps between two rounds of row reductions are a phase. Each phase computes what it needs from
the loads, and the compiler finds what the phases have in common.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from nnframe.backends.cuda.ops.elementwise.codegen import expression
from nnframe.core.dtypes import DType, float32
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.loop_nest import ROW_REDUCTIONS

FAST = {"exp": "fast_exp", "sigmoid": "fast_sigmoid"}
Strides = tuple[int | None, ...]  # where each stands among the numbers; None for 0, and -1 for 1


class Operand(NamedTuple):
    dtype: DType
    strides: Strides  # none for a number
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


class Variant(NamedTuple):
    operands: tuple[Operand, ...]
    ranks: tuple[int, int, int]  # of batches, rows and columns, whose sizes are the first numbers
    numbers: int
    tiling: Tiling
    resident: int  # the blocks that must fit on a multiprocessor
    is_half: bool  # so approximate functions are precise enough


class _Writer:
    def __init__(self, group: FusionGroup, variant: Variant) -> None:
        self.group, self.variant, self.tiling = group, variant, variant.tiling
        self.first_row, self.first_column = variant.ranks[0], sum(variant.ranks[:2])
        self.patterns = list(dict.fromkeys(x.strides for x in variant.operands if x.strides))
        self.levels: list[int] = []  # the rounds of reductions that each register waits for
        self.varies: list[bool] = []  # from element to element of a thread
        for fn, _, args in group.steps:
            is_load, reduces = fn == "load", fn in ROW_REDUCTIONS
            self.levels.append(0 if is_load else max(self.levels[i] for i in args) + reduces)
            varies = self._by_slot(args[0]) or self._by_column(args[0]) if is_load else None
            self.varies.append(
                not reduces and any(self.varies[i] for i in args) if varies is None else varies
            )

    def _by_row(self, k: int) -> bool:
        strides = self.variant.operands[k].strides[self.first_row : self.first_column]
        return any(stride is not None for stride in strides)

    def _by_column(self, k: int) -> bool:
        return any(x is not None for x in self.variant.operands[k].strides[self.first_column :])

    def _by_slot(self, k: int) -> bool:
        return self._by_row(k) if self.tiling.is_down else self._by_column(k)

    def _offset(self, k: int) -> str:
        return f"offset{self.patterns.index(self.variant.operands[k].strides)}"

    def offsets(self) -> Iterator[str]:
        """Yield a function from a slot to its offset, for each pattern of strides."""
        names, start = [], 0
        for position, rank in zip(("batch", "row(slot)", "column(slot)"), self.variant.ranks):
            names += [
                f"indices<{rank}>(tile.{position}, a.numbers + {start})[{i}]" for i in range(rank)
            ]
            start += rank
        for number, strides in enumerate(self.patterns):
            terms = (
                name if stride < 0 else f"{name} * Index(a.numbers[{stride}])"
                for name, stride in zip(names, strides)
                if stride is not None
            )
            total = " + ".join(terms) or "0"
            yield f"const auto offset{number} = [&](int slot) -> Index {{ return {total}; }};"

    def loads(self, by_row: bool | None, streamed: bool) -> Iterator[str]:
        """Yield the loads that belong before the loop over rows, inside it, or inside a phase."""
        for k, (dtype, strides, is_immediate) in enumerate(
            self.variant.operands[: self.group.inputs]
        ):
            is_streamed = self.tiling.streams and self._by_column(k)
            if is_immediate or is_streamed != streamed or by_row not in (None, self._by_row(k)):
                continue
            slots = self.tiling.slots if self._by_slot(k) else 1
            lanes = 1 if strides[-1] is None else self.tiling.lanes
            kinds = f"{dtype.name}, {slots}, {lanes}"
            yield f"const auto x{k} = tile.load<{kinds}>(a.words[{k}], {self._offset(k)});"

    def _loaded(self, k: int, where: str) -> str:
        dtype, strides, is_immediate = self.variant.operands[k]
        if not is_immediate:
            return f"x{k}({where})"
        if not strides:
            return f"from_word<{dtype.compute.name}>(a.words[{k}])"
        slot, lane = where.split(", ")
        position = f"int64(a.words[{k}] / {dtype.itemsize} + {self._offset(k)}({slot}))"
        if strides[-1] is None or self.tiling.lanes == 1:
            return position
        return (
            f"(({position} & ~3ll) + {lane})"  # which shows the compiler that lanes share a block
        )

    def _statement(self, register: int) -> str:
        fn, dtype, args = self.group.steps[register]
        operands = ", ".join(f"r{arg}" for arg in args)
        if fn == "load":
            where = "slot, i" if self.varies[register] else "0, 0"
            value = f"convert<{dtype.name}>({self._loaded(args[0], where)})"
        elif fn in ROW_REDUCTIONS:
            value = f"tile.reduce_row(state{register})"
        elif fn == "uniform" or (fn in FAST and self.variant.is_half and dtype is float32):
            value = f"{FAST.get(fn, fn)}({operands})"
        else:
            value = expression(fn, dtype, args)
        return f"const {dtype.compute.name} r{register} = {value};"

    def _for_row(self, level: int) -> Iterator[str]:
        for register, step in enumerate(self.group.steps):
            is_due = self.levels[register] == level and step.fn != "column_sum"
            if is_due and not self.varies[register]:
                yield self._statement(register)

    def _phase(
        self, wanted: Iterable[int], before: list[str], each: list[str], after: list[str]
    ) -> Iterator[str]:
        needed = set(wanted)
        for register, (fn, _, args) in reversed(list(enumerate(self.group.steps))):
            if register in needed and self.varies[register] and fn != "load":
                needed.update(args)
        statements = [self._statement(i) for i in sorted(needed) if self.varies[i]]
        loop = f"NF_UNROLL(slot, {self.tiling.slots}) NF_UNROLL(i, {self.tiling.lanes}) {{"
        body = [*self.loads(None, True), *before, loop, *_indented(statements + each), "}", *after]
        yield from ("tile.along_row([&] {", *_indented(body), "});")

    def _reducing(self, level: int) -> Iterator[str]:
        wanted, each = [], []
        for register, (fn, dtype, (term, *_)) in enumerate(self.group.steps):
            if fn in ROW_REDUCTIONS and self.levels[register] == level:
                state, name = f"{fn[4:].title()}<{dtype.name}>", f"state{register}"
                wanted.append(term)
                each += [
                    f"if (tile.has_column(slot, i)) {name} = {state}::merge({name}, {{r{term}}});"
                ]
                yield f"auto {name} = {state}::none();"
        yield from self._phase(wanted, [], each, [])

    def _storing(self) -> Iterator[str]:
        wanted, before, each, after = [], [], [], []
        for k, register in enumerate(self.group.results, self.group.inputs):
            (fn, _, (term, *_)), name = (
                self.group.steps[register],
                self.variant.operands[k].dtype.name,
            )
            value = f"convert<{name}>(r{register})"
            if fn == "column_sum":
                wanted.append(term)
                each.append(f"if (tile.has_row(slot)) sums{k}(slot, i) += r{term};")
            elif self.tiling.group_size and not self._by_column(k):
                yield f"tile.store_for_row(a.words[{k}], {self._offset(k)}(0), {value});"
            else:
                wanted.append(register)
                before.append(f"Slots<{name}, {self.tiling.slots}, {self.tiling.lanes}> y{k};")
                each.append(f"y{k}(slot, i) = {value};")
                after.append(f"tile.store(a.words[{k}], {self._offset(k)}, y{k});")
        if wanted:
            yield from self._phase(wanted, before, each, after)

    def rows(self) -> Iterator[str]:
        yield from self.loads(True, False)
        yield from self._for_row(0)
        for level in range(1, max(self.levels) + 1):
            yield from self._reducing(level)
            yield from self._for_row(level)
        yield from self._storing()

    def column_sums(self) -> Iterator[tuple[str, str]]:
        """Yield the declaration and the store of each."""
        kinds = f"{1 if self.tiling.is_down else self.tiling.slots}, {self.tiling.lanes}"
        for k, register in enumerate(self.group.results, self.group.inputs):
            (fn, dtype, _), name = self.group.steps[register], self.variant.operands[k].dtype.name
            if fn == "column_sum":
                store = f"tile.store_columns<{name}>(a.words[{k}], sums{k});"
                yield f"Slots<{dtype.name}, {kinds}> sums{k} = {{}};", store


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


@lru_cache(maxsize=1 << 10)
def source(group: FusionGroup, variant: Variant) -> str:
    writer, (index_type, *numbers) = _Writer(group, variant), variant.tiling
    sums = list(writer.column_sums())
    body = [
        f"using Index = {index_type};",
        f"Tile<Index, {', '.join(f'{n:d}' for n in numbers)}> tile(a.grid);",
        *writer.offsets(),
        "grid_dependency_sync();",
        *writer.loads(False, False),
        *(declaration for declaration, _ in sums),
        "for (; tile.first_row < tile.rows; tile.next_rows()) {" if variant.ranks[1] else "{",
        *_indented(writer.rows()),
        "}",
        *(store for _, store in sums),
    ]
    arguments = f"Arguments<{len(variant.operands)}, {variant.numbers}>"
    return _TEMPLATE.format(
        resident=variant.resident, arguments=arguments, body="\n    ".join(body)
    )


_TEMPLATE = """#include "loop_nest.cuh"

__global__ __launch_bounds__(THREADS, {resident}) void loop_nest(const __grid_constant__ {arguments} a) {{
    {body}
}}
"""
