"""The `index_*`, `masked_*` and `take` functions, and scatters that reduce."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widened_on_cpu
from nnframe.core.dispatch import Number, apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.checks import same_dtype
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.indexing import gather_scatter as gather
from nnframe.ops.indexing.gather_scatter import (
    IndexOptions,
    ScatterReduce,
    as_index,
    cropped,
    put,
    scatter_into,
)
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat

_REDUCTIONS = {
    "sum": ScatterReduce.ADD,
    "mean": ScatterReduce.ADD,
    "prod": ScatterReduce.MUL,
    "amax": ScatterReduce.MAX,
    "amin": ScatterReduce.MIN,
}


@export(method=True)
def take(input: Tensor, index: Tensor, *, mode: str = "raise") -> Tensor:
    """Index the flattened input. As in NumPy, `mode` may "clip" or "wrap" a bad index."""
    if mode not in ("raise", "clip", "wrap"):
        raise ArgumentError(f'take: mode is "raise", "clip" or "wrap", not {mode!r}.')
    index, size = as_index("take", index), input.numel()
    if mode != "raise":
        index = index.clamp(0, size - 1) if mode == "clip" else index % size
    return gather.take(input.reshape(size), 0, index, IndexOptions("take", wrap=True))


@export(method=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    x, index = input.movedim(dim, -1), indices.movedim(dim, -1)
    rows = broadcast_shape("take_along_dim", x.shape[:-1], index.shape[:-1])
    index = where(index < 0, index + x.shape[-1], index)
    return x.expand(*rows, -1).gather(-1, index.expand(*rows, -1)).movedim(-1, dim)


def _slices(op: str, x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[int, Tensor]:
    """Check that `source` has a slice of `x` for each index. Return the axis and the indices."""
    axis, index = axis_of(op, dim, x.ndim), as_index(op, index)
    same_dtype(op, floating=False, source=source._spec, input=x._spec)
    wanted = tuple(index.numel() if i == axis else n for i, n in enumerate(x.shape))
    if index.ndim > 1 or source.shape != wanted:
        raise ShapeError(
            f"{op}: along dim {axis} of {tuple(x.shape)}, a vector of indices {tuple(index.shape)} "
            f"needs a source of shape {wanted}, but it is {tuple(source.shape)}."
        )
    return axis, index.flatten()


@export(only="Tensor")
def index_add_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    axis, index = _slices("index_add", self, dim, index, source)
    if not self.dtype.is_inexact:  # as in PyTorch, alpha takes the tensor's dtype
        alpha = bool(alpha) if self.dtype is dtypes.bool_ else int(alpha)
    terms = source if alpha == 1 else source * alpha
    return put(self, axis, index, terms, IndexOptions("index_add", reduce=ScatterReduce.ADD))


@export(only="Tensor")
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return put(
        self, *_slices("index_copy", self, dim, index, source), source, IndexOptions("index_copy")
    )


@export(only="Tensor")
def index_fill_(self: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    axis = axis_of("index_fill", dim, self.ndim)
    if index.ndim > 1:
        raise ShapeError(f"index_fill: the index must be a vector, not {tuple(index.shape)}.")
    chosen, index = self.new_zeros(self.shape[axis : axis + 1] or 1).bool(), index.flatten()
    put(chosen, 0, index, chosen.new_ones(index.shape), IndexOptions("index_fill", wrap=True))
    return self.masked_fill_(chosen.view([-1 if i == axis else 1 for i in range(self.ndim)]), value)


@export(only="Tensor")
def index_put_(
    self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    if not accumulate:
        self[tuple(indices)] = values
        return self
    places = iota(self.numel(), self.device).view(self.shape)[tuple(indices)]
    sums = self.new_zeros(self.numel())
    index_add_(sums, 0, places.flatten(), values.expand(places.shape).flatten())
    return self.add_(sums.view(self.shape))


@export(method=True)
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


@export(method=True)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if input.dtype is not source.dtype:
        input, source = widened_on_cpu(input), widened_on_cpu(source)
    return index_copy_(input.clone(), dim, index, source)


@export(method=True)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    return index_fill_(input.clone(), dim, index, value)


@export(method=True)
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)


def _checked_mask(op: str, input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if mask.dtype is not dtypes.bool_:
        raise DTypeError(f"{op}: the mask must be bool, not {mask.dtype.name}. Call .bool().")
    shape = broadcast_shape(op, input.shape, mask.shape)
    return input.expand(shape), mask.expand(shape)


@export(method=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    x, mask = _checked_mask("masked_select", input, mask)
    return x.flatten()[mask.flatten()]


@export(method=True, inplace=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = _checked_mask("masked_scatter", input, mask)
    same_dtype("masked_scatter", floating=False, source=source._spec, input=x._spec)
    counts = mask.flatten().cumsum(0).view(mask.shape)
    pool = cat([source.new_zeros(1), source.flatten()])
    return where(mask, gather.take(pool, 0, counts, IndexOptions("masked_scatter's source")), x)


def _scatter_reduce(
    attrs: tuple[int, ScatterReduce], x: Tensor, index: Tensor, source: Tensor
) -> Tensor:
    return scatter_into(
        x.clone(), attrs[0], index, source, IndexOptions("scatter_reduce", reduce=attrs[1])
    )


def _scatter_reduce_vjp(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> list[Tensor | None]:
    (x, index, source, out), (g,), (dim, kind) = saved, grads, call.attrs

    def total(own: Tensor, others: Tensor) -> Tensor:
        return own.scatter_add(dim, index, others)

    if kind is not ScatterReduce.MUL:  # ties share the gradient
        own, others = (x == out).to(g.dtype), (source == out.gather(dim, index)).to(g.dtype)
        share = g / total(own, others).clamp(min=1)
        return [share * own, None, share.gather(dim, index) * others]
    safe = apply(
        SCATTER_REDUCE, (where(x == 0, 1, x), index, where(source == 0, 1, source)), call.attrs
    )
    sums = (g * safe, total((x == 0).long(), (source == 0).long()))

    def by_factor(factor: Tensor, scaled: Tensor, zeros: Tensor) -> Tensor:
        return where(zeros == (factor == 0), scaled / where(factor == 0, 1, factor), 0)

    return [by_factor(x, *sums), None, by_factor(source, *(s.gather(dim, index) for s in sums))]


SCATTER_REDUCE = Op(
    "scatter_reduce",
    lambda attrs, x, *_: x.like(),
    forward=_scatter_reduce,
    backward=_scatter_reduce_vjp,
    keeps=(0,),
)


@export(method=True, inplace=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ArgumentError(
            f"scatter_reduce: reduce is one of {', '.join(_REDUCTIONS)}, not {reduce!r}."
        )
    kind, src, x = _REDUCTIONS[reduce], cropped("scatter_reduce", src, index, None), input
    if not include_self and kind in (ScatterReduce.ADD, ScatterReduce.MUL):
        x = x.scatter(dim, index, int(kind is ScatterReduce.MUL))
    elif not include_self:
        x = x.scatter(dim, index, _identity(x, largest=kind is ScatterReduce.MIN))
    if kind is not ScatterReduce.ADD:
        result: Tensor = apply(SCATTER_REDUCE, (x, index, src), (dim, kind))
        return result
    if reduce == "sum":
        return x.scatter_add(dim, index, src)
    counts = index.new_full(x.shape, int(include_self)).scatter_add_(
        dim, index, index.new_ones(index.shape)
    )
    if not x.is_floating_point():
        return (x.scatter_add(dim, index, src) // counts.clamp(min=1)).to(x.dtype)
    same_dtype("scatter_reduce", src=src._spec, input=x._spec)
    wide = x.dtype.compute  # a sum can overflow half precision where its mean does not
    return (x.to(wide).scatter_add(dim, index, src.to(wide)) / counts.clamp(min=1)).to(x.dtype)


def _identity(x: Tensor, largest: bool) -> Number:
    """Return the largest or the least value of the dtype, the identity of a minimum or maximum."""
    if x.is_floating_point():
        return math.inf if largest else -math.inf
    if x.dtype is dtypes.bool_:
        return largest
    limits = np.iinfo(x.dtype.numpy)
    return limits.max if largest else limits.min


@export(method=True, inplace=True)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    axis, index = _slices("index_reduce", input, dim, index, source)
    places = index.view([-1 if i == axis else 1 for i in range(input.ndim)]).expand(source.shape)
    return scatter_reduce(input, axis, places, source, reduce, include_self=include_self)
