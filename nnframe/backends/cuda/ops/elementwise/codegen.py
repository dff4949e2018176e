"""Generates the CUDA source of a fusion group. It depends on no size and no scalar's value."""

from __future__ import annotations

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from nnframe.core.dtypes import DType
from nnframe.core.fusion_group import FusionGroup


class Access(Enum):
    """How a thread reads an operand. The values are methods of `TensorIterator`, in map.cuh."""

    IMMEDIATE = "immediate"
    UNIFORM = "uniform"  # one element for the whole member
    SINGLE = "single"  # one element for all of a thread's lanes
    PACK = "pack"


class Variant(NamedTuple):
    """What the members of one launch have in common, and its kernel is specialised for."""

    dtypes: tuple[DType, ...]
    accesses: tuple[Access, ...]
    lanes: int
    rank: int
    striped: bool = False  # a thread's lanes are a warp apart, rather than one vector

    @property
    def flat(self) -> bool:
        return self.rank == 1 and self.lanes > 1 and not self.striped


_TEMPLATE = """#include "map.cuh"

NF_KERNEL map(const __grid_constant__ Members<{shape}> members) {{
    TensorIterator<{lanes}, {striped}, {shape}> iter(members);
    grid_dependency_sync();
    if ({skip}) return;
    {once}
    while (iter.advance()) {{
        {loads}
        NF_UNROLL(i, {lanes}) {{
            {each}
        }}
        {stores}
    }}
}}
"""


_REDUCING_TEMPLATE = """#include "reduction.cuh"

NF_KERNEL map_reduce(Inputs<{inputs}> iter, {out}* y, Reduction<{shape}> reduction) {{
    grid_dependency_sync();
    {once}
    reduction.run<{state}>(y, [&](const Pack<int64, {inputs}>& at, int64 i) {{
        {each}
        return {state}::of({value}, i);
    }});
}}
"""


def expression(fn: str, dtype: DType, operands: str) -> str:
    """Return the C++ for a step other than a load."""
    if fn == "cast":
        return f"rounded_to<{dtype.name}>({operands})"
    return f"nf::{fn}({operands})" if fn.isidentifier() else f"({fn})({operands})"


def _statements(group: FusionGroup, variant: Variant, where: str = "") -> tuple[list[str], ...]:
    """Return the loop-invariant statements, the loads, and the statements for each element.

    `where` is appended to the arguments of the loads.
    """
    once: list[str] = []
    loads: list[str] = []
    each: list[str] = []

    for k, (dtype, access) in enumerate(zip(variant.dtypes, variant.accesses[: group.inputs])):
        kind = dtype.compute if access is Access.IMMEDIATE else dtype
        shared = access in (Access.IMMEDIATE, Access.UNIFORM)
        read = f"iter.{access.value}<{kind.name}>({k}{'' if shared else where})"
        (once if shared else loads).append(f"const auto x{k} = {read};")

    varies: list[bool] = []
    for register, (fn, dtype, args) in enumerate(group.steps):
        if fn == "load":
            access = variant.accesses[args[0]]
            varies.append(access in (Access.SINGLE, Access.PACK))
            value = f"convert<{dtype.name}>(x{args[0]}{'[i]' if access is Access.PACK else ''})"
        else:
            varies.append(any(varies[arg] for arg in args))
            value = expression(fn, dtype, ", ".join(f"r{arg}" for arg in args))
        (each if varies[-1] else once).append(f"const {dtype.compute.name} r{register} = {value};")
    return once, loads, each


@lru_cache(maxsize=1 << 10)
def source(group: FusionGroup, variant: Variant, capacity: int) -> str:
    """Return the source of a kernel for up to `capacity` members."""
    once, loads, each = _statements(group, variant)
    stores: list[str] = []
    for k, register in enumerate(group.results, group.inputs):
        name = variant.dtypes[k].name
        loads.append(f"Pack<{name}, {variant.lanes}> y{k};")
        each.append(f"y{k}[i] = convert<{name}>(r{register});")
        stores.append(f"iter.store({k}, y{k});")

    return _TEMPLATE.format(
        shape=f"{capacity}, {len(variant.dtypes)}, {variant.rank}, {str(variant.flat).lower()}",
        skip="members.assert_flag->raised" if group.guarded else "false",
        lanes=variant.lanes,
        striped=str(variant.striped).lower(),
        once="\n    ".join(once),
        loads="\n        ".join(loads),
        each="\n            ".join(each),
        stores="\n        ".join(stores),
    )


def reducing_source(group: FusionGroup, variant: Variant, kept: int, state: str, out: str) -> str:
    """Return the source of a kernel that reduces the group's result over `variant.rank` loops."""
    once, loads, each = _statements(group, variant, ", at")
    stored = f"convert<{variant.dtypes[-1].name}>(r{group.results[0]})"
    return _REDUCING_TEMPLATE.format(
        inputs=group.inputs,
        shape=f"{kept}, {variant.rank}, {group.inputs}",
        state=state,
        out=out,
        once="\n    ".join(once),
        each="\n        ".join(loads + each),
        value=f"convert<{state}::Value>({stored})",
    )
