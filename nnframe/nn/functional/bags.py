"""One vector for each bag of indices."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.embedding import embedding, padding_row
from nnframe.ops.assertion import assert_all
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import as_index

_OP = "embedding_bag"


def _bags(input: Tensor, offsets: Tensor | None, has_end: bool) -> tuple[Tensor, int]:
    """Each index's bag, and their number. Indices past the last bag's end get that number."""
    if input.ndim == 2 and offsets is None:
        return iota(input.numel(), input.device) // max(input.shape[1], 1), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1 or len(offsets) < has_end:
        raise ShapeError(
            f"{_OP}: expected a matrix with a bag in each row, or a vector with its offsets, "
            f"but got {tuple(input.shape)} and {None if offsets is None else tuple(offsets.shape)}."
        )
    starts, size = as_index(_OP, offsets), len(input)
    valid = (starts[:1] == 0).all() & (starts <= size).all() & (starts[1:] >= starts[:-1]).all()
    assert_all(valid, f"{_OP}: the offsets must rise from 0 to at most the number of indices.")
    begun = starts.new_zeros(size + 1).index_add_(0, starts[1:], starts.new_ones(starts[1:].shape))
    return begun.cumsum(0)[:size], len(starts) - has_end


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of each bag's rows, without padding. An empty bag gives zeros."""
    if mode not in ("sum", "mean", "max"):
        raise ArgumentError(f'{_OP}: mode is "sum", "mean" or "max", not {mode!r}.')
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ArgumentError(f'{_OP}: mode "max" takes neither scale_grad_by_freq nor sparse.')
    index = as_index(_OP, input).flatten()
    bags, count = _bags(input, offsets, include_last_offset)
    rows = embedding(index, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = rows.to(weight.dtype.compute)
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise ArgumentError(
                f'{_OP}: per_sample_weights need mode="sum" and the shape {tuple(input.shape)}, '
                f"not {mode!r} and {tuple(per_sample_weights.shape)}."
            )
        rows = rows * per_sample_weights.reshape(len(index), 1).to(rows.dtype)
    if padding_idx is not None:
        bags = where(index == padding_row(padding_idx, len(weight)), count, bags)
    result = rows.new_zeros(count + 1, rows.shape[1])  # the last row takes what no bag has
    if mode == "sum":
        result = result.index_add(0, bags, rows)
    else:
        how = "amax" if mode == "max" else "mean"
        result = result.index_reduce(0, bags, rows, how, include_self=False)
    return result[:count].to(weight.dtype)
