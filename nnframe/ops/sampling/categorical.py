"""Indices drawn in proportion to weights, with and without replacement."""

from __future__ import annotations

import math

from nnframe.core import dtypes
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.spec import Spec, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.eager import launches_one_by_one
from nnframe.ops.fused import Fused
from nnframe.ops.indexing.search import searchsorted
from nnframe.ops.random import (
    NEXT_UNIFORM,
    Generator,
    draw,
    finer_uniform,
    next_draw,
    state_of,
)
from nnframe.ops.reduce.reduction import Ranked
from nnframe.ops.registry import export


@Fused
def _over_exponential(weights: Tensor, high: Tensor, low: Tensor) -> Tensor:
    wide = weights.double()
    ratios: Tensor = wide / (2.0**-60 - (1 - finer_uniform(high, low)).log())
    return ratios.where((wide >= 0) & (wide < math.inf), math.nan)


def _race(attrs: None, weights: Tensor, state: Tensor) -> Tensor:
    spec = weights._spec.like(dtypes.float32)
    high, low = next_draw(NEXT_UNIFORM, spec, state), next_draw(NEXT_UNIFORM, spec, state)
    result: Tensor = _over_exponential(weights, high, low)
    return result


def _winner(attrs: None, weights: Tensor, state: Tensor) -> list[Tensor]:
    return [*apply(NEXT_RACE, (weights, state), None).max(-1, True)]


def _winner_specs(attrs: None, weights: Spec, state: Spec) -> tuple[Spec, Spec]:
    shape = (*weights.shape[:-1], 1)
    return weights.new(shape, dtypes.float64), weights.new(shape, dtypes.int64)


# The ratios of dense weights, and each row's largest with its index. Like `NEXT_UNIFORM`, they
# advance the state.
NEXT_RACE = Op("next_race", lambda _, x, state: x.like(dtypes.float64), definition=_race)
NEXT_WINNER = Op("next_winner", _winner_specs, definition=_winner)


def exponential_race(weights: Tensor, count: int, generator: Generator | None = None) -> Ranked:
    """Divide weights by Exp(1) noise, and return the `count` largest ratios in each row.

    Each is the largest in proportion to its weight. One that is negative or not finite gives NaN.
    """
    weights, state = weights.detach(), state_of(generator, weights.device)
    is_plain = weights.is_floating_point() and weights.numel() and weights._spec.is_dense(row_major)
    if not (is_plain and launches_one_by_one(weights)):
        ratios = _race(None, weights, state)
    elif count == 1:
        return Ranked(*apply(NEXT_WINNER, (weights, state), None))
    else:
        ratios = apply(NEXT_RACE, (weights, state), None)
    winners: Ranked = ratios.topk(count) if count > 1 else ratios.max(-1, True)
    return winners


def choices(weights: Tensor, count: int, generator: Generator | None = None) -> Tensor:
    """Draw `count` indices for each row of weights, with replacement."""
    if count == 1:  # in fewer launches
        return exponential_race(weights, 1, generator).indices
    ends = weights.double().cumsum(-1)
    points = draw(ends.new_empty(*ends.shape[:-1], count), generator, precise=True)
    return searchsorted(ends[..., :-1], points * ends[..., -1:], right=True)


@Fused
def _can_be_drawn(least: Tensor, most: Tensor) -> Tensor:
    return (least >= 0) & (most > 0) & most.isfinite()


@export(method=True)
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw indices in proportion to the weights along the last axis."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"multinomial: expected 1 or 2 dims of weights, not {tuple(input.shape)}.")
    weights, needed = input.detach(), 1 if replacement else num_samples
    rule = (
        f"multinomial: cannot draw {num_samples} from these weights. They must be finite and "
        f"not negative, with at least {needed} above 0 in each row."
    )
    if num_samples < 1 or needed > weights.shape[-1]:
        raise ArgumentError(rule)
    if replacement and num_samples > 1:
        assert_all(_can_be_drawn(weights.amin(-1), weights.amax(-1)), rule)
        return choices(weights, num_samples, generator)
    winners = exponential_race(weights, num_samples, generator)
    assert_all(winners.values > 0, rule)  # NaN ranks first, and 0 wins only if nothing else is left
    return winners.indices
