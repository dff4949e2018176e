"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from nnframe.core.tensor import Tensor

DECREASE = 1e-4  # the loss must fall by this share of what the first slope promises
FLATNESS = 0.9  # and the slope must shrink to this share of the first


class Point(NamedTuple):
    """The loss and the gradient at a distance `t` along the line."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Return the minimum of the cubic through two points, or else the middle of the bounds."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(mixed * mixed - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + root - mixed) / (b.slope - a.slope + 2 * root)
    except (ZeroDivisionError, ValueError):
        t = math.nan
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, t: float, retries: int, resolution: float
) -> Point:
    """Try `t`, go further until a minimum is enclosed, and then close in on it."""

    def is_too_far(point: Point) -> bool:
        return not point.loss <= start.loss + DECREASE * point.t * start.slope  # or NaN

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -FLATNESS * start.slope

    def by_loss(a: Point, b: Point) -> tuple[Point, Point]:
        return (b, a) if b.loss < a.loss else (a, b)

    last, point = start, probe(t)
    for tried in range(retries):
        if is_too_far(point) or (tried > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        t = _cubic_minimum(last, point, point.t + 0.01 * (point.t - last.t), point.t * 10)
        last, point = point, probe(t)
    else:
        return by_loss(start, point)[0]

    low, high = by_loss(last, point)
    was_near_an_end = False
    for _ in range(tried, retries):
        least, most = sorted((low.t, high.t))
        if most - least < resolution:
            break
        t, margin = _cubic_minimum(low, high, least, most), 0.1 * (most - least)
        is_near_an_end = not least + margin <= t <= most - margin
        if is_near_an_end and (was_near_an_end or t in (least, most)):
            t, is_near_an_end = min(max(t, least + margin), most - margin), False
        point, was_near_an_end = probe(t), is_near_an_end
        if is_too_far(point) or point.loss >= low.loss:
            low, high = by_loss(low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low
