"""The cache key of a compiled function's arguments."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from nnframe._utils.pytree import MAX_NESTING, children, too_deep
from nnframe.core.node import Leaf
from nnframe.core.tensor import Tensor

PLAIN = (bool, int, float, str, bytes, type(None), np.generic)  # compared by value
_SEQUENCES = (list, tuple)


class _ByIdentity:
    """A wrapper that lets an unhashable object be part of a key."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def signature(value: Any, tensors: list[Tensor], depth: int = 0) -> Any:
    """Return a key for all of a pytree but its tensors' contents, and append those to `tensors`.

    Every compiled call pays for this, so one walk yields both. The Trainer's checkpoints store the
    key's `repr`.
    """
    if isinstance(value, Tensor):
        tensors.append(value)
        edge = value._current_edge()
        return value._spec, edge and ("leaf" if isinstance(edge[0], Leaf) else "computed")
    if type(value) in _SEQUENCES and depth < MAX_NESTING:  # the usual batch, which needs no keys
        return type(value), *[signature(child, tensors, depth + 1) for child in value]
    if isinstance(value, PLAIN):
        return type(value), repr(value)  # 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN
    if (found := children(value)) is None:
        return value if isinstance(value, Hashable) else _ByIdentity(value)
    if depth >= MAX_NESTING:
        raise too_deep()
    return type(value), *[(key, signature(x, tensors, depth + 1)) for key, x in found.items()]
