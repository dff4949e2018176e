"""The loop-level IR: a fusion group with reductions, positions and random numbers."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.core.fusion_group import FusionGroup
from nnframe.core.op import Op
from nnframe.core.spec import Ints, Spec

ROW_REDUCTIONS = ("row_sum", "row_max", "row_min")


class LoopNest(NamedTuple):
    """A group, evaluated at each point of `shape`. Those points are batches of rows of columns.

    Each operand has that rank, with size 1 wherever it does not vary. An immediate with axes stands
    for positions: its elements are their own offsets. Besides a group's usual steps there are
      "row_sum", "row_max" and "row_min" of a register, which later steps may use;
      "column_sum" of a register over a batch's rows, which can only be stored, and densely;
      "uniform", Philox's number for the registers of a position, a seed and a draw.
    """

    group: FusionGroup
    shape: Ints
    width: int = 0  # the points in a row, which is some last axes; 0 if nothing is reduced
    batches: int = 0  # which are some first axes; 0 if no column is summed
    splits: int = 1  # if more, a column's sum is stored as a row of that many partial sums

    @property
    def reduces_rows(self) -> bool:
        return any(step.fn in ROW_REDUCTIONS for step in self.group.steps)

    @property
    def axes(self) -> tuple[range, range, range]:
        """Return the axes of batches, of rows and of columns. Without a width, that is the last."""
        first, last, batches, width = 0, len(self.shape) - 1, 1, self.shape[-1]
        while batches < self.batches:
            batches, first = batches * self.shape[first], first + 1
        while width < self.width:
            width, last = width * self.shape[last - 1], last - 1
        return range(first), range(first, last), range(last, len(self.shape))


def is_position(spec: Spec) -> bool:
    return spec.immediate and bool(spec.shape)


LOOP = Op("loop", shapes=lambda nest, *specs: ())
