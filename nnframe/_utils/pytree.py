"""Nested containers of tensors, taken apart and put together again."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from nnframe.core.node import Leaf
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module

MAX_NESTING = 32
PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_SEQUENCES = (list, tuple)


def parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Module):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def set_part(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, dict | list):
        container[key] = value
    else:
        object.__setattr__(container, key, value)


def containers(value: Any) -> list[Any]:
    """The value and all below it that have parts, outermost first."""
    found = parts(value)
    return (
        [] if found is None else [value, *(x for part in found.values() for x in containers(part))]
    )


def leaves(value: Any) -> list[Any]:
    found = parts(value)
    return [value] if found is None else [x for part in found.values() for x in leaves(part)]


class _Same:
    """Stands in a key for an object that cannot be hashed."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def signature(value: Any, tensors: list[Tensor], depth: int = 0) -> Any:
    """All about a value but its tensors' contents. The tensors are added to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        edge = value._current_edge()
        return value._spec, edge and ("leaf" if isinstance(edge[0], Leaf) else "computed")
    if type(value) in _SEQUENCES and depth < MAX_NESTING:  # a batch, by a shorter way
        return type(value), *[signature(part, tensors, depth + 1) for part in value]
    if isinstance(value, PLAIN):
        return type(value), repr(value)  # 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN
    if (found := parts(value)) is None:
        return value if isinstance(value, Hashable) else _Same(value)
    if depth >= MAX_NESTING:
        raise ArgumentError(
            f"compile: containers may be nested {MAX_NESTING} deep, and not hold themselves."
        )
    return type(value), *[(key, signature(part, tensors, depth + 1)) for key, part in found.items()]


def tensors_in(value: Any) -> list[Tensor]:
    signature(value, tensors := list[Tensor]())
    return tensors


def rebuilt(template: Any, tensors: Iterator[Any]) -> Any:
    """`template` in new containers, with each of its tensors replaced by the next of `tensors`."""
    if isinstance(template, Tensor):
        return next(tensors)
    if template is None or (found := parts(template)) is None:
        return template
    values = [rebuilt(part, tensors) for part in found.values()]
    if isinstance(template, list | tuple):
        return getattr(template, "_make", type(template))(values)
    result = copy.copy(template)
    for key, value in zip(found, values):
        set_part(result, key, value)
    return result
