"""Tensors put together from pieces: joined, padded, flipped, repeated."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate
from typing import Any

from nnframe.core.backend import Call
from nnframe.core.dispatch import Number, allocate, apply, copy_in, not_a_tensor
from nnframe.core.dtypes import promote_types
from nnframe.core.op import Op
from nnframe.core.spec import Spec, axis_of, channels_last, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.registry import export
from nnframe.ops.shape.views import ints


@lru_cache(maxsize=256)
def _joined(axis: int, first: Spec, *others: Spec) -> Spec:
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


def _join(axis: int, *tensors: Tensor) -> Tensor:
    specs = [x._spec for x in tensors]
    whole = allocate(_joined(axis, *specs))
    for piece, x in zip(_pieces(whole, axis, specs), tensors):
        piece.copy_(x)
    return whole


def _split(call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor]) -> list[Tensor]:
    return _pieces(grads[0], call.attrs, call.inputs)


CAT = Op("cat", _joined, forward=_join, backward=_split)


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


@export(method=True)
def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    result, given = input, ints("flip", axes if dims is None else dims)
    if len({axis_of("flip", dim, input.ndim) for dim in given}) < len(given):
        raise ArgumentError(f"flip: the dims {given} name one axis twice.")
    for dim in given:
        size = input.size(dim) if input.ndim else 1
        result = result.index_select(dim, size - 1 - iota(size, input.device))
    return input.clone() if result is input else result


@export(only="Tensor")
def repeat(self: Tensor, *sizes: Any) -> Tensor:
    counts = ints("repeat", sizes)
    if len(counts) < self.ndim:
        raise ShapeError(
            f"repeat: a {tuple(self.shape)} tensor needs {self.ndim} counts, not {counts}."
        )
    pairs = list(zip(counts, (*[1] * (len(counts) - self.ndim), *self.shape)))
    spread = self.view([m for _, n in pairs for m in (1, n)]).expand([m for p in pairs for m in p])
    return copy_in(spread, row_major).view([count * n for count, n in pairs])


def _padded_places(mode: str, x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Where along one axis each element of the padded tensor comes from."""
    size = x.size(axis)
    most = {"reflect": size - 1, "circular": size}.get(mode)
    if most is not None and max(before, after) > most:
        raise ShapeError(f"pad: {mode} padding of a dim of size {size} can be at most {most} wide.")
    places = iota(size + before + after, x.device) - before
    if mode == "reflect":
        return size - 1 - (size - 1 - places.abs()).abs()
    return places % size if mode == "circular" else places.clamp(0, size - 1)


def _cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Negative widths take elements away."""
    return x.narrow(axis, max(-before, 0), x.size(axis) + min(before, 0) + min(after, 0))


def _repeating(mode: str, x: Tensor, axes: Sequence[Sequence[int]]) -> Tensor:
    for axis, before, after in axes:
        if mode == "circular":  # it wraps around what is left after cropping
            x = _cropped(x, axis, before, after)
            before, after = max(before, 0), max(after, 0)
        x = x.index_select(axis, _padded_places(mode, x, axis, before, after))
    return x


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Tensor:
    """`pad` has the widths before and after the last axis, then the one before it, and so on."""
    widths = ints("pad", (pad,))
    if len(widths) % 2 or len(widths) > 2 * input.ndim:
        raise ArgumentError(
            f"pad: expected 2 widths for each of at most {input.ndim} dims, not {widths}."
        )
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ArgumentError(f"pad: mode is constant, reflect, replicate or circular, not {mode!r}.")
    if value and mode != "constant":
        raise ArgumentError(f"pad: {mode} padding takes no value, but got {value}.")
    axes = list(zip(reversed(range(input.ndim)), widths[::2], widths[1::2]))
    order = channels_last if input.ndim == 4 and input._spec.order[-1] == 1 else row_major
    if mode != "constant" and order is channels_last and len(axes) <= 2:  # whole pixels move
        pixels = _repeating(mode, input.movedim(1, 3), [(axis - 1, *rest) for axis, *rest in axes])
        result = allocate(input._spec.new(pixels.movedim(3, 1).shape, order=order))
        return result.copy_(pixels.movedim(3, 1))
    if mode != "constant":
        return _repeating(mode, input, axes)
    shape, inside = list(input.shape), [slice(None)] * input.ndim
    for axis, before, after in axes:
        shape[axis] += before + after
        input = _cropped(input, axis, before, after)
        inside[axis] = slice(max(before, 0), max(before, 0) + input.size(axis))
    result = allocate(input._spec.new(shape, order=order)).fill_(value or 0)
    result[tuple(inside)] = input
    return result
