"""Connectionist temporal classification (Graves et al., 2006), by its forward recursion.

A target of S labels has 2S + 1 states: its labels, with a blank before, between and after them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.autocast import widens
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.loss import reduced, reduction_of
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import same_dtype
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, as_index, take
from nnframe.ops.io.interop import as_tensor
from nnframe.ops.nn.ctc import CTC, NEVER, log_sum
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.pad import pad

Lengths = Tensor | Sequence[int]
_OP = "ctc_loss"


def _lengths(name: str, given: Lengths, most: int, scores: Tensor) -> Tensor:
    """Return a length for each row, on the scores' device. A gather checks their range."""
    lengths = as_index(_OP, as_tensor(given, device=scores.device)).flatten()
    if len(lengths) != scores.shape[1]:
        raise ShapeError(
            f"{_OP}: the batch, dim 1 of log_probs, has {scores.shape[1]} rows, but {name} has "
            f"{len(lengths)}. Time comes first: transpose a batch-first input."
        )
    return take(iota(most + 1, scores.device), 0, lengths, IndexOptions(f"{_OP}: {name}"))


def _as_rows(targets: Tensor, lengths: Tensor, width: int) -> Tensor:
    """Split concatenated targets into padded rows."""
    starts, columns = (lengths.cumsum(0) - lengths).unsqueeze(1), iota(width, lengths.device)
    assert_all(lengths.sum() == len(targets), f"{_OP}: joined targets must total target_lengths.")
    places = where(columns < lengths.unsqueeze(1), starts + columns, 0)
    return take(targets, 0, places, IndexOptions(f"{_OP}: targets"))


def _log_likelihood(
    scores: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    (_, batch, classes), count = scores.shape, 2 * labels.shape[1] + 1
    states = labels.new_full((batch, count), blank)
    states[:, 1::2] = where(iota(labels.shape[1], labels.device) < lengths[:, None], labels, blank)
    states = take(iota(classes, states.device), 0, states, IndexOptions(_OP))  # checks the labels
    emitted = scores.gather(2, states.expand(len(scores), -1, -1)).clamp(min=NEVER)
    # A path may skip a blank only between two labels that differ.
    barrier = (states == pad(states, (2, 0), value=blank)[:, :count]).to(scores.dtype) * NEVER
    alphas = apply(CTC, (emitted, barrier))
    last = alphas.gather(0, frames.view(1, batch, 1).expand(1, -1, count + 2))[0]
    return log_sum(*last.gather(1, stack([2 * lengths + 1, 2 * lengths + 2], 1)).unbind(1))


@cached
@widens
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """`log_probs` is (T, N, C) or (T, C), and `targets` is padded rows or the rows joined.

    As in PyTorch, the gradient is the one for logits: it is right once it has passed back through
    `log_softmax`. A row with no possible alignment has the gradient 0.
    """
    if not isinstance(log_probs, Tensor):
        raise not_a_tensor(_OP, log_probs)
    same_dtype(_OP, log_probs=log_probs._spec)
    reduction, labels = reduction_of(None, None, reduction), as_index(_OP, targets)
    scores = log_probs.unsqueeze(1) if log_probs.ndim == 2 else log_probs
    if scores.ndim != 3 or not labels.ndim or labels.shape[:-1] not in ((), scores.shape[1:2]):
        raise ShapeError(
            f"{_OP}: expected log_probs (T, N, C), and targets (N, S) or joined in one vector, "
            f"but got {tuple(log_probs.shape)} and {tuple(targets.shape)}. Time comes first."
        )
    if not 0 <= blank < scores.shape[2]:
        raise ArgumentError(f"{_OP}: blank={blank} is not one of the {scores.shape[2]} classes.")
    scores, labels = scores.to(scores.dtype.compute), labels.to(scores.device)
    frames = _lengths("input_lengths", input_lengths, len(scores), scores)
    lengths = _lengths("target_lengths", target_lengths, labels.shape[-1], scores)
    width = min(labels.shape[-1], len(scores) + 1)  # any longer target is as impossible as this
    rows = labels.unsqueeze(0) if log_probs.ndim == 2 and labels.ndim == 1 else labels
    labels = _as_rows(rows, lengths, width) if rows.ndim == 1 else rows[:, :width]

    counted = iota(len(scores), scores.device).view(-1, 1, 1) < frames.unsqueeze(1)
    scores = where(counted, scores, NEVER)
    likelihood = _log_likelihood(scores, labels, frames, lengths.clamp(max=width), blank)
    mass = scores.exp().sum((0, 2))  # adds nothing, but its gradient is the softmax's share
    losses = mass - mass.detach() - likelihood
    losses = where(likelihood < NEVER / 2, 0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        losses = losses / lengths.clamp(min=1)
    return reduced(losses.squeeze(0) if log_probs.ndim == 2 else losses, reduction).to(
        log_probs.dtype
    )
