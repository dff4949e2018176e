"""Batches of data that lies in tensors: one gather from each, on its own device."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from nnframe.core.spec import ALIGNMENT
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.creation import arange
from nnframe.ops.gather import Lookup, take
from nnframe.ops.interop import tensor
from nnframe.ops.join import pad
from nnframe.sparse.creation import sparse_csr_tensor
from nnframe.sparse.tensor import SparseTensor
from nnframe.utils.data.dataset import Table
from nnframe.utils.data.fetch import Share
from nnframe.utils.data.sampler import Plan
from nnframe.utils.data.streams import seeded

BLOCK = 2 << 20  # bytes. A launch costs more than a small batch's copy, so such batches share one.
_LOOKUP = Lookup("DataLoader", wrap=True)


def _batches(x: Tensor, order: Tensor, sizes: list[int]) -> Iterator[Tensor]:
    """`x[indices]` for each run of `order`. Each has its own storage, as a write is to it alone."""
    if isinstance(x, SparseTensor):
        yield from _sparse_batches(x, order, sizes)
        return
    if x.requires_grad:
        yield from (x[indices] for indices in order.split(sizes))
        return
    start, room = 0, BLOCK * (8 if x.is_cuda else 1)  # a GPU copies that much faster
    for size, equals in groupby(sizes):
        spec, left = x._spec.new((size, *x.shape[1:])), len(list(equals))
        while left:
            count = 1 if spec.nbytes % ALIGNMENT else min(room // (spec.nbytes or 1), left) or 1
            block = take(x, 0, order[start : start + count * size], _LOOKUP)._storage
            version = x._storage.version
            for i in range(count):
                if x._storage.version != version:  # the data changes during the epoch
                    room = 0
                    break
                start, left = start + size, left - 1
                yield wrap(Storage(block.owner, block.address + i * spec.nbytes, spec.nbytes), spec)


def _sparse_batches(x: SparseTensor, order: Tensor, sizes: list[int]) -> Iterator[Tensor]:
    matrix: Any = x.view(len(x), width := math.prod(x.shape[1:]))
    bounds, columns, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    for rows in order.split(sizes):
        starts, stops = bounds[:-1][rows], bounds[1:][rows]
        ends = pad((stops - starts).cumsum(0), (1, 0))
        shifts = (starts - ends[:-1]).repeat_interleave(stops - starts)
        places = shifts + arange(len(shifts), device=x.device)
        batch = sparse_csr_tensor(ends, columns[places], values[places], (len(rows), width))
        yield batch.view(len(rows), *x.shape[1:])


def _own(plan: Plan, share: Share) -> Plan:
    if share.world == 1 or len(plan.cuts) == 1:
        return plan
    parts = [plan.order[a:b][share.of(b - a)] for a, b in pairwise(plan.cuts)]
    return Plan(np.concatenate(parts), list(accumulate(map(len, parts), initial=0)))


def gathered(
    table: Table, plan: Plan, share: Share, seed: int, first: int
) -> Iterator[list[Tensor] | None]:
    """The plan's batches, numbered from `first`. Its order goes to each device once."""
    order, cuts = _own(plan, share)
    order, sizes = order[cuts[0] : cuts[-1]], np.diff(cuts).tolist()
    rows = order if table.rows is None else table.rows[order]
    orders = {device: tensor(rows, device=device) for device in {x.device for x in table.columns}}
    columns = [_batches(x, orders[x.device], sizes) for x in table.columns]
    for number, (size, *batch) in enumerate(zip(sizes, *columns), first):
        if size and table.finish:
            with seeded(seed, number, None, share.rank):
                batch = table.finish(*batch)
        yield batch if size else None
