"""Stable sorting and top-k: the choice of kernels, and their workspace."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.backends.cuda.runtime.launch import KERNELS, bind, clear, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, next_power_of_two, workspace_offsets
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, row_major
from nnframe.errors import ShapeError
from nnframe.ops.indexing.sort import ARGSORT, TOPK

DIGIT_BITS, RADIX, FAN = 8, 256, 32  # as in radix.cuh and sort.cu
TILE_BYTES = 16384  # of keys
SHORT_ROW = THREADS // 2  # up to which counting ranks beats a radix sort
MAX_CHUNKS = FAN * FAN  # of a row
MAX_LENGTH = 2**31 - 1


class _Rows(NamedTuple):
    """Dense rows of elements, or of keys, as in radix.cuh."""

    kind: str
    key_bytes: int
    rows: int
    length: int
    bits: int
    descending: bool

    @property
    def fields(self) -> tuple[int, ...]:
        return self.length, self.bits, self.descending

    @property
    def tile(self) -> int:
        """The most keys that a block holds."""
        return TILE_BYTES // self.key_bytes

    @property
    def items(self) -> int:
        """The keys that a thread holds."""
        return next_power_of_two(ceil_div(min(self.length, self.tile), THREADS))

    @property
    def sizes(self) -> tuple[int, int]:
        """The bytes of all keys, and of all indices."""
        return self.rows * self.length * self.key_bytes, self.rows * self.length * 4

    def as_keys(self, length: int) -> _Rows:
        return self._replace(kind=f"uint{8 * self.key_bytes}", length=length, descending=False)


# The kernels below launch on (elements, indices or 0, result, workspace).


def _sort_in_block(x: _Rows, keep: int) -> Kernel:
    if x.length <= SHORT_ROW:
        function, together = instance("sort.cu", "sort_by_ranks", x.kind), THREADS // x.length
        sort = bind(function, ceil_div(x.rows, together), 3, *x.fields, keep, x.rows)
    else:
        sort = bind(instance("sort.cu", "sort_tile", x.kind, x.items), x.rows, 3, *x.fields, keep)
    return Kernel("sort", lambda elements, indices, order, _: sort(order, elements, indices))


def _sort_in_passes(x: _Rows, keep: int) -> Kernel:
    chunk_length = x.tile * ceil_div(x.length, x.tile * MAX_CHUNKS)
    chunks, shifts = ceil_div(x.length, chunk_length), range(0, x.bits, DIGIT_BITS)
    passes = []
    for shift in shifts:
        source, is_last = x.as_keys(x.length) if shift else x, shift == shifts[-1]
        fields = *source.fields, shift, chunks, chunk_length
        counter = instance("sort.cu", "count_digits", source.kind, x.items)
        index = "int64" if is_last else "uint32"
        mover = instance("sort.cu", "scatter_by_digit", source.kind, x.items, is_last, index)
        count = bind(counter, x.rows * chunks, 4, *fields)
        move = bind(mover, x.rows * chunks, 6, *fields, keep if is_last else x.length)
        passes.append((count, move))

    histograms = 4 * RADIX * x.rows
    section_bytes, (key_bytes, index_bytes) = histograms * ceil_div(chunks, FAN), x.sizes
    borrows = 2 * keep >= x.length  # the result has room for one of the two sets of indices
    sizes = key_bytes, key_bytes, index_bytes, 0 if borrows else index_bytes
    *starts, end = workspace_offsets(histograms * chunks, section_bytes * len(passes), *sizes)

    def launch(elements: int, indices: int, order: int, workspace: int) -> None:
        counts, sections, keys, other_keys, own, other = [workspace + start for start in starts]
        buffers = (keys, own), (other_keys, order if borrows else other)
        clear(sections, section_bytes * len(passes))
        source = elements, indices
        for done, (count, move) in enumerate(passes, 1):
            target = buffers[(len(passes) - done - 1) % 2] if done < len(passes) else (0, order)
            count(counts, sections, *source)
            move(*target, counts, sections, *source)
            source, sections = target, sections + section_bytes

    return Kernel("radix sort", launch, end)


def _select_then_sort(x: _Rows, keep: int) -> Kernel:
    whole, rest = divmod(x.length, x.tile)
    tiles, kept = ceil_div(x.length, x.tile), x.as_keys(whole * keep + min(rest, keep))
    function = instance("select.cu", "select_in_tiles", x.kind, x.items)
    select = bind(function, x.rows * tiles, 4, *x.fields, keep, tiles, kept.length)
    finish = _first_in_order(kept, keep)
    *starts, end = workspace_offsets(*kept.sizes, finish.workspace)

    def launch(elements: int, indices: int, order: int, workspace: int) -> None:
        kept_keys, kept_indices, spare = [workspace + start for start in starts]
        select(kept_keys, kept_indices, elements, indices)
        finish.launch(kept_keys, kept_indices, order, spare)

    return Kernel("radix select", launch, end)


def _first_in_order(x: _Rows, keep: int) -> Kernel:
    if x.length > SHORT_ROW and 2 * keep <= min(x.length - 1, x.tile):
        return _select_then_sort(x, keep)
    return _sort_in_block(x, keep) if x.length <= x.tile else _sort_in_passes(x, keep)


def radix_sort(x: Spec, keep: int, descending: bool = False, bits: int = 64) -> Kernel:
    """Return a kernel that writes the first `keep` indices of the order of each dense row.

    A sort of whole rows may ignore all but the low `bits` of integers.
    """
    (rows, length), size = x.shape, x.dtype.itemsize
    if length > MAX_LENGTH:
        raise ShapeError(f"sort: a GPU sorts up to {MAX_LENGTH} elements a row, not {length}.")
    bits = min(ceil_div(bits, DIGIT_BITS) * DIGIT_BITS, 8 * size)
    sort = _first_in_order(_Rows(x.dtype.name, max(size, 4), rows, length, bits, descending), keep)
    return Kernel(sort.name, lambda x, y, spare=0: sort.launch(x, 0, y, spare), sort.workspace)


@KERNELS.register(ARGSORT, row_major)
def _argsort(call: Call) -> Kernel:
    (x,) = call.inputs
    return radix_sort(x, x.shape[1], call.attrs)


@KERNELS.register(TOPK, row_major)
def _topk(call: Call) -> Kernel:
    return radix_sort(call.inputs[0], *call.attrs)
