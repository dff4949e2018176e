"""The running sums of a loss and its metrics, from which follow their values on all batches."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.modes import Recorder, using
from nnframe.core.tensor import Tensor
from nnframe.ops.copy import assign
from nnframe.ops.creation import full
from nnframe.ops.io.interop import tensor
from nnframe.training.measures.terms import Measure, amount, as_scalar, pooled, wide

Sums = Mapping[str, list[float]]


def key_of(name: str, measure: Measure) -> str:
    return _key(name, tree) if isinstance(tree := measure.tree, str) else json.dumps([name, tree])


@cache
def _key(name: str, tree: str) -> str:
    return json.dumps([name, tree])


@Recorded
def _add_to(row: Tensor, items: Tensor, *operands: Any) -> None:
    amounts = [items]
    for value, count, is_total in zip(*[iter(operands)] * 3):
        amounts += amount(value, count, is_total), wide(count)
    for held, more in zip(row, amounts):
        assign(held, held + more)


class RunningSums:
    """A row for each name and formula: the number of items, then each term's total and count.

    The rows stay on the device, so adding waits for nothing.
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

    def add(self, name: str, measure: Measure, items: int, device: Device) -> Tensor:
        """Add a batch, unless it has no items, and return the row."""
        row = self.row(key_of(name, measure), 1 + 2 * len(measure.terms), device)
        if items:
            operands = (x for term in measure.terms for x in term.operands(device))
            _add_to(row, as_scalar(items, device), *operands)
        return row

    def clear(self) -> None:
        for row in self.rows.values():
            row.zero_()

    def means(self) -> dict[str, float]:
        return values_of(self.state_dict())

    def state_dict(self) -> dict[str, list[float]]:
        return {key: sums for key, row in self.rows.items() if (sums := row.tolist())[0]}

    def load_state_dict(self, state: Sums) -> None:
        """Write the rows in place, as compiled steps hold them."""
        self.clear()
        for key, sums in state.items():
            row = tensor(sums, dtype=dtypes.float64)
            self.rows.setdefault(key, row.clone()).copy_(row)


def values_of(state: Sums) -> dict[str, float]:
    """Evaluate the rows. Those of one name, as a branch in the loss makes, count by their items."""
    parts: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for key, (items, *sums) in state.items():
        name, tree = json.loads(key)
        value: Any = sums[0]
        if tree == "mean":
            value = sums[0] / sums[1] if sums[1] else math.nan
        elif tree != "sum":
            value = pooled(tree, iter(tensor(sums, dtype=dtypes.float64))).item()
        parts[name].append((value, items))
    return {
        name: sum(value * (items / sum(n for _, n in pairs)) for value, items in pairs)
        for name, pairs in parts.items()
    }
