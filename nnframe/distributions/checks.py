"""Checks of a distribution's parameters."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.ops.assertion import assert_all


def validate(wanted: bool | None, valid: Tensor, rule: str) -> None:
    """Assert that all of `valid` is true, unless the user passed `validate_args=False`."""
    if wanted is not False:
        assert_all(valid, f"{rule}, and some of the values are not.")


def smallest_probability(like: Tensor) -> float:
    """Return how far a probability is kept from 0 and 1, so that its logarithms are finite."""
    return 2.0 ** (-52 if like.dtype.itemsize == 8 else -23)
