"""Gather and scatter, on which all indexing by tensors is built.

The kernels index axis 1 of an (outer, n, inner) view, to which any tensor and dim collapse.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from nnframe.core import dtypes, hidden
from nnframe.core.dispatch import Number, apply, not_a_tensor
from nnframe.core.node import Partial
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, axis_of
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.core.writes import write
from nnframe.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, bad_index
from nnframe.ops.check_sites import note_site
from nnframe.ops.checks import same_dtype
from nnframe.ops.registry import export
from nnframe.ops.shape.views import as_shape


class ScatterReduce(IntEnum):
    """How a scatter combines a value with the one in place. Only the first two have a VJP."""

    ASSIGN = 0
    ADD = 1
    MUL = 2
    MAX = 3
    MIN = 4


_UFUNCS = {
    ScatterReduce.ADD: np.add,
    ScatterReduce.MUL: np.multiply,
    ScatterReduce.MAX: np.maximum,
    ScatterReduce.MIN: np.minimum,
}


class IndexOptions(NamedTuple):
    name: str  # of the op that the user called, for errors
    wrap: bool = False  # negative indices count from the end
    reduce: ScatterReduce = ScatterReduce.ASSIGN


def _gather_shapes(options: IndexOptions, x: Spec, index: Spec) -> Spec:
    if index.numel and not x.numel:
        raise OutOfRangeError(f"{options.name}: no index is in range for size 0.")
    return x.new(index.shape)


def _numpy_index(call: Call, index: Array) -> tuple[Any, ...]:
    """Check the indices, and return the NumPy index for axis 1 of an (outer, n, inner) array."""
    (outer, n, inner), options = call.inputs[0].shape, call.attrs
    rows = index.strides[2] == 0 or inner == 1
    index = index[:, :, 0] if rows else index
    if (bad := (index >= n) | (index < (-n if options.wrap else 0))).any():
        raise bad_index(options.name, int(index[bad][0]), n)
    if rows:
        return np.arange(outer)[:, None], index
    return np.arange(outer)[:, None, None], index, np.arange(inner)


def _scatter(call: Call, target: Array, index: Array, source: Array) -> Array:
    if call.attrs.reduce:
        _UFUNCS[call.attrs.reduce].at(target, _numpy_index(call, index), source)
    else:
        target[_numpy_index(call, index)] = source
    return target


def gather_3d(x: Tensor, index: Tensor, options: IndexOptions) -> Tensor:
    note_site((options.name, x.shape[1]), x)
    result: Tensor = apply(GATHER, (x, index), options)
    return result


def scatter_3d(target: Tensor, index: Tensor, source: Tensor, options: IndexOptions) -> Tensor:
    note_site((options.name, target.shape[1]), target)
    return write(target, SCATTER, (target, index, source), options)


def _target_vjp(g: Tensor, call: Call, index: Tensor) -> Tensor:
    if call.attrs.reduce:
        return g
    return scatter_3d(g.clone(), index, g.new_zeros(()).expand(index.shape), call.attrs)


GATHER = Op(
    "gather",
    _gather_shapes,
    lambda call, x, index: x[_numpy_index(call, index)],
    operands="x index -> out",
    gradients=(
        lambda g, call, index: Partial(
            lambda whole: scatter_3d(whole, index, g, call.attrs._replace(reduce=ScatterReduce.ADD))
        ),
        None,
    ),
)
SCATTER = Op(
    "scatter",
    lambda options, target, index, source: _gather_shapes(options, target, index) and target,
    _scatter,
    operands="target index source -> out",
    gradients=(
        _target_vjp,
        None,
        lambda g, call, index: apply(GATHER, (g, index), call.attrs),
    ),
)


def collapse_around(shape: Ints, axis: int) -> Ints:
    return math.prod(shape[:axis]), math.prod(shape[axis : axis + 1]), math.prod(shape[axis + 1 :])


def as_index(op: str, index: Tensor) -> Tensor:
    if not isinstance(index, Tensor):
        raise not_a_tensor(op, index)
    if index.dtype.kind is not dtypes.Kind.INT or index.dtype is dtypes.uint64:
        raise DTypeError(
            f"{op}: indices must be integers that fit int64, not {index.dtype.name}. Call .long()."
        )
    return index if index.dtype is dtypes.int64 else index.long()


def _whole_slices(shape: Ints, axis: int, index: Tensor) -> Tensor:
    outer, _, inner = collapse_around(shape, axis)
    return as_shape(index, (1, index.numel(), 1)).expand(outer, -1, inner)


def _take_shapes(attrs: tuple[int, IndexOptions], x: Spec, index: Spec) -> Spec:
    return x.new((*x.shape[: attrs[0]], *index.shape, *x.shape[attrs[0] + 1 :]))


def _take(attrs: tuple[int, IndexOptions], x: Tensor, index: Tensor) -> Tensor:
    axis, options = attrs
    rows, places = as_shape(x, collapse_around(x.shape, axis)), _whole_slices(x.shape, axis, index)
    return as_shape(
        gather_3d(rows, places, options), _take_shapes(attrs, x._spec, index._spec).shape
    )


def _take_vjp(g: Tensor, call: Call, index: Tensor) -> Partial:
    axis, options = call.attrs
    return Partial(
        lambda whole: put(whole, axis, index, g, options._replace(reduce=ScatterReduce.ADD))
    )


# An op of its own, so that many lookups in one table add to one gradient.
TAKE = Op(
    "take", _take_shapes, forward=_take, operands="x index -> out", gradients=(_take_vjp, None)
)


def take(x: Tensor, axis: int, index: Tensor, options: IndexOptions) -> Tensor:
    """Return `x` with `axis` replaced by the slices that `index`, of any shape, selects."""
    if hidden.live_exports and not x.requires_grad:
        x = hidden.in_export(x)  # or a few rows would cost a fetch of them all
    result: Tensor = apply(TAKE, (x, as_index(options.name, index)), (axis, options))
    return result


def put(x: Tensor, axis: int, index: Tensor, source: Tensor, options: IndexOptions) -> Tensor:
    """Write `source` into the slices of `x` that `take` would read."""
    places = _whole_slices(x.shape, axis, as_index(options.name, index))
    scatter_3d(
        x.view(collapse_around(x.shape, axis)), places, as_shape(source, places.shape), options
    )
    return x


@export(method=True)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = axis_of("index_select", dim, input.ndim)
    if index.ndim > 1:
        raise ShapeError(f"index_select: the index must be a vector, not {tuple(index.shape)}.")
    return take(
        input, axis, index.reshape((-1,) if input.ndim else ()), IndexOptions("index_select")
    )


def cropped(op: str, x: Tensor, index: Tensor, axis: int | None) -> Tensor:
    """Crop `x` to the index's sizes, except along `axis`."""
    sizes = [n if i == axis else m for i, (n, m) in enumerate(zip(x.shape, index.shape))]
    if x.ndim != index.ndim or any(m > n for m, n in zip(sizes, x.shape)):
        raise ShapeError(
            f"{op}: an index of shape {tuple(index.shape)} does not fit a tensor of shape "
            f"{tuple(x.shape)}. It needs the same number of dims, and no larger sizes."
        )
    return x if tuple(sizes) == x.shape else x[tuple(map(slice, sizes))]


@export(method=True, axis=True)
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    axis, index = axis_of("gather", dim, input.ndim), as_index("gather", index)
    rows, places = (
        as_shape(x, collapse_around(x.shape, axis))
        for x in (cropped("gather", input, index, axis), index)
    )
    return as_shape(gather_3d(rows, places, IndexOptions("gather")), index.shape)


def scatter_into(
    x: Tensor, dim: int, index: Tensor, src: Tensor | Number, options: IndexOptions
) -> Tensor:
    op = options.name
    axis, index = axis_of(op, dim, x.ndim), as_index(op, index)
    source = src if isinstance(src, Tensor) else x.new_full((), src).expand(index.shape)
    same_dtype(op, floating=False, src=source._spec, input=x._spec)
    target, shape = cropped(op, x, index, axis), collapse_around(index.shape, axis)
    values = as_shape(cropped(op, source, index, None), shape)
    scatter_3d(
        target.view(collapse_around(target.shape, axis)), as_shape(index, shape), values, options
    )
    return x


@export(only="Tensor")
def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    source = src if value is None else value
    if source is None or (src is not None and value is not None):
        raise ArgumentError("scatter: pass either src or value.")
    if reduce not in (None, "add", "multiply"):
        raise ArgumentError(f'scatter: reduce is None, "add" or "multiply", not {reduce!r}.')
    if reduce == "multiply":
        factors = source if isinstance(source, Tensor) else self.new_full(index.shape, source)
        return self.scatter_reduce_(dim, index, factors, "prod")
    return scatter_into(
        self, dim, index, source, IndexOptions("scatter", reduce=ScatterReduce(reduce == "add"))
    )


@export(only="Tensor")
def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_into(
        self, dim, index, src, IndexOptions("scatter_add", reduce=ScatterReduce.ADD)
    )


@export(method=True)
def scatter(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return scatter_(input.clone(), *args, **kwargs)


@export(method=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_add_(input.clone(), dim, index, src)
