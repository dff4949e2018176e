"""The branch distances of one run of a model: how far apart the numbers are that it compares.

A lookup compares its key with each of the container's. A call of Python's or NumPy's own functions,
whose code cannot be watched, may compare any two numbers in its arguments.
"""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from itertools import combinations, islice, product
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np

from nnframe.nn.modules.module import Module

MAX_MEMBERS = 64  # of a container that are compared
TOO_MANY = -1  # in place of a pair, for a number that meets a larger container in a lookup or call
_OPAQUE = {"numpy", *sys.stdlib_module_names} - {"__main__", "logging", "warnings"}
_NEUTRAL = set("append enumerate extend isinstance len list print range tuple zip".split())


class Site(NamedTuple):
    """A comparison, a lookup or a call in the source."""

    file: str
    line: int
    number: int
    is_equality: bool


class Key(NamedTuple):
    """One distance. The pairs of an `instance` all lead into one branch, as those of `in` do."""

    site: Site
    instance: Hashable
    pair: int


def _numbers(value: Any) -> list[Any]:
    """Return the numbers in a value, a container's members or a name, up to one too many."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.ravel()[: MAX_MEMBERS + 1].tolist()
    elif isinstance(value, Module):
        value = " ".join([*vars(value), *value._modules, *value._parameters, *value._buffers])
    is_container = isinstance(value, tuple | list | set | frozenset | Mapping | range)
    found: list[Any] = []
    for x in islice(value, MAX_MEMBERS + 1) if is_container else [value]:
        if isinstance(x, tuple | list):  # a key of several sizes
            found += [y for y in x[:MAX_MEMBERS] if type(y) in (int, float)]
        elif isinstance(x, str):
            found += map(int, re.findall(r"\d{1,18}", x))
        elif type(x := x.item() if isinstance(x, np.generic) else x) in (int, float):
            found.append(x)
    return found[: MAX_MEMBERS + 1]


def _is_opaque(function: Any) -> bool:
    package = str(getattr(function, "__module__", None)).partition(".")[0]
    is_native = package == "None" and isinstance(function, BuiltinFunctionType | np.ufunc)
    return (is_native or package in _OPAQUE) and getattr(function, "__name__", "") not in _NEUTRAL


class Probe:
    """Instrumented code passes each operand through a method here, which returns it as it is."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> dict[Key, float]:
        """Return the dict that the next run fills."""
        self._distances: dict[Key, float] = {}
        self._runs = Counter[Any]()
        # For each site, a stack with the operands so far, or None where they do not matter.
        self._open = defaultdict[Any, list[Any]](list)
        return self._distances

    def _close(self, site: Any) -> Any:
        self._runs[site] += 1
        return self._open[site].pop() if self._open[site] else None  # another thread began it

    def left(self, site: Any, value: Any) -> Any:
        self._open[site].append(_numbers(value))
        return value

    def right(self, site: Any, value: Any) -> Any:
        for i, (a, b) in enumerate(product(self._close(site) or (), _numbers(value))):
            self._distances[Key(Site(*site), self._runs[site], i)] = a - b
        return value

    def against(self, site: Any, value: Any, constants: Any) -> Any:
        self.left(site, value)
        self.right(site, constants)
        return value

    def container(self, site: Any, value: Any) -> Any:
        keys = None
        if isinstance(value, Mapping | Module):
            keys = [_numbers(value)]
        elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            keys = [_numbers(range(len(value)))]
        self._open[site].append(keys)
        return value

    def callee(self, site: Any, function: Any) -> Any:
        is_opaque = _is_opaque(function)
        self._open[site].append(
            [_numbers(getattr(function, "__self__", None))] if is_opaque else None
        )
        return function

    def argument(self, site: Any, value: Any) -> Any:
        if self._open[site] and (operands := self._open[site][-1]) is not None:
            operands.append(_numbers(value))
        return value

    def last_argument(self, site: Any, value: Any) -> Any:
        self.argument(site, value)
        operands = [x for x in self._close(site) or () if x]
        if len(operands) == 1:  # as in `max([a, b])` or `bool(a)`
            operands = [[x] for x in (0, *operands[0][:MAX_MEMBERS])]
        where, run = Site(*site), self._runs[site]
        for (i, left), (j, right) in combinations(enumerate(operands), 2):
            if max(len(left), len(right)) > MAX_MEMBERS:
                for k, x in enumerate(min(left, right, key=len)):
                    self._distances[Key(where, (run, i, j, k), TOO_MANY)] = x
            else:
                for (k, a), (m, b) in product(enumerate(left), enumerate(right)):
                    self._distances[Key(where, (run, i, j, k, m), 0)] = a - b
        return value
