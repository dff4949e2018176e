"""Counts, moments and order statistics, with and without NaN."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from nnframe.core import dtypes
from nnframe.core.autocast import widens_on_cpu
from nnframe.core.dispatch import apply
from nnframe.core.dtypes import DType
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, OutOfRangeError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import same_dtype
from nnframe.ops.elementwise.binary import where
from nnframe.ops.io.interop import as_tensor
from nnframe.ops.reduce.norms import std, var
from nnframe.ops.reduce.reduction import Dims, Ranked, mean
from nnframe.ops.registry import export


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


@export(method=True, axis=True)
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    return Extremes(input.amin(dim, keepdim), input.amax(dim, keepdim))


@export(method=True, axis=True)
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return (input != 0).sum(dim)


@export(method=True, axis=True)
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@export(method=True, axis=True)
def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    dtype = dtype or input.dtype
    same_dtype("nanmean", input=input._spec.like(dtype))
    total = nansum(input, dim, keepdim, dtype=dtype.compute)
    return (total / (input == input).sum(dim, keepdim)).to(dtype)


@export(axis=True)
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    center = mean(input, None if isinstance(dim, bool) else dim, keepdim)
    return var(input, dim, unbiased, keepdim, **options), center


@export(axis=True)
def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    center = mean(input, None if isinstance(dim, bool) else dim, keepdim)
    return std(input, dim, unbiased, keepdim, **options), center


def _observation_weights(name: str, given: Tensor | None, x: Tensor) -> Tensor:
    if given is None:
        return x.new_ones(x.shape[1], dtype=x.dtype.to_real())
    if given.shape != x.shape[1:]:
        raise ShapeError(
            f"cov: {x.shape[1]} observations need as many {name}, not {tuple(given.shape)}."
        )
    assert_all(given >= 0, f"cov: {name} cannot be negative.")
    return given.to(x.dtype.to_real())


@export(method=True)
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Return the covariance matrix of the rows, each of which is a variable.

    `fweights` says how often each observation was made, and `aweights` how reliable it is.
    """
    if input.ndim > 2:
        raise ShapeError(f"cov: expected at most 2 dims, but the input is {tuple(input.shape)}.")
    x = input * 1.0 if input.ndim == 2 else input.reshape(1, -1) * 1.0
    wide = x.to(x.dtype.compute)  # the sums of products can overflow half precision
    if fweights is None and aweights is None:
        wide = wide - wide.mean(1, True)
        return (wide @ wide.adjoint() / max(x.shape[1] - correction, 0)).squeeze().to(x.dtype)
    reliability = _observation_weights("aweights", aweights, wide)
    weights = _observation_weights("fweights", fweights, wide) * reliability
    total = weights.sum()
    wide = wide - (wide * weights).sum(1, True) / total
    freedom = total - correction * (weights * reliability).sum() / total
    return (wide * weights @ wide.adjoint() / freedom.clamp(min=0)).squeeze().to(x.dtype)


@export(method=True)
def corrcoef(input: Tensor) -> Tensor:
    c = cov(input)
    if not c.ndim:
        return c / c
    scale = c.diagonal().rsqrt()
    return (c * scale * scale[:, None]).clamp(-1, 1)


def _at_rank(op: str, input: Tensor, dim: int, keepdim: bool, rank: Tensor | int) -> Ranked:
    if input.ndim and not input.size(dim):
        raise ShapeError(f"{op}: there is no {op} of nothing (shape {tuple(input.shape)}).")
    order = input.argsort(dim)
    indices = order.gather(dim, order.amin(dim, True) + rank)
    both = (input.gather(dim, indices), indices)
    return Ranked(*(both if keepdim else (x.squeeze(dim) for x in both)))


@export(method=True, axis=True)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Ranked:
    size = input.size(dim) if input.ndim else 1
    if not 1 <= k <= size:
        raise OutOfRangeError(f"kthvalue: k is {k}, but must be from 1 to {size}, the dim's size.")
    return _at_rank("kthvalue", input, dim, keepdim, k - 1)


def _whole_median_vjp(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    ties = (x == out) | (x.isnan() & out.isnan())
    return where(ties, (g.to(g.dtype.compute) / ties.sum()).to(g.dtype), 0)


# The median of all elements, whose ties share the gradient. Its attribute is the function's name.
WHOLE_MEDIAN = Op(
    "median",
    lambda op, x: x.new(()),
    forward=lambda op, x: _median(op, x.flatten(), 0, False).values.clone(),
    gradients=(_whole_median_vjp,),
)


def _median(op: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None and not input.numel() and input.is_floating_point():
        return input.mean()  # NaN
    if dim is None:
        return apply(WHOLE_MEDIAN, (input,), op)
    numbers, size = (input == input).sum(dim, True), input.size(dim) if input.ndim else 1
    rank = (numbers - 1).clamp(min=0) // 2  # NaN sorts last
    return _at_rank(
        op, input, dim, keepdim, where(numbers < size, numbers, rank) if op == "median" else rank
    )


@export(method=True, axis=True)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the lower of the two middle values, and along a dim its index too."""
    return _median("median", input, dim, keepdim)


@export(method=True, axis=True)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median("nanmedian", input, dim, keepdim)


def _quantile(op: str, input: Tensor, q: Any, dim: int | None, keepdim: bool, how: str) -> Tensor:
    same_dtype(op, input=input._spec)
    q = as_tensor(q, dtypes.float64) if isinstance(q, list | tuple) else q
    if how not in ("linear", "midpoint", "lower", "higher", "nearest"):
        raise ArgumentError(
            f"{op}: interpolation is linear, lower, higher, midpoint or nearest, not {how!r}."
        )
    if not input.numel() or (q.ndim > 1 if isinstance(q, Tensor) else not 0 <= q <= 1):
        raise ArgumentError(
            f"{op}: expected some elements, and a number or a vector q from 0 to 1, but the input "
            f"is {tuple(input.shape)} and q is {q._spec if isinstance(q, Tensor) else q}."
        )
    shares = (
        q.to(input.device).double()
        if isinstance(q, Tensor)
        else input.new_full((), q, dtype=dtypes.float64)
    )
    if isinstance(q, Tensor):
        assert_all((q >= 0) & (q <= 1), f"{op}: each q must lie between 0 and 1.")
    x = (input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)).sort().values
    numbers = (x == x).sum(-1, True)
    ranks = shares.flatten() * (numbers - 1).clamp(min=0)
    if how in ("lower", "higher", "nearest"):
        ranks = {"lower": ranks.floor, "higher": ranks.ceil, "nearest": ranks.round}[how]()
    below, above = (x.gather(-1, rank.long()) for rank in (ranks.floor(), ranks.ceil()))
    weight = 0.5 if how == "midpoint" else ranks.frac().to(x.dtype)
    result = below.lerp(above, weight) if how in ("linear", "midpoint") else below
    if op == "quantile":
        result = where(numbers < x.shape[-1], math.nan, result)
    result = result.movedim(-1, 0)
    if keepdim:
        kept = [
            1 if dim is None or axis == dim % input.ndim else n
            for axis, n in enumerate(input.shape)
        ]
        result = result.reshape(len(result), *kept)
    return result if shares.ndim else result[0]


@export(method=True, axis=True)
@widens_on_cpu
def quantile(
    input: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@export(method=True, axis=True)
@widens_on_cpu
def nanquantile(
    input: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


@export(method=True, axis=True)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Ranked:
    """Return the least of the most frequent values, and its last index."""
    if not input.ndim:
        return Ranked(input.clone(), input.new_zeros((), dtype=dtypes.int64))
    if not input.size(dim):
        raise OutOfRangeError(f"mode: dim {dim} of {tuple(input.shape)} has no elements.")
    ordered, places = input.detach().sort(dim)
    runs = (ordered != ordered.roll(1, dim)).cumsum(dim)  # equal values share a number
    runs = runs - runs.narrow(dim, 0, 1)
    counts = runs.new_zeros(runs.shape).scatter_add_(dim, runs, runs.new_ones(runs.shape))
    last = counts.cumsum(dim).gather(dim, counts.argmax(dim, True)) - 1
    both = input.gather(dim, indices := places.gather(dim, last)), indices
    return Ranked(*(both if keepdim else (x.squeeze(dim) for x in both)))
