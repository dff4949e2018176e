"""Vector norms, variances and standard deviations, which overflow only if their result does."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from nnframe.core import dtypes
from nnframe.core.autocast import widens_on_gpu
from nnframe.core.dispatch import apply
from nnframe.core.dtypes import DType
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.modes import are_reads_costly
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, backend_of
from nnframe.core.spec import Ints, Spec, axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import check_matrices
from nnframe.ops.complex.views import view_as_real
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import result_spec
from nnframe.ops.reduce.reduction import (
    Dims,
    Reduce,
    axes,
    expand_reduced,
    reduced_count,
    reduced_spec,
)
from nnframe.ops.registry import export
from nnframe.ops.shape.views import as_shape

_MANY = 1 << 16  # elements, from which memory costs more than a look at the result
_FAR = 2.0**480  # sums of float64 squares are safe for values between this and its reciprocal


class Squares(NamedTuple):
    """A sum of squares over `dims`, divided by `divisor`, or the square root of that."""

    dims: Ints
    keepdim: bool
    divisor: float
    root: bool


def _shapes(how: Squares, x: Spec) -> Spec:
    return reduced_spec(Reduce("sum", how.dims, how.keepdim, x.dtype), x)


def _float32_sum(how: Squares, x: Tensor) -> Tensor | None:
    """Return the plain sum, which moves fewer bytes, if a cheap look shows that it is in range."""
    if x.dtype is dtypes.float64 or x.numel() < _MANY or are_reads_costly():
        return None
    if backend_of(x.device).is_asynchronous:
        return None
    total = (x * x).sum(how.dims, how.keepdim)
    return total if total.amin().item() > 2.0**-64 and total.amax().item() < math.inf else None


def _squares(how: Squares, x: Tensor) -> Tensor:
    """Sum in float64, which holds the square of any float32. Float64 is scaled into range."""
    scale: Any = None
    if x.dtype is dtypes.float64 and x.numel():
        top = x.abs().amax(how.dims, True)
        scale = where(top > _FAR, _FAR * 2.0**80, top.new_ones(()))
        scale = where(top < 1 / _FAR, 2.0**-120 / _FAR, scale)
        x = x / scale
    if (total := _float32_sum(how, x)) is None:
        total = apply(WIDE_SQUARE, (x,)).sum(how.dims, how.keepdim)
    total = total if how.divisor == 1 else total / how.divisor
    total = total.sqrt() if how.root else total
    if scale is not None:
        scale = as_shape(scale, total.shape)
        total = total * scale if how.root else total * scale * scale
    return total.to(x.dtype)


def _root_vjp(g: Tensor, call: Call, x: Tensor, out: Tensor) -> Tensor:
    """Return the VJP of the root of a sum of squares, which is 0 where the result is 0."""
    share = g if call.attrs.divisor == 1 else g / call.attrs.divisor
    return x / expand_reduced(where(out == 0, math.inf, out), call) * expand_reduced(share, call)


WIDE_SQUARE = Op(
    "wide_square",
    lambda _, x: result_spec("wide_square", [x], dtypes.float64),
    lower=lambda call: FusionGroup(
        1, (ScalarOp("load", dtypes.float64, (0,)), ScalarOp("mul", dtypes.float64, (0, 0))), (1,)
    ),
)
# They differ in what they save: a variance may be changed in place before backward.
ROOT_OF_SQUARES = Op("root_of_squares", _shapes, forward=_squares, gradients=(_root_vjp,))
SQUARES = Op(
    "squares",
    _shapes,
    forward=_squares,
    gradients=(lambda g, call, x: x * expand_reduced(2 * g / call.attrs.divisor, call),),
)


def _of_squares(x: Tensor, how: Squares, dtype: DType) -> Tensor:
    if x.is_complex():  # its pairs have the same sum of squares
        x, how = view_as_real(x), how._replace(dims=(*how.dims, x.ndim))
        total = _of_squares(x, how, dtype.to_real())
        return total.squeeze(-1) if how.keepdim else total
    result: Tensor = apply(ROOT_OF_SQUARES if how.root else SQUARES, (x,), how)
    return result.to(dtype)


def _var_or_std(
    op: str, input: Tensor, dim: Dims, unbiased: bool, keepdim: bool, correction: float | None
) -> Tensor:
    if isinstance(dim, bool):
        return _var_or_std(op, input, None, dim, keepdim, correction)
    count, x = reduced_count(op, input, dim, input.dtype), input.to(input.dtype.compute)
    centre = (x.sum(dim, True, dtype=dtypes.promote_types(x.dtype, dtypes.float64)) / count).to(
        x.dtype
    )
    divisor = max(count - (unbiased if correction is None else correction), 0)
    how = Squares(axes(op, dim, x), bool(keepdim), divisor, root=op == "std")
    return _of_squares(x - centre, how, input.dtype)


@export(method=True, axis=True)
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _var_or_std("var", input, dim, unbiased, keepdim, correction)


@export(method=True, axis=True)
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _var_or_std("std", input, dim, unbiased, keepdim, correction)


def root(x: Tensor, degree: float) -> Tensor:
    """Return a root whose gradient at 0 is 0."""
    zero = x == 0
    return where(zero, 0, where(zero, 1, x) ** (1 / degree))


def _general_norm(sizes: Tensor, order: float, dim: Dims, keepdim: bool) -> Tensor:
    """Compute a p-norm with the dominant element scaled to 1, so that no power overflows."""
    if not sizes.numel() and order > 0:
        return sizes.sum(dim, keepdim)
    lead = (sizes.detach().amax if order > 0 else sizes.detach().amin)(dim, True)
    scale = where((lead > 0) & (lead < math.inf), lead, 1)
    ratios = sizes / scale
    powers = ratios**order if order > 1 else root(ratios, 1 / order)  # no infinite slope at 0
    total = root(powers.sum(dim, keepdim), order)
    return total * as_shape(where(lead == 0, 0, scale), total.shape)


def _nuclear_norm(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    if len(pair := axes("norm", dim, x)) != 2:
        raise ShapeError(f'norm: p="nuc" needs two dims of {tuple(x.shape)}, but dim is {dim}.')
    total = x.movedim(pair, (-2, -1)).svd().S.sum(-1)
    return total[..., None, None].movedim((-2, -1), pair) if keepdim else total


@export(method=True, axis=True)
@widens_on_gpu
def norm(
    input: Tensor,
    p: float | str | None = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the vector p-norm, or the nuclear norm of matrices."""
    if p == "nuc":
        return _nuclear_norm(input.to(dtype=dtype), dim, keepdim)
    if isinstance(p, str) and p != "fro":
        raise ArgumentError(f'norm: p is a number, "fro" or "nuc", not {p!r}.')
    dtype, order = dtype or input.dtype, 2.0 if p in (None, "fro") else float(p or 0)
    reduced_count("norm", input, dim, dtype)
    x = input.to(dtype.compute)
    if order == 2:
        return _of_squares(x, Squares(axes("norm", dim, x), bool(keepdim), 1, root=True), dtype)
    x, dtype = x.abs() if x.is_complex() else x, dtype.to_real()
    if order == 0:
        return where(x == 0, x * 0, 1).sum(dim, keepdim).to(dtype)
    if math.isinf(order):
        return (x.abs().amax if order > 0 else x.abs().amin)(dim, keepdim).to(dtype)
    if order == 1:
        return x.abs().sum(dim, keepdim).to(dtype)
    return _general_norm(x.abs(), order, dim, keepdim).to(dtype)


@export(method=True, inplace=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Shrink each slice along `dim` whose norm is above `maxnorm`."""
    check_matrices("renorm", input, square=False)
    if not (p > 0 and maxnorm >= 0):
        raise ArgumentError(f"renorm: expected p > 0 and maxnorm >= 0, not {p} and {maxnorm}.")
    axis = axis_of("renorm", dim, input.ndim)
    norms = input.norm(p, [i for i in range(input.ndim) if i != axis], True)
    return input * where(norms > maxnorm, maxnorm / (norms.clamp(min=maxnorm) + 1e-7), 1)
