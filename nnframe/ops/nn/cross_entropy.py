"""The fused cross-entropy of class labels, which is most models' loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, gather_3d
from nnframe.ops.nn.softmax import log_softmax
from nnframe.ops.shape.views import as_shape


class CrossEntropyOptions(NamedTuple):
    ignore_index: int
    reduction: str


def at_labels(op: str, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """Return each row's score at its label, or 0 where the row is ignored."""
    index = as_shape(where(counted, labels, 0), (len(labels), 1, 1))
    picked = gather_3d(scores.unsqueeze(2), index, IndexOptions(op))
    return where(counted, as_shape(picked, labels.shape), 0)


def weighted_total(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    """Reduce losses whose mean is over `weights`. With no weight at all, the mean is 0."""
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    total = weights.sum()
    return losses.sum() / where(total == 0, 1, total)


def _shapes(criterion: CrossEntropyOptions, logits: Spec, labels: Spec) -> tuple[Spec, Spec]:
    loss = logits.new(labels.shape if criterion.reduction == "none" else ())
    return loss, logits.new((labels.numel + 1, 2), logits.dtype.compute)


def _definition(criterion: CrossEntropyOptions, logits: Tensor, labels: Tensor) -> tuple[Tensor]:
    counted = labels != criterion.ignore_index
    scores = log_softmax(logits, 1, dtype=logits.dtype.compute)
    losses = 0 - at_labels("cross_entropy", scores, labels, counted)
    return (weighted_total(losses, counted, criterion.reduction).to(logits.dtype),)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> tuple[Tensor, None]:
    return apply(CROSS_ENTROPY_GRAD, (grads[0], *saved), call.attrs), None


# The second output holds each row's statistics, for the gradient kernel alone.
CROSS_ENTROPY = Op("cross_entropy", _shapes, definition=_definition, backward=_backward, keeps=(1,))
CROSS_ENTROPY_GRAD = Op("cross_entropy_grad", lambda _, g, logits, *saved: logits.new(logits.shape))
