"""Integers to vectors."""

from __future__ import annotations

from nnframe.core.dispatch import apply
from nnframe.core.group import Group, Step
from nnframe.core.mode import using
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, refuse
from nnframe.ops.binary import where
from nnframe.ops.checks import expect_dims
from nnframe.ops.gather import Lookup, as_index, put, take, write_at

_EMBEDDING = Lookup("embedding")

SCALE_GRADIENT = Op(  # a copy, whose gradient is multiplied by `factor`
    "scale_gradient",
    lambda attrs, x, factor: x.like(),
    lower=lambda call: Group(2, (Step("load", call.inputs[0].dtype.compute, (0,)),), (0,)),
    operands="x factor -> out",
    gradients=(lambda g, factor: g * factor, None),
)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ArgumentError(f"embedding: padding_idx {padding_idx} is outside the {rows} rows.")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    refuse("embedding", sparse=sparse)
    expect_dims("embedding", 2, weight=weight)
    index, padding = as_index("embedding", input), padding_row(padding_idx, len(weight))
    if max_norm is not None:
        with using(grad=False):
            rows = take(weight, 0, index, _EMBEDDING)
            norms = rows.norm(norm_type, -1, keepdim=True)
            put(
                weight,
                0,
                index,
                rows * where(norms > max_norm, max_norm / (norms + 1e-7), 1),
                _EMBEDDING,
            )
    rows = take(weight, 0, index, _EMBEDDING)
    if not rows.requires_grad or (padding is None and not scale_grad_by_freq):
        return rows
    factor = (index != (-1 if padding is None else padding)).to(weight.dtype.compute)
    if scale_grad_by_freq:
        counts = factor.new_zeros(len(weight))
        counts.scatter_add_(0, index.flatten(), factor.new_ones(index.numel()))
        factor = factor / take(counts, 0, index, _EMBEDDING)
    result: Tensor = apply(SCALE_GRADIENT, (rows, factor.unsqueeze(-1)))
    return result


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    index = as_index("one_hot", tensor)
    result = index.new_zeros(
        index.numel(), int(index.max()) + 1 if num_classes == -1 else num_classes
    )
    places = index.reshape(index.numel(), 1, 1)
    write_at(result.unsqueeze(2), places, places.new_ones(places.shape), Lookup("one_hot"))
    return result.view(*index.shape, result.shape[1])
