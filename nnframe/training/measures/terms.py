"""A loss or a metric as a formula over sums and means, which can be pooled over batches."""

from __future__ import annotations

import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import full
from nnframe.ops.elementwise.binary import where

Count = Tensor | float
Tree = str | list[Any]  # "sum", "mean", "max", or a function's name followed by its operands' trees

MAX_TERMS = 32  # a longer formula, as of a loop over time, is treated as one mean
FUNCTIONS = frozenset(
    "add sub mul div neg abs sqrt exp log pow maximum minimum clamp_min clamp_max "
    "eq ne lt le where log1p expm1 tanh sigmoid".split()
)


@dataclass(eq=False)
class Term:
    """A batch's sum, its maximum, a mean over `count` things, or the same number for any batch.

    `total` is a mean's numerator, if that is at hand; it is finite even where the count is 0.
    """

    kind: Literal["sum", "mean", "max", "constant"]
    value: Any  # a tensor with one element, or a Python number
    count: Count = 1
    total: Tensor | None = None
    shape: tuple[int, ...] = ()  # of what a sum has added up

    @property
    def tree(self) -> Tree:
        return "mean" if self.kind == "constant" else self.kind

    @property
    def terms(self) -> list[Term]:
        return [self]

    def operands(self, device: Device) -> tuple[Tensor, Tensor, bool]:
        """Return a value, the count, and whether the value is already a sum over the batch."""
        value = self.value if self.total is None else self.total
        is_total = self.total is not None or self.kind in ("sum", "max")
        return as_scalar(value, device), as_scalar(self.count, device), is_total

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


# A trial revises a formula by naming what it has misread: the measure, which is then a plain sum;
# one of its terms, which is then a sum; or its loop over the items, whose terms cannot be pooled.


def term_name(name: str, tree: Tree, index: int) -> str:
    return f"{name}\0term {index} of {zlib.crc32(json.dumps(tree).encode())}"


def loop_name(name: str) -> str:
    return f"{name}\0loop"


def owner_of(name: str) -> str:
    """Return the name of the measure to which a term or a loop belongs."""
    return name.partition("\0")[0]


def revised(name: str, measure: Measure, value: Any, items: int, names: Collection[str]) -> Measure:
    """Return the measure with the revisions that trials have made."""
    if name in names:
        return Term("sum", value)
    if loop_name(name) in names:
        return Term("mean", value, items)
    terms = (
        Term("sum", term.value) if term_name(name, measure.tree, i) in names else term
        for i, term in enumerate(measure.terms)
    )

    def rebuilt(x: Measure) -> Measure:
        return (
            next(terms) if isinstance(x, Term) else Formula(x.function, [*map(rebuilt, x.operands)])
        )

    return rebuilt(measure) if names else measure


def as_scalar(x: Count, device: Device) -> Tensor:
    """Return a number as a tensor, so that a fused helper is not recorded anew for each value."""
    return x if isinstance(x, Tensor) else full((), x, dtype=dtypes.float64, device=device)


def wide(x: Tensor) -> Tensor:
    return x.reshape(()).double()


def amount(value: Tensor, count: Tensor, is_total: bool) -> Tensor:
    """Return what a term adds to its pooled sum. A mean of nothing adds 0, and not NaN."""
    return wide(value) if is_total else where(wide(count) == 0, 0, wide(value) * wide(count))


def kinds_in(tree: Tree) -> list[str]:
    """Return the kind of each of a formula's terms."""
    return [tree] if isinstance(tree, str) else [kind for x in tree[1:] for kind in kinds_in(x)]


def pooled(tree: Tree, sums: Iterator[Any]) -> Tensor:
    """Evaluate a formula. `sums` yields a total and a count for each of its terms, as tensors."""
    if isinstance(tree, str):
        total, count = next(sums), next(sums)
        result: Tensor = total / where(count == 0, 1, count) if tree == "mean" else total
        return result
    function, *trees = tree
    if function not in FUNCTIONS:
        raise KeyError(function)
    first, *rest = [pooled(x, sums) for x in trees]
    result = where(first != 0, *rest) if function == "where" else getattr(first, function)(*rest)
    wider: Tensor = result.double()
    return wider
