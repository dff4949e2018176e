"""What all losses share, and those that compare an input with a target element by element."""

from __future__ import annotations

import functools
import inspect
from typing import Any, cast

from nnframe.compiler.recorded import Recorded
from nnframe.core.autocast import F, widens
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.dtypes import HALVES
from nnframe.core.op import Op
from nnframe.core.spec import broadcasts_to
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.nn.functional.activation import stable_logsigmoid
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import same_dtype
from nnframe.ops.elementwise.binary import sub, where
from nnframe.ops.elementwise.define import floating, result_spec
from nnframe.ops.pointwise import pointwise


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in HALVES


def in_full_precision(loss: F) -> F:
    """Run a loss on float32 copies of its half-precision arguments.

    In float16 a term, a sum of weights, or one term's share of the gradient can be out of range
    where the loss and its gradient are not. The result has the promoted dtype of the tensors other
    than weights, which is float32 under `autocast`.
    """
    signature = inspect.signature(loss)

    @functools.wraps(loss)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_is_half, (*args, *kwargs.values()))):
            return loss(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        result = loss(**{name: x.float() if _is_half(x) else x for name, x in given.items()})
        compared = (x for name, x in given.items() if not name.endswith("weight"))
        return result.to(
            floating(loss.__name__, [x._spec for x in compared if isinstance(x, Tensor)])
        )

    return widens(cast(F, call))


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return the reduction's name. PyTorch's two older flags win where either is given."""
    if size_average is not None or reduce is not None:
        if isinstance(size_average, Tensor) or isinstance(reduce, Tensor):
            raise DTypeError("a loss class takes options. Make it first: nn.MSELoss()(x, y).")
        return "none" if reduce == 0 else "sum" if size_average == 0 else "mean"
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentError(f'reduction must be "none", "mean" or "sum", not {reduction!r}.')
    return reduction


def reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    if weight is not None:
        if not isinstance(weight, Tensor):
            raise not_a_tensor("a loss's weight", weight)
        losses = losses * weight.to(losses.dtype).expand(losses.shape)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def check_pair(op: str, input: Tensor, target: Tensor, broadcasts: bool = True) -> None:
    """Check an input and its target. Only the target may broadcast, and only if `broadcasts`."""
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        raise not_a_tensor(op, input, target)
    same_dtype(op, input=input._spec)
    if input.shape == target.shape:
        return
    shapes = f"{op}: the input is {tuple(input.shape)} but the target is {tuple(target.shape)}"
    if not broadcasts_to(target.shape, (*[1] * (target.ndim - input.ndim), *input.shape)):
        raise ShapeError(
            f"{shapes}, and broadcasting them would compare the wrong pairs. "
            "Use squeeze, unsqueeze or view_as."
        )
    if not broadcasts:
        raise ShapeError(f"{shapes}, and they must agree. Use view_as or expand_as.")


def _regression(losses: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
    if weight is not None and reduction == "mean":
        return reduced(losses, "sum", weight) / weight.expand(losses.shape).sum()
    return reduced(losses, reduction, weight)


@cached
@in_full_precision
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    check_pair("mse_loss", input, target)
    return _regression(
        (input - target).square(), reduction_of(size_average, reduce, reduction), weight
    )


@cached
@in_full_precision
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    check_pair("l1_loss", input, target)
    return _regression(
        (input - target).abs(), reduction_of(size_average, reduce, reduction), weight
    )


def _logs(p: Tensor) -> tuple[Tensor, Tensor]:
    """Return log p and log (1 - p), clamped so that a certain mistake has a finite loss."""
    return p.log().clamp(min=-100), (-p).log1p().clamp(min=-100)


@Recorded
def _binary_entropy(attrs: None, p: Tensor, target: Tensor) -> Tensor:
    rule = "binary_cross_entropy: the {} must lie between 0 and 1. {}".format
    valid_input, valid_target = (x.clamp(0, 1) == x for x in (p, target))
    assert_all(valid_input, rule("input", "For logits, use binary_cross_entropy_with_logits."))
    assert_all(valid_target, rule("target", "Scale it, as by dividing pixels by 255."))
    yes, no = _logs(p)
    return (target - 1) * no - target * yes


BINARY_ENTROPY = Op(
    "binary_cross_entropy",
    lambda attrs, p, target: result_spec("binary_cross_entropy", (p, target), p.dtype),
    forward=_binary_entropy,
    operands="p target -> out",
    gradients=(
        lambda g, p, target: g * (p - target) / (p * (1 - p)).clamp(min=1e-12),
        lambda g, p: -g * sub(*_logs(p)),
    ),
)


@cached
@in_full_precision
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    check_pair("binary_cross_entropy", input, target, broadcasts=False)
    losses = apply(BINARY_ENTROPY, (input, target.to(input.dtype)))
    return reduced(losses, reduction_of(size_average, reduce, reduction), weight)


@pointwise
def _binary_entropy_of_logits(x: Tensor, target: Tensor, positive: Tensor | float) -> Tensor:
    return (target - 1) * stable_logsigmoid(-x) - target * positive * stable_logsigmoid(x)


@cached
@in_full_precision
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    check_pair("binary_cross_entropy_with_logits", input, target, broadcasts=False)
    if pos_weight is not None and not isinstance(pos_weight, Tensor):
        raise not_a_tensor("binary_cross_entropy_with_logits's pos_weight", pos_weight)
    positive = 1 if pos_weight is None else pos_weight.to(input).expand(input.shape)
    losses = _binary_entropy_of_logits(input, target, positive)
    return reduced(losses, reduction_of(size_average, reduce, reduction), weight)


@pointwise
def _huber(x: Tensor, target: Tensor, delta: float, scale: float) -> Tensor:
    error = x - target
    return scale * where(error.abs() < delta, error.square() / 2, delta * (error.abs() - delta / 2))


@cached
@in_full_precision
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    check_pair("huber_loss", input, target)
    if delta <= 0:
        raise ArgumentError(f"huber_loss: delta must be above 0, not {delta}.")
    return reduced(_huber(input, target, delta, 1), reduction_of(None, None, reduction), weight)


@cached
@in_full_precision
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    check_pair("smooth_l1_loss", input, target)
    if beta < 0:
        raise ArgumentError(f"smooth_l1_loss: beta must be at least 0, not {beta}.")
    losses = _huber(input, target, beta, 1 / beta) if beta else (input - target).abs()
    return reduced(losses, reduction_of(size_average, reduce, reduction))
