"""Copies of a tensor in which a view, or the elements at flat indices, are replaced."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import same_dtype
from nnframe.ops.indexing import gather_scatter
from nnframe.ops.indexing.gather_scatter import IndexOptions, ScatterReduce, as_index
from nnframe.ops.registry import Operand, export


def _replaced(op: str, input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    if not isinstance(src, Tensor):
        raise not_a_tensor(op, src)
    part = view(result := input.clone())
    if src.shape != part.shape:
        raise ShapeError(
            f"{op}: src must have the shape of the part of {tuple(input.shape)} that it replaces, "
            f"{tuple(part.shape)}, not {tuple(src.shape)}."
        )
    part.copy_(src)
    return result


@export(method=True)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _replaced("select_scatter", input, src, lambda x: x.select(dim, index))


@export(method=True)
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    key = (*[slice(None)] * axis_of("slice_scatter", dim, input.ndim), slice(start, end, step))
    return _replaced("slice_scatter", input, src, lambda x: x[key])


@export(method=True)
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    return _replaced("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


@export(method=True, inplace=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write `source` where `take` would read."""
    same_dtype("put", floating=False, source=source._spec, input=input._spec)
    if index.numel() != source.numel():
        raise ShapeError(f"put: {index.numel()} indices need as many values, not {source.numel()}.")
    how = ScatterReduce.ADD if accumulate else ScatterReduce.ASSIGN
    flat, places = input.flatten().clone(), as_index("put", index).flatten()
    gather_scatter.put(
        flat, 0, places, source.flatten(), IndexOptions("put", wrap=True, reduce=how)
    )
    return flat.view(input.shape)


@export
def fill(input: Tensor, value: Operand) -> Tensor:
    return input.clone().fill_(value)
