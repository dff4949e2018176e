"""Batches of data that lies in tensors: one gather from each, on its own device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

from nnframe.core.dispatch import apply
from nnframe.core.spec import Spec, row_major
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.gather import GATHER, Lookup, around
from nnframe.ops.interop import tensor
from nnframe.utils.data.dataset import Table
from nnframe.utils.data.fetch import Share
from nnframe.utils.data.sampler import Plan
from nnframe.utils.data.streams import seeded

_LOOKUP = Lookup("DataLoader", wrap=True)


def _picker(x: Tensor, order: Tensor) -> Callable[[int, int], Tensor]:
    """`x[order[start:stop]]`. Making its views anew would cost more than a small batch's copy."""
    if x.is_sparse_csr or x.requires_grad or not x._spec.is_dense(row_major):
        return lambda start, stop: x[order[start:stop]]
    source, step = x.reshape(around(x.shape, 0)), order.element_size()

    @cache
    def specs(count: int) -> tuple[Spec, Spec]:
        index = order[:count].view(1, count, 1).expand(1, count, source.shape[2])
        return index._spec.but(aligned=False), x._spec.new((count, *x.shape[1:]))

    def pick(start: int, stop: int) -> Tensor:
        index, batch = specs(stop - start)
        rows = apply(GATHER, (source, wrap(order._storage, index, start * step)), _LOOKUP)
        rows._spec = batch
        return rows  # type: ignore[no-any-return]

    return pick


def gathered(
    table: Table, plan: Plan, share: Share, seed: int, first: int
) -> Iterator[list[Tensor] | None]:
    """The plan's batches, numbered from `first`. Its order goes to each device once."""
    rows = plan.order if table.rows is None else table.rows[plan.order]
    orders = {device: tensor(rows, device=device) for device in {x.device for x in table.columns}}
    pickers = [_picker(x, orders[x.device]) for x in table.columns]
    for number, (start, stop) in enumerate(pairwise(plan.cuts), first):
        if share.world > 1:
            part = share.of(stop - start)
            start, stop = start + part.start, start + part.stop
        if start == stop:
            yield None
            continue
        batch = [pick(start, stop) for pick in pickers]
        if table.finish:
            with seeded(seed, number, None, share.rank):
                batch = table.finish(*batch)
        yield batch
