"""The arithmetic of grids and workspaces."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core.spec import Spec


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    """Return the smallest power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()


def blocks_for(items: int) -> int:
    """Return the number of blocks for a grid-stride loop over `items`."""
    return min(ceil_div(items, THREADS), 32 * sm_count())


def threads_per_row(rows: int, length: int) -> int:
    """Return how many threads share a row: fewer on a full GPU, as merging them costs time."""
    each = 16 if rows * length >= 16 * 4 * THREADS * sm_count() else 4
    return min(next_power_of_two(ceil_div(length, each)), THREADS)


def channel_lanes(x: Spec) -> int:
    """Return how many channels a thread takes at once: 16 bytes or more, if they divide evenly."""
    return next(n for n in (max(16 // x.dtype.itemsize, 4), 4, 1) if x.shape[1] % n == 0)


def has_aligned_rows(x: Spec) -> bool:
    """Return whether each row is dense, apart from the others, and made of 16-byte vectors."""
    *outer, (length, step) = zip(x.shape, x.strides)
    spans = [length, *(stride for size, stride in outer if size > 1)]
    return x.aligned and step == 1 and all(n and n * x.dtype.itemsize % 16 == 0 for n in spans)


def workspace_offsets(*sizes: int) -> list[int]:
    """Return the offsets of regions of these sizes in one workspace, followed by its size."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + ceil_div(size, 256) * 256)  # as the libraries want theirs
    return starts
