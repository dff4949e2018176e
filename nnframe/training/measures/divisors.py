"""Telling the divisor of a mean, which counts something, from a number that only scales a sum."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.training.measures.terms import Count, Measure, Term


class Verdict(NamedTuple):
    """What the first batch has shown about a Python number that scales a sum."""

    divisor: float
    is_count: bool
    is_certain: bool


Divisors = dict[tuple[str, int], Verdict]  # by the op, and the number's turn in the loss


def is_whole(value: Any) -> bool:
    return not isinstance(value, Tensor) and value >= 0 and float(value).is_integer()


def judged(
    op: str, number: float, shape: Ints, lengths: Collection[int], is_usual: bool
) -> Verdict:
    """Judge the number in `sum / n` or `sum * (1 / n)`, where the sum is over this shape.

    A whole divisor `is_usual` for a count, except in `sum / 2`. Any other number must match the
    summed tensor's size. `lengths` are those of the batch's tensors.
    """
    divisor = number if op == "div" or not number else round(1 / number, 6)
    if divisor > 1 and divisor % 1 <= 1e-4:  # a guard against 0, as in `n + 1e-8`
        divisor = round(divisor)
    sizes, has_one_row = (*shape[:1], math.prod(shape)), shape[:1] == (1,)
    fits = divisor in sizes and (divisor > 2 or is_usual)
    fits |= is_usual and (divisor != 2 or 2 in shape or has_one_row)
    is_size = divisor in (*sizes, *lengths) and not has_one_row
    return Verdict(divisor, fits, is_size if fits else not is_usual and not is_whole(divisor))


def as_count(divisor: Measure) -> Count | None:
    """Return what a divisor counts, seeing through guards against 0 such as `clamp(min=1)`."""
    if any(getattr(term.value, "requires_grad", False) for term in divisor.terms):
        return None
    if isinstance(divisor, Term):
        value = divisor.value
        is_count = isinstance(value, Tensor) or is_whole(value)
        return value if is_count and divisor.kind != "mean" else None
    most = {"add": 1e-4, "clamp_min": 1, "maximum": 1, "where": 1}.get(divisor.function, -1)
    sums = {term.value._storage: term.value for term in divisor.terms if term.kind == "sum"}
    others = [term.value for term in divisor.terms if term.kind != "sum"]
    if len(sums) == 1 and all(not isinstance(x, Tensor) and 0 <= x <= most for x in others):
        return next(iter(sums.values()))  # type: ignore[no-any-return]
    return None
