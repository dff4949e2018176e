"""Matches the superinstructions of superinstructions.h in a fusion group."""

from __future__ import annotations

from collections import Counter
from typing import Any

from nnframe.core import dtypes
from nnframe.core.fusion_group import FusionGroup, ScalarOp

Pattern = int | tuple[Any, ...]  # an argument's index, or a function and its operands' patterns

EXACT: dict[str, Pattern] = {
    "where_lt": ("where", ("lt", 0, 1), 2, 3),
    "where_le": ("where", ("le", 0, 1), 2, 3),
    "clamp": ("minimum", ("maximum", 0, 1), 2),
}
# These fuse multiplications with additions and so round differently, which only training state may.
FUSED: dict[str, Pattern] = {
    "lerp": ("add", 0, ("mul", ("sub", 1, 0), 2)),
    "mean_square": ("add", ("mul", 0, 1), ("mul", ("mul", 2, 2), 3)),
    "scaled_descent": ("sub", 0, ("div", ("mul", 1, 2), ("add", ("mul", ("sqrt", 3), 4), 5))),
}


def with_superinstructions(group: FusionGroup) -> dict[int, ScalarOp]:
    """Return the remaining steps by index. A match's intermediates must have no other use."""
    steps, patterns = dict(enumerate(group.steps)), EXACT | FUSED if group.guarded else EXACT
    uses = Counter([*group.results, *(i for s in group.steps if s.fn != "load" for i in s.args)])

    def matches(pattern: Pattern, i: int, arguments: dict[int, int], covered: list[int]) -> bool:
        if isinstance(pattern, int):
            return arguments.setdefault(pattern, i) == i
        (fn, *parts), step = pattern, steps[i]
        if step.fn != fn or step.dtype is not steps[root].dtype or (covered and uses[i] > 1):
            return False
        covered.append(i)
        return all(matches(*pair, arguments, covered) for pair in zip(parts, step.args))

    for root, (_, dtype, _) in enumerate(group.steps):
        for name, pattern in patterns.items() if dtype in (dtypes.float32, dtypes.float64) else ():
            if matches(pattern, root, arguments := dict[int, int](), covered := list[int]()):
                steps[root] = ScalarOp(name, dtype, tuple(map(arguments.pop, sorted(arguments))))
                for inner in covered[1:]:
                    del steps[inner]
    return steps
