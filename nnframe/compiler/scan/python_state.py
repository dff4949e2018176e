"""What a step's Python could change from one element to the next, as far as that can be seen."""

from __future__ import annotations

import itertools
import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np


def _summary(value: Any, depth: int = 1) -> Any:
    if isinstance(value, int | float | str | itertools.count):
        return repr(value)
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return repr(value.__getstate__() or value.bit_generator.state)  # type: ignore[union-attr]
    if depth and isinstance(value, list | deque | dict):
        items = value.values() if isinstance(value, dict) else value
        return [_summary(item, depth - 1) for item in items]
    return None


def python_state(fn: Callable[..., Any]) -> dict[str, Any]:
    """Summarize the global generators, and the numbers and containers that a function names."""
    _, _, position, *_ = np.random.get_state(legacy=True)
    state: dict[str, Any] = {"random's state": random.getstate(), "numpy.random's state": position}
    while isinstance(fn, partial):
        fn = fn.func
    if code := getattr(fn, "__code__", None):
        named = {name: fn.__globals__.get(name) for name in code.co_names}
        for name, cell in zip(code.co_freevars, fn.__closure__ or ()):
            with suppress(ValueError):  # it has no value yet
                named[name] = cell.cell_contents
        state |= {f"`{name}`": _summary(value) for name, value in named.items()}
    return state
