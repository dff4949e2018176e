"""Losses whose input describes a distribution: divergence, and Poisson and Gaussian likelihood."""

from __future__ import annotations

import math

from nnframe.core.caching.call_cache import cached
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.loss import check_pair, in_full_precision, reduced, reduction_of
from nnframe.ops.assertion import assert_all
from nnframe.ops.elementwise.binary import where
from nnframe.ops.pointwise import pointwise


def divergence_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return the reduction's name as `reduction_of` does, and accept "batchmean" too."""
    if reduction == "batchmean" and size_average is None and reduce is None:
        return reduction
    return reduction_of(size_average, reduce, reduction)


@pointwise
def _kl_div(x: Tensor, target: Tensor, log_target: bool) -> Tensor:
    if log_target:
        return target.exp() * where(target == -math.inf, 0, target - x)
    return target * where(target == 0, 0, where(target == 0, 1, target).log() - x)


@cached
@in_full_precision
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The input holds log-probabilities. Where the target's probability is 0, so is the loss."""
    check_pair("kl_div", input, target)
    reduction = divergence_reduction(size_average, reduce, reduction)
    losses = _kl_div(input, target, log_target)
    if reduction != "batchmean":
        return reduced(losses, reduction)
    return losses.sum() / math.prod(input.shape[:1])


@pointwise
def _poisson_nll(x: Tensor, count: Tensor, log_input: bool, full: bool, eps: float) -> Tensor:
    losses = x.exp() - count * x if log_input else x - count * (x + eps).log()
    if not full:
        return losses
    n = count.clamp(min=1)
    stirling = n * n.log() - n + (2 * math.pi * n).log() / 2  # about log n!
    return losses + where(count > 1, stirling, 0)


@cached
@in_full_precision
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    check_pair("poisson_nll_loss", input, target)
    losses = _poisson_nll(input, target, log_input, full, eps)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@pointwise
def _gaussian_nll(x: Tensor, target: Tensor, var: Tensor, full: bool, eps: float) -> Tensor:
    var = where(var < eps, var - var.detach() + eps, var)  # raised to eps, but still trained
    return (var.log() + (x - target).square() / var + full * math.log(2 * math.pi)) / 2


@cached
@in_full_precision
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Entries of `var` below `eps` count as `eps`, and negative ones are refused."""
    op = "gaussian_nll_loss"
    check_pair(op, input, target)
    if not isinstance(var, Tensor):
        if var < 0:
            raise ArgumentError(f"{op}: var must be at least 0, not {var}.")
        var = input.new_full(input.shape, var)
    elif var.shape == input.shape[:-1] != input.shape:
        var = var.unsqueeze(-1)
    if var.ndim != input.ndim or any(n not in (1, m) for n, m in zip(var.shape, input.shape)):
        raise ShapeError(
            f"{op}: var is {tuple(var.shape)}, but must have the input's shape "
            f"{tuple(input.shape)}, with 1 for a dim that it shares or without the last."
        )
    assert_all(~(var < 0), f"{op}: var must be at least 0, but has negative entries.")
    return reduced(
        _gaussian_nll(input, target, var, full, eps), reduction_of(None, None, reduction)
    )
