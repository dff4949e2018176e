"""A loss or a metric as a formula over sums and means, which can be pooled over batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nnframe.core import dtypes
from nnframe.core.tensor import Tensor
from nnframe.ops.binary import where

Count = Tensor | float
Tree = str | list[Any]  # "sum", "mean", or a function's name followed by its operands' trees

MAX_TERMS = 32  # a longer formula, as of a loop over time, is treated as one mean
FUNCTIONS = frozenset(
    "add sub mul div neg abs sqrt exp log pow maximum minimum clamp_min clamp_max "
    "eq ne lt le where".split()
)


@dataclass(eq=False)
class Term:
    """A number that is a sum over the batch, a mean over `count` things, or the same for any batch.

    `total` is a mean's numerator, if that is at hand; it is finite even where the count is 0.
    """

    kind: Literal["sum", "mean", "constant"]
    value: Any  # a tensor with one element, or a Python number
    count: Count = 1
    total: Tensor | None = None

    @property
    def tree(self) -> Tree:
        return "sum" if self.kind == "sum" else "mean"

    @property
    def terms(self) -> list[Term]:
        return [self]

    def amount(self) -> Any:
        """Return what this batch adds to the pooled sum, in float64 and still on the tape."""
        if self.total is not None:
            return wide(self.total)
        value, count = wide(self.value), wide(self.count)
        if self.kind == "sum":
            return value
        if isinstance(count, Tensor):
            return where(count == 0, 0, value * count)
        return value * count if count else 0

    def detached(self) -> Term:
        value, total = (
            x.detach() if isinstance(x, Tensor) else x for x in (self.value, self.total)
        )
        return Term(self.kind, value, self.count, total)


class Formula:
    """One of `FUNCTIONS`, applied to terms or to other formulas."""

    kind = "formula"

    def __init__(self, function: str, operands: Sequence[Measure]) -> None:
        self.function, self.operands = function, operands
        self.tree: Tree = [function, *(x.tree for x in operands)]
        self.terms: list[Term] = [term for x in operands for term in x.terms]

    def detached(self) -> Formula:
        return Formula(self.function, [x.detached() for x in self.operands])


Measure = Term | Formula


def wide(value: Any) -> Any:
    return value.reshape(()).double() if isinstance(value, Tensor) else float(value)


def pooled(tree: Tree, sums: Iterator[Any]) -> Tensor:
    """Evaluate a formula. `sums` yields a total and a count for each of its terms, as tensors."""
    if isinstance(tree, str):
        total, count = next(sums), next(sums)
        result: Tensor = total if tree == "sum" else total / where(count == 0, 1, count)
        return result
    function, *trees = tree
    if function not in FUNCTIONS:
        raise KeyError(function)
    first, *rest = [pooled(x, sums) for x in trees]
    result = where(first != 0, *rest) if function == "where" else getattr(first, function)(*rest)
    return result.to(dtypes.float64)
