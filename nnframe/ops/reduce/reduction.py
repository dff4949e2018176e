"""Sums, products, means and extremes over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widens, widens_on_gpu
from nnframe.core.dispatch import apply, copy_in
from nnframe.core.dtypes import DType
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, axis_of, broadcasts_to, row_major
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.eager import launches_one_by_one
from nnframe.ops.elementwise.binary import maximum, minimum, where
from nnframe.ops.registry import export
from nnframe.ops.shape.views import as_shape, ints

Dims = int | Sequence[int] | None


class Reduce(NamedTuple):
    kind: str  # sum, prod, max, min, argmax or argmin; or mean, if `launches_one_by_one`
    dims: Ints
    keepdim: bool
    dtype: DType


class Ranked(NamedTuple):
    values: Tensor
    indices: Tensor


def _kept(shape: Ints, dims: Ints) -> Ints:
    return tuple(1 if axis in dims else n for axis, n in enumerate(shape))


def reduced_spec(attrs: Reduce, x: Spec) -> Spec:
    if attrs.kind not in ("sum", "prod") and 0 in (x.shape[axis] for axis in attrs.dims):
        raise ShapeError(
            f"{attrs.kind}: there is no {attrs.kind} of nothing (shape {tuple(x.shape)})."
        )
    dropped = [n for axis, n in enumerate(x.shape) if axis not in attrs.dims]
    return x.new(_kept(x.shape, attrs.dims) if attrs.keepdim else dropped, attrs.dtype)


def _reference(call: Call, x: Array) -> Any:
    kind, dims, keepdim, dtype = call.attrs
    if kind in ("sum", "prod"):
        wide = np.float64 if dtype.is_floating_point else np.int64
        return getattr(np, kind)(x, dims, dtype=wide, keepdims=keepdim)
    return getattr(np, kind)(x, dims[0] if kind.startswith("arg") else dims, keepdims=keepdim)


def expand_reduced(g: Tensor, call: Call) -> Tensor:
    shape = call.inputs[0].shape
    return (as_shape(g, _kept(shape, call.attrs.dims)) if g.ndim else g).expand(shape)


def _prod_vjp(g: Tensor, call: Call, x: Tensor) -> Tensor:
    """Give each element the product of the others, without dividing by zero."""
    dims, zero = call.attrs.dims, x == 0
    safe, zeros = where(zero, 1, x), where(zero, x, 0)
    others = sum(zero, dims, True) - zero.long()
    lone = where(others == 1, sum(zeros, dims, True) - zeros, 0)  # 0, but not to a derivative
    rest = _reduce(PROD, "prod", safe, dims, True, x.dtype) / safe
    return expand_reduced(g, call) * rest * where(others == 0, 1, lone)


def _extreme_vjp(g: Tensor, call: Call, x: Tensor, out: Tensor) -> Tensor:
    winners = (x == expand_reduced(out, call)) | x.isnan()
    return where(winners, expand_reduced(g, call) / sum(winners, call.attrs.dims, True), 0)


def _sum_vjp(g: Tensor, call: Call) -> Tensor:
    if call.attrs.kind == "mean":
        count = call.inputs[0].numel // call.outputs[0].numel
        g = (g.to(g.dtype.compute) / count).to(g.dtype)
    return expand_reduced(g, call)


# One kernel serves all kinds. They differ in their gradients, and so in what they save.
REDUCE = Op("reduce", reduced_spec, _reference, gradients=(_sum_vjp,))
PROD, EXTREME = (
    Op(
        name,
        reduced_spec,
        forward=lambda attrs, x: apply(REDUCE, (x,), attrs),
        gradients=(gradient,),
    )
    for name, gradient in (("prod", _prod_vjp), ("extreme", _extreme_vjp))
)


@lru_cache(maxsize=1 << 10)
def _axes(op: str, dim: Dims, ndim: int) -> Ints:
    if dim is None or not (dims := ints(op, (dim,))):
        return tuple(range(ndim))
    axes = sorted(axis_of(op, d, ndim) for d in dims)
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{op}: the dims {dim} name one axis twice.")
    return tuple(axes) if ndim else ()


def axes(op: str, dim: Dims, input: Tensor) -> Ints:
    return _axes(op, tuple(dim) if isinstance(dim, list) else dim, len(input._spec.shape))


def _reduce(op: Op, kind: str, x: Tensor, dim: Dims, keepdim: bool, dtype: DType) -> Tensor:
    result: Tensor = apply(op, (x,), Reduce(kind, axes(kind, dim, x), bool(keepdim), dtype))
    return result


def _accumulate(
    op: Op, kind: str, x: Tensor, dim: Dims, keepdim: bool, dtype: DType | None
) -> Tensor:
    natural = x.dtype if x.dtype.is_inexact else dtypes.int64
    dtype = dtype and dtypes.checked(dtype)
    is_unsigned = x.dtype in dtypes.UNSIGNED or dtype in dtypes.UNSIGNED
    if dtype and (is_unsigned or dtypes.promote_types(x.dtype, dtype) is not dtype):
        x = x.to(dtype)
    return _reduce(op, kind, x, dim, keepdim, dtype or natural)


@export(method=True, axis=True)
@widens_on_gpu
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return _accumulate(REDUCE, "sum", input, dim, keepdim, dtype)


@export(method=True, axis=True)
@widens
def prod(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    result = _accumulate(PROD, "prod", input, dim, keepdim, dtype)
    return result if input.numel() else result + 1


@export(only="Tensor")
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """Undo a broadcast by summing."""
    shape = ints("sum_to_size", size)
    if shape != input.shape and not broadcasts_to(shape, input.shape):
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {tuple(input.shape)}.")
    padded = (*[1] * (input.ndim - len(shape)), *shape)
    dims = tuple(axis for axis, (n, old) in enumerate(zip(padded, input.shape)) if n == 1 != old)
    return as_shape(sum(input, dims, True) if dims else input, shape)


def reduced_count(op: str, input: Tensor, dim: Dims, dtype: DType) -> int:
    """Return how many elements go into each result of a reduction of floats."""
    if not dtype.is_inexact:
        raise DTypeError(
            f"{op}: expected a floating-point tensor, not {dtype.name}. Call .float()."
        )
    return math.prod(input.shape[axis] for axis in axes(op, dim, input))


@export(method=True, axis=True)
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    dtype = dtypes.checked(dtype or input.dtype)
    count = reduced_count("mean", input, dim, dtype)
    if dtype is input.dtype and input.numel() and launches_one_by_one(input):
        return _reduce(REDUCE, "mean", input, dim, keepdim, dtype)
    return (sum(input, dim, keepdim, dtype=dtype.compute) / count).to(dtype)


@export(method=True, axis=True)
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce(EXTREME, "max", input, dim, keepdim, input.dtype)


@export(method=True, axis=True)
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce(EXTREME, "min", input, dim, keepdim, input.dtype)


def _arg_extreme(kind: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None and input.ndim:
        return _reduce(REDUCE, kind, input, axis_of(kind, dim, input.ndim), keepdim, dtypes.int64)
    flat = _reduce(REDUCE, kind, as_shape(input, (input.numel(),)), 0, False, dtypes.int64)
    return flat.view([1] * input.ndim) if keepdim else flat


@export(method=True, axis=True)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _arg_extreme("argmax", input, dim, keepdim)


@export(method=True, axis=True)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _arg_extreme("argmin", input, dim, keepdim)


def _ranked_specs(attrs: Reduce, x: Spec) -> tuple[Spec, Spec]:
    return reduced_spec(attrs, x), reduced_spec(attrs._replace(dtype=x.dtype), x)


def _ranked(attrs: Reduce, x: Tensor) -> list[Tensor]:
    return [*reversed(_gathered_extreme(attrs.kind, x, attrs.dims[0], attrs.keepdim))]


# The indices of an argmax or argmin together with their values. It has no gradient.
RANKED = Op("ranked", _ranked_specs, definition=_ranked)


def _extreme_with_indices(kind: str, input: Tensor, dim: int, keepdim: bool) -> Ranked:
    is_plain = input.ndim and input.is_floating_point() and not input.requires_grad
    if not (is_plain and launches_one_by_one(input)):
        return _gathered_extreme(kind, input, dim, keepdim)
    attrs = Reduce(kind, (axis_of(kind, dim, input.ndim),), bool(keepdim), dtypes.int64)
    indices, values = apply(RANKED, (input,), attrs)
    return Ranked(values, indices)


def _gathered_extreme(kind: str, input: Tensor, dim: int, keepdim: bool) -> Ranked:
    indices = _arg_extreme(kind, input, dim, True)
    order = input._spec.order
    if order == row_major(input.ndim):
        values = input.gather(dim, indices)
    else:  # as it lies, so that neither it nor its gradient is transposed
        picked = input.permute(order).gather(order.index(dim % input.ndim), indices.permute(order))
        values = copy_in(picked.permute([*map(order.index, range(input.ndim))]), row_major)
    both = (values, indices)
    return Ranked(*(both if keepdim else (x.squeeze(dim) for x in both)))


@export(method=True, axis=True)
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Any:
    """Return the largest element, values and indices along `dim`, or the larger of two tensors."""
    if other is not None:
        return maximum(input, other)
    if isinstance(dim, Tensor):
        return maximum(input, dim)
    return amax(input) if dim is None else _extreme_with_indices("argmax", input, dim, keepdim)


@export(method=True, axis=True)
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Any:
    """Return the least element, values and indices along `dim`, or the lesser of two tensors."""
    if other is not None:
        return minimum(input, other)
    if isinstance(dim, Tensor):
        return minimum(input, dim)
    return amin(input) if dim is None else _extreme_with_indices("argmin", input, dim, keepdim)


def _any_all_result(input: Tensor, dim: Dims, found: Tensor) -> Tensor:
    """As in PyTorch, an empty list of dims reduces nothing here, and uint8 stays uint8."""
    found = input != 0 if dim in ((), []) else found
    return found.to(dtypes.uint8) if input._spec.dtype is dtypes.uint8 else found


@export(method=True, axis=True)
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _any_all_result(input, dim, sum(input.bool(), dim, keepdim) > 0)


@export(method=True, axis=True)
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _any_all_result(input, dim, prod(input.bool(), dim, keepdim) > 0)


@export(method=True, also="special", axis=True)
@widens_on_gpu
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x = input * 1.0
    size = x.detach().real if x.is_complex() else x.detach()
    top = amax(size, dim, True) if x.numel() else sum(size, dim, True)
    top = where(top.isfinite(), top, 0)
    total = sum((x - top).exp(), dim, keepdim, dtype=x.dtype.compute)
    return (total.log() + as_shape(top, total.shape)).to(x.dtype)
