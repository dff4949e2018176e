"""Batches of data that lies in tensors: one gather from each, on its own device."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from typing import Any

import numpy as np

from nnframe.core.device import CPU
from nnframe.core.hidden import in_export, live_exports, origin
from nnframe.core.modes import observers, thread
from nnframe.core.runtime.plan import plan_for
from nnframe.core.spec import ALIGNMENT
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.creation import arange
from nnframe.ops.indexing.gather_scatter import GATHER, IndexOptions, take
from nnframe.ops.io.interop import tensor
from nnframe.ops.shape.pad import pad
from nnframe.sparse.creation import sparse_csr_tensor
from nnframe.sparse.tensor import SparseTensor
from nnframe.utils.data.dataset import Table, are_within
from nnframe.utils.data.fetch import Share, Task
from nnframe.utils.data.sampler import BatchIndices

BLOCK = 16 << 20  # bytes that a GPU gathers at once, as a launch costs more than a small copy
_LOOKUP = IndexOptions("DataLoader", wrap=True)


def _batches(x: Tensor, order: Tensor, sizes: list[int]) -> Iterator[Tensor]:
    """Yield `x[indices]` for each run of `order`, as `x` is when that batch is asked for."""
    if isinstance(x, SparseTensor):
        return _sparse_batches(x, order, sizes)

    def parts() -> Iterator[Iterator[Tensor]]:
        stop, quick = 0, _launched if x.device is CPU else _from_blocks
        for size, equals in groupby(sizes):
            count = len(list(equals))
            starts = iter([stop + i * size for i in range(count)])  # of the batches still to come
            stop += count * size
            if size and x.numel() and not x.requires_grad:
                yield quick(x, order[:stop], size, starts)
            yield map(partial(slow, size), starts)

    def slow(size: int, start: int) -> Tensor:
        return _rows(x, order[start : start + size])

    return chain.from_iterable(parts())


def _row_step(x: Tensor) -> int | None:
    """Return the stride within a row, if a row's elements are evenly spaced in their order."""
    axes = [axis for axis in zip(x.shape[1:], x._spec.strides[1:]) if axis[0] > 1]
    are_even = all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))
    return (axes[-1][1] if axes else 1) if are_even else None


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    """Gather rows at a cost that does not grow with `x`, which `take` may have to copy whole."""
    x = x if x.requires_grad else in_export(x)
    if x.requires_grad or not x.numel() or _row_step(x) is not None:
        return take(x, 0, indices, _LOOKUP)
    spec, offsets = x._spec, indices * x._spec.strides[0]
    for size, stride in zip(spec.shape[1:], spec.strides[1:]):
        offsets = offsets[..., None] + arange(size, device=x.device) * stride
    span = 1 + sum((size - 1) * stride for size, stride in zip(spec.shape, spec.strides))
    flat = wrap(x._storage, spec.new((span,)).but(aligned=spec.aligned), x._offset)
    return take(flat, 0, offsets, _LOOKUP)


def _launched(x: Tensor, order: Tensor, size: int, starts: Iterator[int]) -> Iterator[Tensor]:
    """Launch the gather's kernel for each batch, for as long as `apply` would do nothing else."""
    if (step := _row_step(x)) is None:
        return
    storage, offset, width = x._storage, x._offset, math.prod(x.shape[1:])
    strides, generation = (0, x._spec.strides[0], step), storage.generation
    source = x._spec.but(shape=(1, len(x), width), strides=strides, logical_strides=strides)
    index = order[:size].view(1, size, 1).expand(1, size, width)._spec.but(aligned=False)
    plan, spec = plan_for(GATHER, _LOOKUP, None, source, index), x._spec.new((size, *x.shape[1:]))
    if plan.is_slow or plan.kernel.workspace:
        return
    launch, allocate, nbytes = plan.kernel.launch, plan.backend.allocate, spec.nbytes
    indices = order._storage.address + order._offset
    while storage.generation == generation and not (x._edge or observers or thread.recorder):
        if (live_exports and origin(storage).export) or (start := next(starts, None)) is None:
            return
        memory = allocate(nbytes)
        launch(storage.address + offset, indices + 8 * start, memory.ptr)
        yield wrap(Storage(memory, memory.ptr, nbytes), spec)


def _from_blocks(x: Tensor, order: Tensor, size: int, starts: Iterator[int]) -> Iterator[Tensor]:
    """Cut batches from one gather, until `x` is written to or another library could do so."""
    storage, spec = x._storage, x._spec.new((size, *x.shape[1:]))
    seen, count = (storage.version, storage.generation), BLOCK // spec.nbytes
    if spec.nbytes % ALIGNMENT or count < 2:
        return
    i = 0
    while (storage.version, storage.generation) == seen and not x._edge:
        if storage.shared or storage.addressed or (start := next(starts, None)) is None:
            return
        if not i:
            block = _rows(x, order[start : start + count * size])._storage
            block.shared = True  # so that it stays where its batches point
        address = block.address + i * spec.nbytes
        yield wrap(Storage(block.owner, address, spec.nbytes), spec)
        i = (i + 1) % count


def _sparse_batches(x: SparseTensor, order: Tensor, sizes: list[int]) -> Iterator[Tensor]:
    for rows in order.split(sizes):
        matrix: Any = x.view(len(x), width := math.prod(x.shape[1:]))
        bounds, columns, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
        starts, stops = bounds[:-1][rows], bounds[1:][rows]
        ends = pad((stops - starts).cumsum(0), (1, 0))
        shifts = (starts - ends[:-1]).repeat_interleave(stops - starts)
        places = shifts + arange(len(shifts), device=x.device)
        batch = sparse_csr_tensor(ends, columns[places], values[places], (len(rows), width))
        yield batch.view(len(rows), *x.shape[1:])


def _own(plan: BatchIndices, share: Share) -> BatchIndices:
    if share.world == 1 or len(plan.cuts) == 1:
        return plan
    parts = [plan.order[a:b][share.of(b - a)] for a, b in pairwise(plan.cuts)]
    return BatchIndices(np.concatenate(parts), list(accumulate(map(len, parts), initial=0)))


def gathered(table: Table, plans: Iterable[BatchIndices], task: Task) -> Iterator[tuple[int, Any]]:
    """Yield the plans' batches with their numbers, from the task's on.

    It ends early where only the data set can answer: it has changed, or an index is out of range.
    """
    number, is_current, length = task.number, table.is_current, len(table.columns[0])
    for plan in plans:
        order, cuts = _own(plan, task.share)
        order, sizes = order[cuts[0] : cuts[-1]], np.diff(cuts).tolist()
        items, has_rows, start = order, table.has_rows, 0
        if table.rows is not None and are_within(order, len(table.rows)):
            order = table.rows[order]
        elif table.rows is not None:
            return
        if not are_within(order, length):
            return
        order = np.where(order < 0, order + length, order)
        orders = {x: tensor(order, device=x) for x in {column.device for column in table.columns}}
        batches = zip(*(_batches(x, orders[x.device], sizes) for x in table.columns))
        for size in sizes:
            start += size
            if not is_current() or (has_rows and not has_rows(items[start - size : start])):
                return
            batch = [*next(batches)]
            if size and table.finish:
                with task._replace(number=number).own_streams():
                    batch = table.finish(*batch)
            yield number, batch if size else None
            number += 1
