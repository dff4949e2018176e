"""Running sums, products and extremes along an axis, and differences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widens_on_gpu
from nnframe.core.dispatch import apply
from nnframe.core.dtypes import DType
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import axis_of
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.checks import check_counts
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import mul, where
from nnframe.ops.elementwise.special import logaddexp
from nnframe.ops.indexing.gather_scatter import collapse_around
from nnframe.ops.reduce.reduction import Ranked
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat
from nnframe.ops.shape.views import as_shape


def _reference(call: Call, x: Array) -> Array:
    order = np.s_[:, :: -1 if call.attrs else 1]
    return np.cumsum(x[order], 1, np.float64 if x.dtype.kind == "f" else np.int64)[order]


# Along the middle of three axes, in a compute type, and backwards if its attribute says so.
CUMSUM: Op = Op(
    "cumsum",
    lambda backwards, x: x.new(x.shape),
    _reference,
    gradients=(lambda g, call: apply(CUMSUM, (g,), not call.attrs),),
)


def _result_type(input: Tensor, dtype: DType | None) -> DType:
    return dtype or (input.dtype if input.dtype.is_inexact else dtypes.int64)


@export(method=True, inplace=True, axis=True)
@widens_on_gpu
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    dtype = _result_type(input, dtype)
    shape = collapse_around(input.shape, axis_of("cumsum", dim, input.ndim))
    sums = apply(CUMSUM, (as_shape(input.to(dtype).to(dtype.compute), shape),), False)
    return as_shape(sums, input.shape).to(dtype)


def _hillis_steele(
    op: str, x: Tensor, dim: int, join: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Compute an associative prefix scan in log2(n) passes that autograd can follow."""
    axis, span, x = axis_of(op, dim, x.ndim), 1, x.clone()
    while x.ndim and (rest := x.shape[axis] - span) > 0:
        joined = join(x.narrow(axis, 0, rest), x.narrow(axis, span, rest))
        x, span = cat([x.narrow(axis, 0, span), joined], axis), 2 * span
    return x


@export(method=True, inplace=True, axis=True)
@widens_on_gpu
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    dtype = _result_type(input, dtype)
    return _hillis_steele("cumprod", input.to(dtype).to(dtype.compute), dim, mul).to(dtype)


@export(method=True, axis=True)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    x = input * 1.0
    return _hillis_steele("logcumsumexp", x.to(x.dtype.compute), dim, logaddexp).to(x.dtype)


def _cumulative_extreme(
    op: str, input: Tensor, dim: int, join: Callable[[Tensor, Tensor], Tensor]
) -> Ranked:
    x = input.detach().transpose(dim, -1)
    leads = (x == _hillis_steele(op, x, -1, join)) | x.isnan()
    places = where(leads, iota(x.shape[-1], x.device) if x.ndim else 0, 0)
    indices = _hillis_steele(op, places, -1, Tensor.maximum).transpose(dim, -1)
    return Ranked(input.gather(dim, indices), indices)


@export(method=True, axis=True)
def cummax(input: Tensor, dim: int) -> Ranked:
    return _cumulative_extreme("cummax", input, dim, Tensor.maximum)


@export(method=True, axis=True)
def cummin(input: Tensor, dim: int) -> Ranked:
    return _cumulative_extreme("cummin", input, dim, Tensor.minimum)


@export(method=True, axis=True)
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    check_counts("diff", least=0, n=n)
    x = cat([part for part in (prepend, input, append) if part is not None], dim) if n else input
    for _ in range(min(n, x.size(dim))):
        later, earlier = (x.narrow(dim, start, x.size(dim) - 1) for start in (1, 0))
        x = later ^ earlier if x.dtype is dtypes.bool_ else later - earlier
    return x if n else x.clone()


def doubled_trapezoids(op: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """Return twice the area between each two points, along the last dim."""
    y = y.movedim(dim, -1)
    widths: Tensor | float = 1.0 if dx is None else dx
    if x is not None:
        places = x if x.ndim == 1 else x.movedim(dim, -1)
        if dx is not None or places.shape[-1] != y.shape[-1]:
            raise ArgumentError(
                f"{op}: pass either dx, or an x for each of the {y.shape[-1]} points. "
                f"They are {dx} and {tuple(x.shape)}."
            )
        widths = diff(places)
    return (y[..., 1:] + y[..., :-1]) * widths


@export(aliases="trapz", axis=True)
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    return doubled_trapezoids("trapezoid", y, x, dx, dim).sum(-1) / 2
