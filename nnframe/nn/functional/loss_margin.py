"""Losses that ask for a margin: between scores, between classes, or between embeddings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnframe.core.autocast import widens
from nnframe.core.caching.call_cache import cached
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.activation import stable_logsigmoid
from nnframe.nn.functional.distance import pairwise_distance, widened
from nnframe.nn.functional.loss import (
    binary_cross_entropy_with_logits,
    check_pair,
    in_full_precision,
    reduced,
    reduction_of,
)
from nnframe.nn.functional.loss_classification import check_scores, class_labels
from nnframe.ops.assertion import assert_all
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, as_index, take
from nnframe.ops.pointwise import pointwise

Distance = Callable[[Tensor, Tensor], Tensor]


def _expect_same_dims(op: str, *tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(
            f"{op}: the inputs {', '.join(str(tuple(x.shape)) for x in tensors)} must have "
            "equally many dims, or the wrong pairs would be compared. Use squeeze or unsqueeze."
        )


@cached
@widens
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The target is 1 where the first input should be the larger, and -1 where the second."""
    dtype, (a, b, sign) = widened("margin_ranking_loss", input1, input2, target)
    _expect_same_dims("margin_ranking_loss", input1, input2, target)
    losses = (margin - sign * (a - b)).clamp(min=0)
    return reduced(losses, reduction_of(size_average, reduce, reduction)).to(dtype)


@pointwise
def _hinge_embedding(x: Tensor, target: Tensor, margin: float) -> Tensor:
    return where(target != 1, (margin - x).clamp(min=0), 0) + where(target != -1, x, 0)


@cached
@in_full_precision
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input holds distances, and the target is 1 for a like pair and -1 for an unlike one."""
    check_pair("hinge_embedding_loss", input, target)
    losses = _hinge_embedding(input, target.detach(), margin)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@cached
@widens
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    op = "cosine_embedding_loss"
    dtype, (a, b) = widened(op, input1, input2)
    if a.ndim not in (1, 2) or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ShapeError(
            f"{op}: expected inputs (N, D) with a target (N,), or (D,) with (), but got "
            f"{tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(target.shape)}."
        )
    squares = (a.square().sum(-1) + 1e-12) * (b.square().sum(-1) + 1e-12)
    cosine = (a * b).sum(-1) * squares.rsqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0))
    return reduced(losses, reduction_of(size_average, reduce, reduction)).to(dtype)


def _triplets(
    op: str, x: Tensor, like: Tensor, unlike: Tensor, distance: Distance, margin: float, swap: bool
) -> Tensor:
    if margin <= 0:
        raise ArgumentError(f"{op}: margin must be above 0, not {margin}.")
    near, far = distance(x, like), distance(x, unlike)
    if swap:
        far = far.minimum(distance(like, unlike))
    return (margin + near - far).clamp(min=0)


@cached
@widens
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    op = "triplet_margin_loss"
    dtype, (x, like, unlike) = widened(op, anchor, positive, negative)
    _expect_same_dims(op, anchor, positive, negative)
    losses = _triplets(op, x, like, unlike, partial(pairwise_distance, p=p, eps=eps), margin, swap)
    return reduced(losses, reduction_of(size_average, reduce, reduction)).to(dtype)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    op, distance = "triplet_margin_with_distance_loss", distance_function or pairwise_distance
    _expect_same_dims(op, anchor, positive, negative)
    losses = _triplets(op, anchor, positive, negative, distance, margin, swap)
    return reduced(losses, reduction_of(None, None, reduction))


@pointwise
def _soft_margin(x: Tensor, target: Tensor) -> Tensor:
    return -stable_logsigmoid(x * target)


@cached
@in_full_precision
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    check_pair("soft_margin_loss", input, target)
    return reduced(_soft_margin(input, target), reduction_of(size_average, reduce, reduction))


@cached
@in_full_precision
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    check_pair("multilabel_soft_margin_loss", input, target)
    labels = target.expand(input.shape) if target.ndim <= input.ndim else target
    losses = binary_cross_entropy_with_logits(input, labels, weight, reduction="none")
    return reduced(losses.mean(-1), reduction_of(size_average, reduce, reduction))


@cached
@widens
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    op = "multi_margin_loss"
    check_scores(op, input, target, weight)
    if p not in (1, 2):
        raise ArgumentError(f"{op}: p must be 1 or 2, not {p}.")
    if input.ndim > 2:
        raise ShapeError(f"{op}: expected scores (N, C) or (C,), not {tuple(input.shape)}.")
    classes = input.shape[-1]
    labels = class_labels(op, input, target)
    scores = input.to(input.dtype.compute).reshape(len(labels), classes)
    every = iota(classes, input.device)
    checked = take(every, 0, labels, IndexOptions(op))  # raises for a label that is no class
    right = checked.unsqueeze(1) == every
    shortfalls = (margin - where(right, scores, 0).sum(1, True) + scores).relu()
    losses = where(right, 0, shortfalls if p == 1 else shortfalls.square()).mean(1)
    shares = None if weight is None else take(weight, 0, labels, IndexOptions(op))
    loss = reduced(losses, reduction_of(size_average, reduce, reduction), shares)
    return (loss.view(target.shape) if loss.ndim else loss).to(input.dtype)


@cached
@in_full_precision
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Each row of the target lists its sample's classes, up to the first -1."""
    op = "multilabel_margin_loss"
    if input.ndim > 2 or target.shape != input.shape:
        raise ShapeError(
            f"{op}: expected scores and a target of one shape, (N, C) or (C,), but they are "
            f"{tuple(input.shape)} and {tuple(target.shape)}."
        )
    scores, labels = (x if x.ndim else x.view(1) for x in (input, as_index(op, target)))
    check_scores(op, scores, labels, None)
    classes = scores.shape[-1]
    assert_all((labels >= -1) & (labels < classes), f"{op}: each label must be a class, or -1.")
    is_listed, labels = (labels < 0).cumsum(-1) == 0, labels.clamp(0, classes - 1)
    listings = labels.new_zeros(labels.shape).scatter_add(-1, labels, is_listed.long())
    shortfalls = (1 - scores.unsqueeze(-1) + scores.unsqueeze(-2)).relu()
    pairs = listings.unsqueeze(-1) * (listings == 0).unsqueeze(-2)
    losses = where(pairs > 0, shortfalls * pairs, 0).sum((-2, -1)) / classes
    return reduced(losses, reduction_of(size_average, reduce, reduction))
