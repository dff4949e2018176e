"""Dropout."""

from __future__ import annotations

from nnframe.core.caching.call_cache import cached
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.activation import SELU_ALPHA, SELU_SCALE
from nnframe.ops.checks import same_dtype
from nnframe.ops.elementwise.binary import where
from nnframe.ops.fused import Fused
from nnframe.ops.random import draw


def check_probability(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ArgumentError(f"{op}: the dropout probability must be between 0 and 1, not {p}.")


@Fused
def _mask(uniform: Tensor, p: float, dtype: DType) -> Tensor:
    return (uniform >= p).to(dtype) * (1 / (1 - p) if p < 1 else 0)


def _draws(input: Tensor, whole_axes: int) -> Tensor:
    """Draw uniforms, with one for all of the last `whole_axes` axes."""
    return draw(input.detach()[(..., *[slice(1)] * whole_axes)] if whole_axes else input)


def _drop(input: Tensor, whole_axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    check_probability("dropout", p)
    if not training or p == 0:
        return input
    same_dtype("dropout", input=input._spec)
    mask: Tensor = _mask(_draws(input, whole_axes), p, input.dtype)
    return input.mul_(mask) if inplace else input * mask


@cached
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop(input, 0, p, training, inplace)


@cached
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d: expected (N, C, L) or (C, L), not {tuple(input.shape)}.")
    return _drop(input, 1, p, training, inplace)


@cached
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return _drop(input, max(input.ndim - 2, 0), p, training, inplace)


@cached
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return _drop(input, max(input.ndim - (2 if input.ndim == 5 else 1), 0), p, training, inplace)


def _saturate(input: Tensor, whole_axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    """Drop to SELU's lower limit, and restore a mean of 0 and a variance of 1 (Klambauer, 2017)."""
    check_probability("alpha_dropout", p)
    if not training or p == 0:
        return input
    same_dtype("alpha_dropout", input=input._spec)
    limit = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * limit**2)) ** -0.5 if p < 1 else 0
    result = (where(_draws(input, whole_axes) >= p, input, limit) - p * limit) * scale
    return input.copy_(result) if inplace else result


@cached
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    return _saturate(input, 0, p, training, inplace)


@cached
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    return _saturate(input, max(input.ndim - 2, 0), p, training, inplace)
