"""The running sums of a loss and its metrics, from which follow their values on all batches."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.modes import Recorder, using
from nnframe.core.tensor import Tensor
from nnframe.ops.copy import assign
from nnframe.ops.creation import full
from nnframe.ops.elementwise.binary import where
from nnframe.ops.io.interop import tensor
from nnframe.ops.shape.join import stack
from nnframe.training.measures.terms import (
    Measure,
    Term,
    Tree,
    amount,
    as_scalar,
    kinds_in,
    loop_name,
    owner_of,
    pooled,
    term_name,
    wide,
)

Sums = Mapping[str, list[float]]
_DOUBTED = "mean and sum"  # marks a row that ends with these two terms; older ones have the sum


def key_of(name: str, measure: Measure) -> str:
    return _key(name, tree) if isinstance(tree := measure.tree, str) else json.dumps([name, tree])


@cache
def _key(name: str, tree: str) -> str:
    return json.dumps([name, tree])


def _larger(largest: Tensor, ties: Tensor, value: Tensor, count: Tensor) -> list[Tensor]:
    """Merge two maxima. Each has the number of batches that reach it, which is 0 for none."""
    new = where(ties == 0, value, where(count == 0, largest, largest.maximum(value)))
    return [new, where(largest < new, 0, ties) + where(value < new, 0, count)]


@Recorded
def _add_to(row: Tensor, items: Tensor, *operands: Any) -> None:
    held = list(row)
    new = [held[0] + items]
    for value, count, is_total, is_max in zip(*[iter(operands)] * 4):
        before = held[len(new)], held[len(new) + 1]
        more = amount(value, count, is_total), wide(count)
        new += _larger(*before, *more) if is_max else map(Tensor.add, before, more)
    for place, value in zip(held, new):
        assign(place, value)


def merged(tree: Tree, rows: Tensor) -> Tensor:
    """Return the one row for several ranks' rows of a formula."""
    if "max" not in (kinds := kinds_in(tree)):
        return rows.sum(0)
    sums = list(rows.sum(0))
    for i in (1 + 2 * i for i, kind in enumerate(kinds) if kind == "max"):
        sums[i : i + 2] = rows[0, i : i + 2]
        for row in rows[1:]:
            sums[i : i + 2] = _larger(sums[i], sums[i + 1], row[i], row[i + 1])
    return stack(sums)


class RunningSums:
    """A row for each name and formula: the number of items, then each term's total and count.

    The rows stay on the device, so adding waits for nothing. Where the formula is in doubt, two
    last terms have the mean of the batches' values, weighted by size, and their plain sum.
    """

    def __init__(self) -> None:
        self.rows: dict[str, Tensor] = {}

    def row(self, key: str, length: int, device: Device) -> Tensor:
        if (row := self.rows.get(key)) is not None and row.device is device:
            return row
        with using(without=Recorder):
            if key not in self.rows:
                self.rows[key] = full((length,), 0, dtype=dtypes.float64)
            if self.rows[key].device is not device:
                self.rows[key] = self.rows[key].to(device)
        return self.rows[key]

    def add(
        self, name: str, measure: Measure, items: int, device: Device, doubted: Any = None
    ) -> None:
        """Add a batch, unless it has no items. `doubted` is the value, if it may be a plain sum."""
        key, terms = key_of(name, measure), measure.terms
        if doubted is not None:
            key = json.dumps([name, measure.tree, _DOUBTED])
            terms = [*terms, Term("mean", doubted, items), Term("sum", doubted)]
        row = self.row(key, 1 + 2 * len(terms), device)
        if items:
            operands = (x for term in terms for x in (*term.operands(device), term.kind == "max"))
            _add_to(row, as_scalar(items, device), *operands)

    def clear(self) -> None:
        for row in self.rows.values():
            row.zero_()

    def means(self, revisions: Collection[str] = ()) -> dict[str, float]:
        return measures_of(self.state_dict(), revisions)

    def formulas(self) -> set[tuple[str, str]]:
        """Return each measure's name with each formula that it has had."""
        return {(name, json.dumps(tree)) for name, tree, *_ in map(json.loads, self.rows)}

    def state_dict(self) -> dict[str, list[float]]:
        return {key: sums for key, row in self.rows.items() if (sums := row.tolist())[0]}

    def load_state_dict(self, state: Sums) -> None:
        self.clear()
        for key, sums in state.items():
            row = tensor(sums, dtype=dtypes.float64)
            self.rows.setdefault(key, row.clone()).copy_(row)


def measures_of(state: Sums, revisions: Collection[str] = ()) -> dict[str, float]:
    """Return the values of the measures, without those of their terms."""
    return {name: x for name, x in values_of(state, revisions).items() if name == owner_of(name)}


def values_of(state: Sums, revisions: Collection[str] = ()) -> dict[str, float]:
    """Evaluate the rows. Those of one name, as a branch in the loss makes, count by their items.

    The `revisions` name what trials have found to differ from the formulas.
    """
    rows: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for key, row in state.items():
        name, tree, *doubted = json.loads(key)
        if doubted and name in revisions:
            tree, row = "sum", [row[0], *row[-2:]]
        elif doubted == [_DOUBTED] and loop_name(name) in revisions:
            tree, row = "mean", [row[0], *row[-4:-2]]
        rows[name][json.dumps(tree)].append(row[: 1 + 2 * len(kinds_in(tree))])
    values: dict[str, float] = {}
    for name in sorted(rows, key=lambda name: name == owner_of(name)):  # the terms come first
        totals = {term: x for term, x in values.items() if term in revisions}
        parts = [_value(name, json.loads(tree), each, totals) for tree, each in rows[name].items()]
        items = sum(n for _, n in parts)
        values[name] = sum(x if name in revisions else x * (n / items) for x, n in parts)
    return values


def _value(
    name: str, tree: Tree, rows: list[list[float]], totals: Mapping[str, float]
) -> tuple[float, float]:
    """Return a formula's value on these rows, and their items. `totals` has its revised terms."""
    if tree in ("sum", "mean"):
        items, total, count = map(sum, zip(*rows))
        return total if tree == "sum" else total / count if count else math.nan, items
    items, *sums = merged(tree, tensor(rows, dtype=dtypes.float64))  # type: ignore[assignment]
    for i in range(len(sums) // 2):
        if (term := term_name(name, tree, i)) in totals:
            sums[2 * i : 2 * i + 2] = tensor([totals[term], 1], dtype=dtypes.float64)
    return pooled(tree, iter(sums)).item(), float(items)
