"""Losses over classes: cross-entropy and negative log-likelihood."""

from __future__ import annotations

import math
import operator

from nnframe.core import dtypes
from nnframe.core.autocast import widens
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError, refuse
from nnframe.nn.functional.loss import reduced, reduction_of
from nnframe.ops.check_sites import note_site
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, take
from nnframe.ops.linalg.matmul import linear
from nnframe.ops.nn.cross_entropy import (
    CROSS_ENTROPY,
    CrossEntropyOptions,
    at_labels,
    weighted_total,
)
from nnframe.ops.shape.views import as_shape


def _positions(scores: Tensor) -> tuple[int, ...]:
    """Return the shape of the labels for scores of shape (C,), (N, C) or (N, C, ...)."""
    return (scores.shape[0], *scores.shape[2:]) if scores.ndim > 1 else ()


def _rows(scores: Tensor) -> Tensor:
    if scores.ndim == 2:
        return scores
    last = scores.movedim(1, -1) if scores.ndim > 2 else scores
    return as_shape(last, (math.prod(last.shape[:-1]), last.shape[-1]))


def check_scores(op: str, input: Tensor, target: Tensor, weight: Tensor | None) -> None:
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        raise not_a_tensor(op, input, target)
    if weight is not None and not isinstance(weight, Tensor):
        raise not_a_tensor(f"{op}'s weight", weight)
    if not input.is_floating_point():
        raise DTypeError(
            f"{op}: the scores must be floating-point, not {input.dtype.name}. "
            "They come first, and the labels second."
        )
    if not input.ndim:
        raise ShapeError(f"{op}: expected scores of shape (C,), (N, C) or (N, C, ...), not ().")
    classes = input.shape[min(input.ndim - 1, 1)]
    if weight is not None and weight.shape != (classes,):
        raise ShapeError(
            f"{op}: {classes} classes need {classes} weights, not {tuple(weight.shape)}."
        )


def class_labels(op: str, input: Tensor, target: Tensor) -> Tensor:
    if target.dtype.kind is not dtypes.Kind.INT:
        raise DTypeError(
            f"{op}: class labels must be integers, but the target {tuple(target.shape)} is "
            f"{target.dtype.name}. Call .long() on it."
        )
    if target.shape != _positions(input) and (input.ndim, target.shape) != (1, (1,)):
        raise ShapeError(
            f"{op}: scores of shape {tuple(input.shape)} need labels of shape {_positions(input)}, "
            f"but they are {tuple(target.shape)}. The classes go in dim 1 of the scores; "
            "squeeze, flatten or transpose to match."
        )
    return as_shape(target.long(), (target.numel(),))


def _from_log_probabilities(
    op: str,
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    criterion: CrossEntropyOptions,
    smoothing: float = 0,
) -> Tensor:
    counted = labels != criterion.ignore_index
    losses, shares = 0 - at_labels(op, scores, labels, counted), counted
    if weight is not None:
        weight = weight.to(scores.dtype)  # their sum can be out of half precision's range
        shares = take(weight, 0, where(counted, labels, 0), IndexOptions(op)) * counted
        losses = losses * shares
    if smoothing:
        spread = (scores if weight is None else scores * weight).mean(1)
        losses = losses * (1 - smoothing) - where(counted, spread, 0) * smoothing
    return weighted_total(losses, shares, criterion.reduction)


def _soft(scores: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    target = target.to(target.dtype.compute)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / scores.shape[1]
    masked = (target == 0) & (scores == -math.inf)  # 0 * -inf counts as 0
    terms: Tensor = where(masked, 0, scores) * (target if weight is None else target * weight)
    return 0 - terms.sum(1)


@cached
@widens
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    op = "nll_loss"
    criterion = CrossEntropyOptions(
        operator.index(ignore_index), reduction_of(size_average, reduce, reduction)
    )
    check_scores(op, input, target, weight)
    scores = _rows(input).to(input.dtype.compute)
    loss = _from_log_probabilities(op, scores, class_labels(op, input, target), weight, criterion)
    return (as_shape(loss, _positions(input)) if loss.ndim else loss).to(input.dtype)


@cached
@widens
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Take labels, or probabilities in the input's shape. If all are ignored, the loss is 0."""
    op = "cross_entropy"
    criterion = CrossEntropyOptions(
        operator.index(ignore_index), reduction_of(size_average, reduce, reduction)
    )
    check_scores(op, input, target, weight)
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(
            f"{op}: label_smoothing must be between 0 and 1, not {label_smoothing}."
        )
    logits, wide = _rows(input), input.dtype.compute
    if target.shape == input.shape and target.is_floating_point():
        losses = _soft(logits.log_softmax(1, wide), _rows(target), weight, label_smoothing)
        loss = reduced(losses, criterion.reduction).to(input.dtype)
    elif weight is None and not label_smoothing:
        note_site((op, logits.shape[1]), logits)
        loss = apply(CROSS_ENTROPY, (logits, class_labels(op, input, target)), criterion)[0]
    else:
        scores, labels = logits.log_softmax(1, wide), class_labels(op, input, target)
        loss = _from_log_probabilities(op, scores, labels, weight, criterion, label_smoothing).to(
            input.dtype
        )
    return as_shape(loss, _positions(input)) if loss.ndim else loss


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    """Return the cross-entropy of a linear layer's scores, whose weight is (C, ..., features)."""
    op, classes = "linear_cross_entropy", linear_weight.shape[:-1]
    refuse(op, options=options is not None)
    if input.ndim not in (1, 2) or not classes or input.shape[-1] != linear_weight.shape[-1]:
        raise ShapeError(
            f"{op}: expected an input (N, F) or (F,) and a weight (C, ..., F), but they are "
            f"{tuple(input.shape)} and {tuple(linear_weight.shape)}."
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    scores = linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, classes)
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)
