"""Searching, counting and `unique`. A result of data-dependent size synchronises a GPU."""

from __future__ import annotations

import operator
from typing import Any

from nnframe.core import dtypes
from nnframe.core.dispatch import Number, apply, operand
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_counts, expect_dims
from nnframe.ops.creation import full, iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.comparison import eq
from nnframe.ops.elementwise.define import promoted
from nnframe.ops.indexing.gather_scatter import IndexOptions, ScatterReduce, as_index, put
from nnframe.ops.indexing.subscript import nonzero
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat


@export(method=True)
def argwhere(input: Tensor) -> Tensor:
    found: Tensor = nonzero(input)
    return found


def _promoted_scalar(x: Tensor, other: Tensor) -> Tensor:
    """Give a 0-d tensor the dtype in which it is compared, as flattening it would change that."""
    return x if x.ndim else x.to(promoted("searchsorted", [x._spec, other._spec]))


def _bisect(is_right: bool, rows: Tensor, wanted: Tensor) -> Tensor:
    size, found = rows.shape[-1], wanted.new_zeros(wanted.shape, dtype=dtypes.int64)
    for bit in reversed(range(size.bit_length())):
        trial = found + (1 << bit)
        element = rows.gather(-1, trial.clamp(max=size) - 1)
        past = element > wanted if is_right else element >= wanted
        found = where(past | (trial > size), found, trial)
    return found


SEARCH = Op("searchsorted", lambda _, rows, x: x.new(x.shape, dtypes.int64), definition=_bisect)
_SEARCHED = dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64


@export
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Count, by binary search, how many elements of each sorted row come before each value."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(
            f'searchsorted: side is "left" or "right", and not {side!r} with right={right}.'
        )
    rows = (sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)).detach()
    if rows.shape != sorted_sequence.shape:
        raise ShapeError(
            f"searchsorted: the sorter {tuple(rows.shape)} must have the shape of the sequence, "
            f"{tuple(sorted_sequence.shape)}."
        )
    if not isinstance(input, Tensor):
        dtype = promoted("searchsorted", [rows._spec, operand("searchsorted", input)._spec])
        input = full(
            (), input, dtype=dtype if dtype.is_floating_point else None, device=rows.device
        )
    values = _promoted_scalar(input, rows).detach()
    if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != values.shape[:-1]):
        raise ShapeError(
            f"searchsorted: the sorted sequence {tuple(rows.shape)} must be a vector, or have the "
            f"leading dims of the values {tuple(values.shape)}."
        )
    wanted, is_right = values if rows.ndim > 1 else values.flatten(), right or side == "right"
    is_plain = rows.dtype is wanted.dtype and rows.dtype in _SEARCHED and rows.numel()
    operands = rows, wanted
    found: Tensor = apply(SEARCH, operands, is_right) if is_plain else _bisect(is_right, *operands)
    return found.view(values.shape).to(dtypes.int32 if out_int32 else dtypes.int64)


@export
def bucketize(
    input: Tensor | Number, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    expect_dims("bucketize", 1, boundaries=boundaries)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@export
def isin(
    elements: Tensor | Number,
    test_elements: Tensor | Number,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    if not isinstance(test_elements, Tensor):
        return eq(elements, test_elements) != invert
    if not isinstance(elements, Tensor):
        return (test_elements == elements).any() != invert
    elements = _promoted_scalar(elements, test_elements)
    known = _promoted_scalar(test_elements, elements).flatten().sort().values
    if not len(known):
        return elements.new_full(elements.shape, invert, dtype=dtypes.bool_)
    numbers = where(known.isnan(), known[(known == known).sum() - 1], known)  # NaN would mislead
    return (
        numbers[searchsorted(numbers, elements).clamp(max=len(known) - 1)] == elements
    ) != invert


@export(method=True)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    expect_dims("bincount", 1, input=input)
    check_counts("bincount", least=0, minlength=operator.index(minlength))
    index = as_index("bincount", input)
    if weights is not None and weights.shape != index.shape:
        raise ShapeError(
            f"bincount: {len(index)} values need as many weights, not {tuple(weights.shape)}."
        )
    if weights is None:
        weights = index.new_ones(index.shape)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    size = max(minlength, int(index.max()) + 1 if len(index) else 0)
    adding = IndexOptions("bincount", reduce=ScatterReduce.ADD)
    return put(weights.new_zeros(size), 0, index, weights.detach(), adding)


@export(method=True)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if bins < 1 or min > max:
        raise ArgumentError(
            f"histc: expected some bins and min <= max, but got {bins}, {min} and {max}."
        )
    x = input.detach().flatten().double()
    low, high = x.aminmax() if min == max and len(x) else (x.new_full((), min), x.new_full((), max))
    assert_all((high - low).isfinite(), "histc: the range must be finite. Pass min and max.")
    low, high = where(low == high, low - 1, low), where(low == high, high + 1, high)
    places = ((x - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    index = where((x >= low) & (x <= high), places, bins).long()
    counts = index.new_zeros(bins + 1).scatter_add_(0, index, index.new_ones(len(x)))
    return counts[:bins].to(input.dtype)


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Run-length encode rows. Return each run's start, each row's run and each run's length."""
    differs = (rows[1:] != rows[:-1]).any(1)
    starts = cat([differs.new_ones(len(rows[:1])), differs])
    firsts = nonzero(starts)[:, 0]
    return firsts, starts.cumsum(0) - 1, firsts.diff(append=firsts.new_full((1,), len(rows)))


def _distinct(input: Tensor, dim: int | None, sorts: bool, inverse: bool, counts: bool) -> Any:
    x = input.detach().flatten() if dim is None else input.detach().movedim(dim, 0)
    rows, order = x.unsqueeze(-1).flatten(1), iota(len(x), x.device)
    for column in reversed(rows.unbind(1)) if sorts else ():
        order = order[column[order].argsort()]
    firsts, runs, lengths = _runs(rows[order])
    values, places = x[order[firsts]].movedim(0, dim or 0), runs.scatter(0, order, runs)
    extras = [places.view(input.shape) if dim is None else places] * inverse + [lengths] * counts
    return (values, *extras) if extras else values


@export(method=True)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return _distinct(input, dim, True, return_inverse, return_counts)


@export(method=True)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct(input, dim, False, return_inverse, return_counts)


@export(method=True)
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each element. `output_size` spares a read of the repeats, so that it compiles."""
    if repeats is None:
        return repeat_interleave(iota(input.numel(), input.device), input, output_size=output_size)
    x, dim = (input.flatten(), 0) if dim is None else (input, dim)
    size = x.size(dim)
    if isinstance(repeats, Tensor) and repeats.numel() not in (1, size):
        raise ShapeError(
            f"repeat_interleave: {size} elements need 1 or {size} repeats, not {repeats.numel()}."
        )
    negative = "repeat_interleave: a number of repeats cannot be negative."
    mismatch = "repeat_interleave: output_size must be the sum of the repeats."
    if not isinstance(repeats, Tensor):
        if repeats < 0 or output_size not in (None, size * repeats):
            raise ArgumentError(negative if repeats < 0 else mismatch)
        return x.index_select(dim, iota(size * repeats, x.device) // max(repeats, 1))
    counts = as_index("repeat_interleave", repeats).flatten().expand(size)
    assert_all(counts >= 0, negative)
    if output_size is not None:
        assert_all(counts.sum() == output_size, mismatch)
    places = iota(int(counts.sum()) if output_size is None else output_size, x.device)
    return x.index_select(dim, searchsorted(counts.cumsum(0), places, right=True))
