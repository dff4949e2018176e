"""The sizes at which a model's own Python may take another branch.

A trace cannot see `if len(x) == 7`, because `len` gives a plain int. But the 7 is in the code, or
in a variable or an attribute that the code names, so the export can trace at that size too.
"""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module

_ENTRIES = {"forward", "__call__", "__wrapped__", "_forward_hooks", "_forward_pre_hooks"}
_SIZE_READERS = {"len", "shape", "size", "numel", "nelement", "nbytes"}
_LIBRARIES = {"nnframe", "numpy", *sys.stdlib_module_names} - {"__main__"}
_NUMBERS = (int, float, np.integer)
MAX_CHOICES = 100  # a longer container holds data, so only its length can matter
LARGEST = 1 << 24
SMALL = range(1, 129)  # these also show which computed numbers only rise or only fall


def _is_library(x: FunctionType | ModuleType | type) -> bool:
    module = x.__name__ if isinstance(x, ModuleType) else x.__module__
    return str(module).partition(".")[0] in _LIBRARIES


def _contents(x: Any) -> Iterable[Any]:
    """Return what `x` holds without a name."""
    match x:
        case CodeType():
            return x.co_consts
        case FunctionType():
            held = [x.__defaults__, x.__kwdefaults__, x.__code__] if not _is_library(x) else []
            for cell in x.__closure__ or ():
                with suppress(ValueError):  # the variable has no value yet
                    held.append(cell.cell_contents)
            return held
        case MethodType() | staticmethod() | classmethod():
            return [x.__func__, getattr(x, "__self__", None)]
        case property():
            return [x.fget]
        case partial():
            return [x.func, x.args, x.keywords]
        case Tensor():
            return x.shape
        case range():
            return [x.start, x.stop]
        case Mapping() | list() | tuple() | set() | frozenset() if len(x) > MAX_CHOICES:
            return [len(x)]
        case Mapping():
            return [len(x), *x.keys(), *x.values()]
        case list() | tuple() | set() | frozenset():
            return [len(x), *x]
    return () if isinstance(x, type) else type(x).__mro__


def _variables(x: Any) -> Mapping[str, Any]:
    """Return what code can get from `x` by name."""
    if isinstance(x, FunctionType | ModuleType | type) and _is_library(x):
        return {}
    if isinstance(x, FunctionType):
        return x.__globals__
    slots = getattr(type(x), "__slots__", ())
    if inspect.getattr_static(x, "__dict__", None) is None:
        return {name: getattr(x, name, None) for name in slots}
    return dict(vars(x))


def reachable(model: Module, arguments: Any) -> list[Any]:
    """Return the objects that the forward pass can reach, or none if no code there reads a size."""
    names = set(_ENTRIES)
    seen: dict[int, Any] = {}
    scopes: list[Mapping[str, Any]] = []
    waiting = [*model.modules(), arguments]
    while waiting:
        if id(x := waiting.pop()) not in seen:
            seen[id(x)] = x
            names.update(x.co_names if isinstance(x, CodeType) else ())
            waiting += _contents(x)
            scopes.append(_variables(x))
        if not waiting:  # new code may name more of the objects that were met before
            named = (scope[name] for scope in scopes for name in names.intersection(scope))
            waiting = [each for each in named if id(each) not in seen]
    return [] if names.isdisjoint(_SIZE_READERS) else list(seen.values())


def branch_sizes(reached: Collection[Any]) -> set[int]:
    """Return the small sizes and the whole numbers among the objects, each with its neighbours."""
    numbers = {int(x) for x in reached if isinstance(x, _NUMBERS) and 1 <= x < LARGEST}
    return {*SMALL, *(n + step for n in numbers for step in (-1, 0, 1))} - {0} if reached else set()


def users_functions(reached: Iterable[Any]) -> list[FunctionType]:
    return [x for x in reached if isinstance(x, FunctionType) and not _is_library(x)]


def may_compare_computed_size(function: FunctionType) -> bool:
    """Return whether its bytecode reads a size, does arithmetic and compares."""
    ops = {x.opname for x in dis.get_instructions(function)}
    names = set(function.__code__.co_names)
    computes = "BINARY_OP" in ops or names & {"numel", "nelement", "nbytes"}
    return bool(names & _SIZE_READERS and computes and ops & {"COMPARE_OP", "CONTAINS_OP"})
