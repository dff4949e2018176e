"""Giving batches of one update, on this rank or on others, the gradient of one large batch.

A loss that is one mean or one sum needs one pass: the gradients so far are scaled down as the count
grows. Any other formula needs its terms' totals first, from a forward pass over all the batches.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnframe.core.device import Device
from nnframe.core.mode import using
from nnframe.core.tensor import Tensor
from nnframe.distributed import world_size
from nnframe.distributed.collectives import gathered
from nnframe.nn.modules.module import Module
from nnframe.ops.binary import where
from nnframe.ops.random import Generator
from nnframe.training.randomness import Randomness
from nnframe.training.tally import Tally, key_of
from nnframe.training.terms import MAX_TERMS, Measure, Term, pooled

_ITEMS = "items"  # the row that counts the items of all formulas
_COUNT = "count"  # the row with the count by which the gradients so far have been divided


class NeedsTotals(Exception):
    """The loss has turned out to be a formula, so the update must begin again."""


class Accumulation:
    def __init__(self) -> None:
        self.totals = Tally()

    def add(self, loss: Measure, items: int, device: Device) -> None:
        self.totals.add("loss", loss, items, device)
        self.totals.row(_ITEMS, 1, device).add_(items)

    def _row(self, loss: Measure, device: Device) -> Tensor:
        return self.totals.row(key_of("loss", loss), 1 + 2 * len(loss.terms), device)

    def add_and_rescale(
        self, loss: Measure, items: int, device: Device, earlier: Sequence[Tensor]
    ) -> Tensor:
        """Add a batch, scale the `earlier` batches' gradients, and return what to differentiate."""
        self.add(loss, items, device)
        row, factor = self._sums(loss, items, device)
        before = self.totals.row(_COUNT, 1, device)[0]
        if loss.kind != "sum" and earlier:
            with using(grad=False):
                shrink = (before / where(row[2] == 0, 1, row[2])).float()
                for grad in earlier:
                    (grad.values() if grad.is_sparse else grad).mul_(shrink.to(grad.device))
        before.copy_(row[2])
        return _part(loss, row, factor)

    def part(self, loss: Measure, items: int, device: Device) -> Tensor:
        """Return what to differentiate for a batch, once all of the update's have been added."""
        return _part(loss, *self._sums(loss, items, device))

    def _sums(self, loss: Measure, own_items: int, device: Device) -> tuple[Tensor, Any]:
        """Return all ranks' row for the loss's formula, and the factor for this rank's gradient.

        The ranks agree at each batch, as SyncBatchNorm's backward mixes their gradients.
        """
        row, items = self._row(loss, device), self.totals.row(_ITEMS, 1, device)[0]
        if world_size() > 1:  # whose formulas may differ
            own = row.new_zeros(3 + 2 * MAX_TERMS)
            own[0] = code = zlib.crc32(key_of("loss", loss).encode())
            own[1], own[2 : 2 + len(row)] = items, row
            rows = gathered(own, "the Trainer's count of the loss")
            row = where(rows[:, :1] == code, rows[:, 2 : 2 + len(row)], 0).sum(0)
            items = rows[:, 1].sum()
        share = 1 if loss.kind == "sum" else row[0] / items.clamp(min=1)
        return row.clone(), share * (world_size() if own_items else 0)

    def rank_weight(self, loss: Measure | None, items: int, device: Device) -> Tensor:
        """Return the factor for this rank's gradients, where a step runs backward by itself."""
        if not isinstance(loss, Term):
            loss = Term("mean", 0, items)
        own = self.totals.row(_ITEMS, 1, device).new_zeros(()) + (loss.count if items else 0)
        total = gathered(own.reshape(()), "the Trainer's count of the loss").sum()
        share: Tensor = own if loss.kind == "sum" else own / where(total == 0, 1, total)
        return (share * world_size()).float()


def _part(loss: Measure, row: Tensor, factor: Any) -> Tensor:
    """Return the loss of all batches together, with a gradient for this batch's terms alone."""
    sums: list[Tensor] = []
    for term, total, count in zip(loss.terms, row[1::2], row[2::2]):
        if getattr(term.value, "requires_grad", False):
            if isinstance(own := term.amount(), Tensor):
                total = total + (own - own.detach())
            else:  # a mean of nothing
                total = total + where(count < 0, term.value.reshape(()), 0)
        sums += total, count
    return pooled(loss.tree, iter(sums)).mul(factor)


def bookmark(modules: Iterable[Module]) -> Callable[[], None]:
    """Return a function that undoes what forward passes do from now on to the modules' state."""
    layers = [layer for module in modules for layer in module.modules()]
    attributes = [dict(vars(layer)) | dict(layer.named_buffers(recurse=False)) for layer in layers]
    values = [x for before in attributes for x in before.values()]
    lists = [(x, x.copy()) for x in values if type(x) is list]
    held = [y for x in values for y in (x if isinstance(x, list | tuple) else [x])]
    tensors = [
        (x, x._storage.version, x.detach().clone())
        for x in (x._state if isinstance(x, Generator) else x for x in held)
        if type(x) is Tensor and not x.requires_grad
    ]
    randomness = Randomness().state_dict()

    def undo() -> None:
        for layer, before in zip(layers, attributes):
            for name in vars(layer).keys() - before.keys():
                delattr(layer, name)
            for name, value in before.items():
                if getattr(layer, name, None) is not value:
                    setattr(layer, name, value)
        for entries, old in lists:
            entries[:] = old
        for x, version, copy in tensors:
            if x._storage.version != version:
                x.copy_(copy)
        Randomness().load_state_dict(randomness)

    return undo
