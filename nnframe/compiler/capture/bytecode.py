"""The names that a function's code reads or writes, with what it looks up in them."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple


class Lookup(NamedTuple):
    is_item: bool  # `[key]` with a constant key, or else `.key`
    key: Any


def nested(code: CodeType) -> list[CodeType]:
    """The code itself, and that of the functions and comprehensions inside it."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(part for constant in inner for part in nested(constant))]


@lru_cache(maxsize=1 << 10)
def paths(code: CodeType) -> list[tuple[str, list[Lookup]]]:
    """`cfg.rates["warm"]` gives the name `cfg` and two lookups."""
    found: list[tuple[str, list[Lookup]]] = []
    steps = [step for part in nested(code) for step in dis.get_instructions(part)]
    on_path = False
    for step, following in zip(steps, [*steps[1:], steps[-1]]):
        verb, _, scope = step.opname.partition("_")
        subscript = following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if verb in ("LOAD", "STORE") and scope.startswith(("GLOBAL", "DEREF", "FAST")):
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            found += [(name, []) for name in names]
            on_path = "LOAD" in step.opname
        elif on_path and step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            found[-1][1].append(Lookup(False, step.argval))
        elif on_path and step.opname == "LOAD_CONST" and subscript:
            found[-1][1].append(Lookup(True, step.argval))
        elif step.opname not in ("BINARY_SUBSCR", "EXTENDED_ARG", "COPY"):
            on_path = False
    return found
