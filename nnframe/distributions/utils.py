"""Helpers for writing a distribution, as in `torch.distributions.utils`."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

from nnframe.config import finfo
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.creation import empty
from nnframe.ops.registry import RealOperand
from nnframe.ops.shape.diagonals import tril_indices
from nnframe.ops.shape.rearrange import broadcast_tensors

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits",
    "tril_matrix_to_vec", "vec_to_tril_matrix",
]  # fmt: skip

T = TypeVar("T")


class lazy_property(Generic[T]):
    """An attribute that is computed at its first use, with gradients even under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], T]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with using(grad=True):
            return vars(instance).setdefault(self.wrapped.__name__, self.wrapped(instance))


def broadcast_all(*values: RealOperand) -> tuple[Tensor, ...]:
    """Broadcast to tensors of one shape. Numbers take the first tensor's dtype and device."""
    for x in values:
        if not isinstance(x, Tensor | numbers.Real):
            raise ArgumentError(
                f"broadcast_all: expected tensors and numbers, not a {type(x).__name__}. "
                "Convert it with nnframe.tensor."
            )
    like = next((x for x in values if isinstance(x, Tensor)), None)
    fill = (empty(()) if like is None else like).new_full
    tensors = tuple(x if isinstance(x, Tensor) else fill((), x) for x in values)
    return tensors if len({x.shape for x in tensors}) == 1 else broadcast_tensors(*tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities one epsilon away from 0 and 1, so that their logarithms are finite."""
    eps = cached_finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """List the entries on and below the diagonal `diag`, row by row."""
    if not -(n := mat.shape[-1]) <= diag < n:
        raise ArgumentError(f"tril_matrix_to_vec: a matrix of size {n} has no diagonal {diag}.")
    rows, columns = tril_indices(n, n, diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Undo `tril_matrix_to_vec`, with zeros above the diagonal `diag`."""
    n = tril_size(vec.shape[-1], diag)
    rows, columns = tril_indices(n, n, diag, device=vec.device)
    matrix = vec.new_zeros(*vec.shape[:-1], n, n)
    matrix[..., rows, columns] = vec
    return matrix


def tril_size(count: int, diag: int) -> int:
    """Return the size of the matrix that has `count` entries on and below the diagonal `diag`."""
    triangle = count + diag * (diag + 1) * (diag > 0)  # with the two corners that stick out
    side = (math.isqrt(8 * triangle + 1) - 1) // 2
    if side * (side + 1) != 2 * triangle:
        raise ShapeError(f"{count} entries do not fill a matrix up to its diagonal {diag}.")
    return side - diag


def sum_rightmost(x: Tensor, count: int) -> Tensor:
    """Sum over the last `count` dims."""
    return x.sum(tuple(range(-count, 0))) if count else x


_sum_rightmost = sum_rightmost  # the name under which PyTorch programs import it
cached_finfo = functools.cache(finfo)
