"""View ops, which share their input's storage and launch no kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from nnframe.core.caching.call_cache import opaque
from nnframe.core.dispatch import copy_in
from nnframe.core.dtypes import DType
from nnframe.core.hidden import mirror
from nnframe.core.node import Partial
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import (
    ALIGNMENT,
    Ints,
    Spec,
    axis_of,
    broadcast_strides,
    dense_strides,
    row_major,
)
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import (
    ArgumentError,
    DTypeError,
    OutOfRangeError,
    ShapeError,
)
from nnframe.ops.overrides import call_override
from nnframe.ops.registry import export
from nnframe.ops.shape.bitcast import bitcast

AxisIndex = int | range  # an int drops its axis; a range keeps it


def ints(op: str, values: Sequence[Any]) -> Ints:
    """Accept sizes or axes one by one or as a single sequence, and return them as ints."""
    if len(values) == 1 and isinstance(values[0], tuple | list | range):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise DTypeError(
            f"{op}: expected integers, but got {tuple(values)}. Divide with //."
        ) from None


def _view_strides(old: Ints, strides: Ints, new: Ints) -> Ints | None:
    """Return the strides of a view with the new shape, or None if there is no such view."""
    if math.prod(old) <= 1:
        return dense_strides(new)
    axes = [(n, stride) for n, stride in zip(old, strides) if n > 1]
    result: list[int] = []
    left, step = 1, 1  # what is left of the current run of evenly spaced elements, and its spacing
    for n in reversed(new):
        while left % n:
            size, stride = axes.pop()
            if left > 1 and stride != step * left:
                return None
            left, step = left * size, step if left > 1 else stride
        result.append(step)
        left, step = left // n, step * n
    return tuple(reversed(result))


@lru_cache(maxsize=1 << 12)
def _reshaping(x: Spec, shape: Ints) -> tuple[Ints, Ints | None, Ints | None]:
    """Return the shape with -1 filled in, and the real and logical strides of that view."""
    known = math.prod(n for n in shape if n != -1)
    full = tuple(x.numel // known if n == -1 and known else n for n in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != x.numel:
        raise ShapeError(
            f"reshape: a tensor of shape {tuple(x.shape)} has {x.numel} elements, which do not fit "
            f"the shape {shape}. The sizes must multiply to that; one of them may be -1."
        )
    return (
        full,
        _view_strides(x.shape, x.strides, full),
        _view_strides(x.shape, x.logical_strides, full),
    )


def _reshaped(shape: Ints, x: Spec) -> Spec:
    _, strides, logical = _reshaping(x, shape)
    return x.but(shape=shape, strides=strides, logical_strides=logical or dense_strides(shape))


def _permuted(order: Ints, x: Spec) -> Spec:
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"permute: {order} must name each of the {x.ndim} dims exactly once.")
    shape, strides, logical = (
        tuple(v[i] for i in order) for v in (x.shape, x.strides, x.logical_strides)
    )
    return x.but(shape=shape, strides=strides, logical_strides=logical)


def _expanded(sizes: Ints, x: Spec) -> Spec:
    old = (*[None] * (len(sizes) - x.ndim), *x.shape)
    shape = tuple(n if size == -1 and n is not None else size for n, size in zip(old, sizes))
    if len(sizes) < x.ndim or any(n not in (None, 1, size) for n, size in zip(old, shape)):
        raise ShapeError(
            f"expand: a tensor of shape {tuple(x.shape)} cannot be expanded to {sizes}. "
            "Only new leading dims, and dims of size 1, can grow."
        )
    strides, logical = broadcast_strides(x, shape), broadcast_strides(x, shape, x.logical_strides)
    return x.but(shape=shape, strides=strides, logical_strides=logical)


def _slice_start(indices: tuple[AxisIndex, ...], x: Spec) -> int:
    starts = (i if isinstance(i, int) else i.start if i else 0 for i in indices)
    return sum(start * stride for start, stride in zip(starts, x.strides))


def _sliced(indices: tuple[AxisIndex, ...], x: Spec) -> Spec:
    kept = {axis: span for axis, span in enumerate(indices) if isinstance(span, range)}
    strides, logical = (
        tuple(own[axis] * min(span.step, x.shape[axis]) for axis, span in kept.items())
        for own in (x.strides, x.logical_strides)
    )
    aligned = x.aligned and _slice_start(indices, x) * x.dtype.itemsize % ALIGNMENT == 0
    shape = tuple(map(len, kept.values()))
    return x.but(shape=shape, strides=strides, logical_strides=logical, aligned=aligned)


def _slice_vjp(g: Tensor, call: Call) -> Partial:
    return Partial(lambda whole: as_view(SLICE, whole, call.attrs).add_(g))


def view_op(name: str, shapes: Any, gradient: Any, offset: Any = lambda attrs, x: 0) -> Op:
    return Op(name, shapes, offset=offset, gradients=(gradient,))


RESHAPE = view_op("reshape", _reshaped, lambda g, call: as_shape(g, call.inputs[0].shape))
PERMUTE: Op = view_op(
    "permute",
    _permuted,
    lambda g, call: as_view(PERMUTE, g, tuple(map(call.attrs.index, range(g.ndim)))),
)
EXPAND = view_op("expand", _expanded, lambda g: g)
SLICE: Op = view_op("slice", _sliced, _slice_vjp, _slice_start)


def as_shape(x: Tensor, shape: Ints) -> Tensor:
    """Reshape a tensor that nobody writes to, so that a view and a copy serve alike."""
    shape, strides, _ = _reshaping(x._spec, shape)
    if shape == x._spec.shape:
        return x
    return as_view(RESHAPE, copy_in(x, row_major) if strides is None else x, shape)


@export(only="Tensor")
def view(
    input: Tensor, *shape: Any, size: Sequence[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """Return the same memory under another shape or dtype. Writes to either show in the other."""
    if dtype or (len(shape) == 1 and type(shape[0]) is DType):
        return bitcast(input, dtype or shape[0])
    full, strides, logical = _reshaping(input._spec, ints("view", shape if size is None else size))
    return as_view(RESHAPE, _mirrored(input, full, logical) if strides is None else input, full)


@opaque
def _mirrored(x: Tensor, shape: Ints, logical: Ints | None) -> Tensor:
    """Return a row-major copy that is kept coherent with `x`, to take the view of."""
    if logical is None and x._storage.shared:
        raise ShapeError(
            f"view: the strides {x.stride()} allow no view of shape {shape}, and a copy "
            "would not follow the array that shares this tensor's memory. Use reshape."
        )
    copy = copy_in(x, row_major)
    if logical is not None and x._spec.logical_strides != copy._spec.logical_strides:
        copy._spec = copy._storage.spec = copy._spec.but(logical_strides=x._spec.logical_strides)
    return mirror(x, copy, logical is not None)


@export(method=True)
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Return a view where PyTorch would give one, and otherwise a copy."""
    full, _, logical = _reshaping(input._spec, ints("reshape", sizes if shape is None else shape))
    return view(copy_in(input, row_major) if logical is None else input, full)


@export(method=True)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = tuple(input.shape)
    start, end = (axis_of("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if start > end:
        raise ArgumentError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}.")
    if shape and start == end:
        return input
    return input.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@export(method=True)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = axis_of("unflatten", dim, len(shape := tuple(input.shape)))
    if -1 in sizes and (known := -math.prod(sizes)) > 0:  # an empty tensor would not tell `view`
        sizes = [shape[axis] // known if n == -1 and not input.numel() else n for n in sizes]
    return view(input, (*shape[:axis], *sizes, *shape[axis + 1 :]))


@export(method=True, axis=True)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    axis = axis_of("unsqueeze", dim, len(shape := tuple(input.shape)) + 1)
    return as_view(RESHAPE, input, (*shape[:axis], 1, *shape[axis:]))


@export(method=True, axis=True)
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    dims = range(input.ndim) if dim is None else ints("squeeze", (dim,))
    axes = {axis_of("squeeze", dim, input.ndim) for dim in dims}
    shape = tuple(n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes)
    return as_view(RESHAPE, input, shape)


@export(method=True)
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    axes, ndim = ints("permute", order if dims is None else dims), input.ndim
    return as_view(PERMUTE, input, tuple([axis_of("permute", dim, ndim) for dim in axes]))


@lru_cache(maxsize=1 << 8, typed=True)
def _swapped(ndim: int, *dims: int) -> Ints:
    a, b = (axis_of("transpose", dim, ndim) for dim in dims)
    return tuple({a: b, b: a}.get(i, i) for i in range(ndim))


@export(method=True)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    if isinstance(input, Tensor) and input._is_wrapper:
        return call_override("transpose", input, dim0, dim1)
    return as_view(PERMUTE, input, _swapped(input.ndim, dim0, dim1))


@export(method=True)
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ShapeError(f"t: expected at most 2 dims, but got {input.ndim}. Use transpose(a, b).")
    return transpose(input, 0, -1)


@export(method=True, aliases="moveaxis")
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    old, new = (
        [axis_of("movedim", dim, input.ndim) for dim in ints("movedim", (dims,))]
        for dims in (source, destination)
    )
    if not len(old) == len({*old}) == len({*new}) == len(new):
        raise ArgumentError(f"movedim: {source} and {destination} must name as many distinct dims.")
    order = [axis for axis in range(input.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old)) if input.ndim else ():
        order.insert(place, axis)
    return as_view(PERMUTE, input, tuple(order))


@export(only="Tensor")
def expand(input: Tensor, *sizes: Any) -> Tensor:
    return as_view(EXPAND, input, ints("expand", sizes))


def _slice_axis(op: str, input: Tensor, dim: int, axis_index: AxisIndex) -> Tensor:
    indices: list[AxisIndex] = list(map(range, input.shape))
    indices[axis_of(op, dim, len(indices))] = axis_index
    return as_view(SLICE, input, tuple(indices))


def wrap_index(index: int, axis: int, size: int) -> int:
    if not -size <= index < size:
        raise OutOfRangeError(f"index {index} is out of range for dim {axis}, of size {size}.")
    return index % size


@export(method=True)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return _slice_axis(
        "select", input, dim, wrap_index(operator.index(index), dim, input.size(dim))
    )


@export(method=True)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    size, (start, length) = input.size(dim), ints("narrow", (start, length))
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise OutOfRangeError(
            f"narrow: {length} elements from {start} on do not fit in dim {dim}, of size {size}."
        )
    return _slice_axis("narrow", input, dim, range(first, first + length))


@export(method=True, axis=True)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, i) for i in range(input.size(dim)))


@export
def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    size, sizes = tensor.size(dim), split_size_or_sections
    if not isinstance(sizes, Iterable) or getattr(sizes, "ndim", 1) == 0:
        (each,) = ints("split", (sizes,))
        if each <= 0 < size:
            raise ArgumentError(f"split: the size of a piece must be positive, not {each}.")
        sizes = [min(each, size - start) for start in range(0, size, each)] if size else [0]
    if sum(sizes) != size:
        raise ShapeError(
            f"split: the sizes {list(sizes)} must add up to {size}, that of dim {dim}."
        )
    return tuple(narrow(tensor, dim, *span) for span in zip(accumulate(sizes, initial=0), sizes))


@export(method=True, axis=True)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if chunks <= 0:
        raise ArgumentError(f"chunk: the number of chunks must be positive, not {chunks}.")
    return split(input, -(-input.size(dim) // chunks) or [0] * chunks, dim)
