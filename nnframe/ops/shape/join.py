"""Concatenation: `cat` and `stack`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate

from nnframe.core.dispatch import allocate, apply, not_a_tensor
from nnframe.core.dtypes import promote_types
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import ALIGNMENT, Spec, axis_of, channels_last, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.registry import export


@lru_cache(maxsize=256)
def _cat_shapes(axis: int, first: Spec, *others: Spec) -> Spec:
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for i, other in enumerate(others, 1):
        around = other.shape[:axis], other.shape[axis + 1 :]
        if other.ndim != first.ndim or around != (before, after):
            raise ShapeError(
                f"cat: the tensors must agree in every dim but {axis}, yet tensor 0 is "
                f"{tuple(first.shape)} and tensor {i} is {tuple(other.shape)}."
            )
    size = sum(spec.shape[axis] for spec in (first, *others))
    dtype = reduce(promote_types, (spec.dtype for spec in others), first.dtype)
    images = first.ndim == 4 and not first.is_dense(row_major) and first.is_dense(channels_last)
    return first.new((*before, size, *after), dtype, channels_last if images else row_major)


def _pieces(whole: Tensor, axis: int, specs: Sequence[Spec]) -> list[Tensor]:
    sizes = [spec.shape[axis] for spec in specs]
    return [whole.narrow(axis, start, n) for start, n in zip(accumulate(sizes, initial=0), sizes)]


def _cat(axis: int, *tensors: Tensor) -> Tensor:
    specs = [x._spec for x in tensors]
    whole = allocate(_cat_shapes(axis, *specs))
    for piece, x in zip(_pieces(whole, axis, specs), tensors):
        piece.copy_(x)
    return whole


def _cat_vjp(call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor]) -> list[Tensor]:
    return _pieces(grads[0], call.attrs, call.inputs)


def _cat_pieces(call: Call) -> list[tuple[Spec, int]] | None:
    """Return where each input goes, if one launch can copy them all."""
    (whole,), axis, start, pieces = call.outputs, call.attrs, 0, []
    if any(x.dtype is not whole.dtype for x in call.inputs):
        return None
    for x in call.inputs:
        offset = start * whole.strides[axis] * whole.dtype.itemsize
        pieces.append((whole.but(shape=x.shape, aligned=offset % ALIGNMENT == 0), offset))
        start += x.shape[axis]
    return pieces


CAT = Op("cat", _cat_shapes, forward=_cat, pieces=_cat_pieces, backward=_cat_vjp)


def _listed(op: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ArgumentError(f"{op}: expected a list or tuple of at least one tensor.")
    if not all(isinstance(x, Tensor) for x in tensors):
        raise not_a_tensor(op, *tensors)
    return tensors


@export(aliases="concat concatenate", axis=True)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    model = next((x for x in _listed("cat", tensors) if x.shape != (0,)), tensors[0])
    if not model.ndim:
        raise ShapeError("cat: 0-d tensors have no dim to be joined along. Use stack.")
    axis = axis_of("cat", dim, model.ndim)
    nothing = (*model.shape[:axis], 0, *model.shape[axis + 1 :])  # an empty vector fits any shape
    parts = [x.to(model.device).view(nothing) if x.shape == (0,) else x for x in tensors]
    result: Tensor = apply(CAT, parts, axis)
    return result


@export(axis=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if len(shapes := {tuple(x.shape) for x in _listed("stack", tensors)}) > 1:
        raise ShapeError(f"stack: the tensors must have one shape, but they have {sorted(shapes)}.")
    return cat([x.unsqueeze(dim) for x in tensors], dim)
