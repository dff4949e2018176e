"""Gradient accumulation: micro-batches, on any rank, give the gradient of one large batch.

A loss that is one mean or one sum needs one pass: the gradients so far are scaled down as the count
grows. Any other formula needs its terms' totals first, from a forward pass over all the batches.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence

from nnframe.compiler.recorded import Recorded
from nnframe.core.device import Device
from nnframe.core.tensor import Tensor
from nnframe.distributed import world_size
from nnframe.distributed.collectives import gathered
from nnframe.ops.elementwise.binary import where
from nnframe.training.measures.running_sums import RunningSums, key_of, merged
from nnframe.training.measures.terms import MAX_TERMS, Measure, Term, amount, pooled, wide

_ITEMS = "items"  # the row that counts the items of all formulas
_COUNT = "count"  # the row with the count by which the gradients so far have been divided


class NeedsTotals(Exception):
    """The loss has turned out to be a formula, so the update must begin again."""


class Accumulation:
    """The running sums of one update's loss, from which each micro-batch's weight follows."""

    def __init__(self) -> None:
        self.totals = RunningSums()

    def begin(self, loss: Measure, device: Device) -> None:
        """Clear what an update in one pass uses."""
        self._row(loss, device).zero_()
        self.totals.row(_ITEMS, 1, device).zero_()

    def add(self, loss: Measure, items: int, device: Device) -> None:
        self.totals.add("loss", loss, items, device)
        self.totals.row(_ITEMS, 1, device).add_(items)

    def _row(self, loss: Measure, device: Device) -> Tensor:
        return self.totals.row(key_of("loss", loss), 1 + 2 * len(loss.terms), device)

    def add_and_rescale(
        self, loss: Term, items: int, device: Device, earlier: Sequence[Tensor]
    ) -> Tensor:
        """Add a batch, scale the `earlier` batches' gradients, and return what to differentiate."""
        self.add(loss, items, device)
        value, count, is_total = loss.operands(device)
        ranks = world_size() if items else 0
        if loss.kind == "sum":
            return value.mul(ranks)
        grads = [grad.values() if grad.is_sparse else grad for grad in earlier]
        row, before = self._sums(loss, device)[0], self.totals.row(_COUNT, 1, device)
        factor = _rescale(row, before, None if is_total else count, ranks, *grads)
        return value.mul(factor)

    def part(self, loss: Measure, items: int, device: Device) -> Tensor:
        """Return the loss of all the update's batches, with a gradient for this one's terms."""
        (row, all_items), sums = self._sums(loss, device), list[Tensor]()
        row = row.clone()
        for term, total, count in zip(loss.terms, row[1::2], row[2::2]):
            if getattr(term.value, "requires_grad", False):
                own = amount(*term.operands(device))
                share: Tensor | int = 1
                if term.kind == "max":  # the first pass may have rounded otherwise
                    share = (own >= total - 1e-5 * total.abs()) / count
                total = total + (own - own.detach()) * share
            sums += total, count
        weight = 1 if loss.kind == "sum" else row[0] / all_items.clamp(min=1)
        return pooled(loss.tree, iter(sums)).mul(weight * (world_size() if items else 0))

    def _sums(self, loss: Measure, device: Device) -> tuple[Tensor, Tensor]:
        """Return all ranks' row for the loss's formula, and the items of all formulas.

        The ranks agree at each batch, as SyncBatchNorm's backward mixes their gradients.
        """
        row, items = self._row(loss, device), self.totals.row(_ITEMS, 1, device)[0]
        if world_size() > 1:  # whose formulas may differ
            own = row.new_zeros(3 + 2 * MAX_TERMS)
            own[0] = code = zlib.crc32(key_of("loss", loss).encode())
            own[1], own[2 : 2 + len(row)] = items, row
            rows = gathered(own, "the Trainer's count of the loss")
            row = merged(loss.tree, where(rows[:, :1] == code, rows[:, 2 : 2 + len(row)], 0))
            items = rows[:, 1].sum()
        return row, items

    def rank_weight(self, loss: Measure | None, items: int, device: Device) -> Tensor:
        """Return the factor for this rank's gradients, where a step runs backward by itself."""
        if not isinstance(loss, Term):
            terms = [x for x in loss.terms if x.kind != "constant"] if loss else []
            loss = terms[0] if [x.kind for x in terms] == ["mean"] else Term("mean", 0, items)
        own = self.totals.row(_ITEMS, 1, device).new_zeros(()) + (loss.count if items else 0)
        total = gathered(own.reshape(()), "the Trainer's count of the loss").sum()
        share: Tensor = own if loss.kind == "sum" else own / where(total == 0, 1, total)
        return (share * world_size()).float()


@Recorded
def _rescale(row: Tensor, before: Tensor, own: Tensor | None, ranks: int, *grads: Tensor) -> Tensor:
    """Move the gradients from the count `before` to the row's, and return this batch's factor."""
    count = where(row[2] == 0, 1, row[2])
    shrink = before[0] / count
    for grad in grads:
        grad.mul_(shrink.to(grad.dtype.compute).to(grad.device))
    before.copy_(row[2])
    factor: Tensor = (ranks if own is None else wide(own) * ranks) / count
    return factor
