"""Embedding lookups, embedding bags and one-hot vectors."""

from __future__ import annotations

from dataclasses import replace

from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.modes import is_transposing, using
from nnframe.core.node import Partial
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import expect_dims
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import TAKE, IndexOptions, as_index, put, scatter_3d, take
from nnframe.ops.shape.views import as_shape
from nnframe.sparse.coo import EMBEDDING_INDEX, SparseCOOTensor


def _sparse_vjp(g: Tensor, call: Call, index: Tensor) -> Partial:
    height, width = call.inputs[0].shape
    count = index.numel()
    return SparseCOOTensor(
        as_shape(index, (count,)), as_shape(g, (count, width)), height
    )._for_the_tape()


SPARSE_TAKE = replace(TAKE, name="sparse_take", gradients=(_sparse_vjp, None))
SCALE_GRADIENT = Op(  # a copy, whose gradient is multiplied by `factor`
    "scale_gradient",
    lambda attrs, x, factor: x.like(),
    lower=lambda call: FusionGroup(
        2, (ScalarOp("load", call.inputs[0].dtype.compute, (0,)),), (0,)
    ),
    operands="x factor -> out",
    gradients=(lambda g, factor: g if is_transposing() else g * factor, None),
)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ArgumentError(f"embedding: padding_idx {padding_idx} is outside the {rows} rows.")
    return None if padding_idx is None else padding_idx % rows


@cached
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    expect_dims("embedding", 2, weight=weight)
    index, padding = as_index("embedding", input), padding_row(padding_idx, len(weight))
    if max_norm is not None:
        with using(grad=False):
            used = take(weight, 0, index, EMBEDDING_INDEX)
            norms = used.norm(norm_type, -1, keepdim=True)
            shrunk = used * where(norms > max_norm, max_norm / (norms + 1e-7), 1)
            put(weight, 0, index, shrunk, EMBEDDING_INDEX)
    rows: Tensor = apply(SPARSE_TAKE if sparse else TAKE, (weight, index), (0, EMBEDDING_INDEX))
    if not rows.requires_grad or (padding is None and not scale_grad_by_freq):
        return rows
    factor = (index != (-1 if padding is None else padding)).to(weight.dtype.compute)
    if scale_grad_by_freq:
        counts = factor.new_zeros(len(weight))
        counts.scatter_add_(0, index.flatten(), factor.new_ones(index.numel()))
        factor = factor / take(counts, 0, index, EMBEDDING_INDEX)
    result: Tensor = apply(SCALE_GRADIENT, (rows, factor.unsqueeze(-1)))
    return result


@cached
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    index = as_index("one_hot", tensor)
    result = index.new_zeros(
        index.numel(), int(index.max()) + 1 if num_classes == -1 else num_classes
    )
    places = index.reshape(index.numel(), 1, 1)
    scatter_3d(result.unsqueeze(2), places, places.new_ones(places.shape), IndexOptions("one_hot"))
    return result.view(*index.shape, result.shape[1])


_OP = "embedding_bag"


def _bags(input: Tensor, offsets: Tensor | None, has_end: bool) -> tuple[Tensor, int]:
    """Return each index's bag, and the count of bags. Indices in no bag get that count."""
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


@cached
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
    """Return the sum, mean or maximum of each bag's rows. An empty bag gives zeros.

    Rows at `padding_idx` are left out.
    """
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
