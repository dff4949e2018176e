"""Signals, images and volumes, which layers take with or without a batch dim."""

from __future__ import annotations

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError

_AXES = {1: "C, L", 2: "C, H, W", 3: "C, D, H, W"}


def as_batch(op: str, input: Tensor, spatial: int) -> Tensor:
    """Return the input as (N, C, ...), with `spatial` dims after the channels."""
    if not isinstance(input, Tensor):
        raise not_a_tensor(op, input)
    if input.ndim == spatial + 2:
        return input
    if input.ndim != spatial + 1:
        raise ShapeError(
            f"{op}: expected an input of shape (N, {_AXES[spatial]}) or ({_AXES[spatial]}), but "
            f"got {tuple(input.shape)}. Add a missing dim with unsqueeze, or reshape it."
        )
    return input.unsqueeze(0)


def like_input(batch: Tensor, input: Tensor) -> Tensor:
    """Undo `as_batch` on a result."""
    return batch if batch.ndim == input.ndim else batch.squeeze(0)
