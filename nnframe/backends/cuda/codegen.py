"""The CUDA source of an elementwise group. It depends on no size and no scalar's value."""

from __future__ import annotations

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from nnframe.core.dtypes import DType
from nnframe.core.group import Group


class Access(Enum):
    """How a thread gets at an operand. The values are methods of `Walk`, in map.cuh."""

    IMMEDIATE = "immediate"
    UNIFORM = "uniform"  # one element for the whole member
    SINGLE = "single"  # one element for all of a thread's lanes
    PACK = "pack"


class Variant(NamedTuple):
    """What the members of one launch have in common."""

    dtypes: tuple[DType, ...]
    accesses: tuple[Access, ...]
    lanes: int
    rank: int

    @property
    def flat(self) -> bool:
        return self.rank == 1 and self.lanes > 1


_TEMPLATE = """#include "map.cuh"

NF_KERNEL map(const __grid_constant__ Members<{shape}> members) {{
    if ({skip}) return;
    Walk<{lanes}, {shape}> walk(members);
    {once}
    while (walk.advance()) {{
        {loads}
        NF_LANES(i, {lanes}) {{
            {each}
        }}
        {stores}
    }}
}}
"""


@lru_cache(maxsize=1 << 10)
def source(group: Group, variant: Variant, capacity: int) -> str:
    """A kernel for up to `capacity` members. What all elements share is computed once."""
    once: list[str] = []
    loads: list[str] = []
    each: list[str] = []
    stores: list[str] = []

    for k, (dtype, access) in enumerate(zip(variant.dtypes, variant.accesses[: group.inputs])):
        kind = dtype.compute if access is Access.IMMEDIATE else dtype
        place = once if access in (Access.IMMEDIATE, Access.UNIFORM) else loads
        place.append(f"const auto x{k} = walk.{access.value}<{kind.name}>({k});")

    varies: list[bool] = []
    for register, (fn, dtype, args) in enumerate(group.steps):
        if fn == "load":
            access = variant.accesses[args[0]]
            varies.append(access in (Access.SINGLE, Access.PACK))
            value = f"convert<{dtype.name}>(x{args[0]}{'[i]' if access is Access.PACK else ''})"
        else:
            varies.append(any(varies[arg] for arg in args))
            operands = ", ".join(f"r{arg}" for arg in args)
            value = f"nf::{fn}({operands})"
            if fn == "cast":
                value = f"widen(convert<{dtype.name}>({operands}))"
        (each if varies[-1] else once).append(f"const {dtype.compute.name} r{register} = {value};")

    for k, register in enumerate(group.results, group.inputs):
        name = variant.dtypes[k].name
        loads.append(f"Pack<{name}, {variant.lanes}> y{k};")
        each.append(f"y{k}[i] = convert<{name}>(r{register});")
        stores.append(f"walk.store({k}, y{k});")

    return _TEMPLATE.format(
        shape=f"{capacity}, {len(variant.dtypes)}, {variant.rank}, {str(variant.flat).lower()}",
        skip="members.fault->raised" if group.guarded else "false",
        lanes=variant.lanes,
        once="\n    ".join(once),
        loads="\n        ".join(loads),
        each="\n            ".join(each),
        stores="\n        ".join(stores),
    )
