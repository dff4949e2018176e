"""Checks of a distribution's parameters."""

from __future__ import annotations

from nnframe.core.mode import mode
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError


def validate(wanted: bool | None, valid: Tensor, rule: str) -> None:
    """It reads a value, so it is left out while tracing."""
    if wanted is not False and mode.recorder is None and not valid.all():
        raise ArgumentError(f"{rule}, and {int((~valid).sum())} of the values are not.")


def smallest_probability(like: Tensor) -> float:
    """How far a probability is kept from 0 and 1, so that its logarithms are finite."""
    return 2.0 ** (-52 if like.dtype.itemsize == 8 else -23)
