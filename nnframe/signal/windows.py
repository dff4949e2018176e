"""Window functions, computed in float64.

A symmetric window suits the design of filters. A periodic one, for spectra, is the symmetric window
of one more point without its last. `hann_window` and its like are periodic unless told otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from nnframe.core import settings
from nnframe.core.device import DeviceLike, resolve
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.ops.checks import check_counts
from nnframe.ops.creation import finish, iota
from nnframe.ops.special_functions.bessel import i0e

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine",
    "general_hamming", "hamming", "hann", "kaiser", "nuttall",
]  # fmt: skip


def _window(
    op: str,
    M: int,
    shape: Callable[[Tensor, float], Tensor],
    *,
    sym: bool = True,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    **flags: Any,
) -> Tensor:
    """Sample a `shape`, which takes the offsets from the middle and half the window's width."""
    check_counts(op, least=0, length=M)
    if not (dtype := dtype or settings.current.default_dtype).is_floating_point:
        raise DTypeError(f"{op}: a window's dtype must be floating-point, not {dtype.name}.")
    places, half = iota(M, resolve(device)).double(), (M - 1 if sym else M) / 2
    return finish((shape(places - half, half) if M > 1 else places + 1).to(dtype), **flags)


def _cosines(op: str, M: int, weights: Iterable[float], **options: Any) -> Tensor:
    def shape(x: Tensor, half: float) -> Tensor:
        terms = (a * (x * (k * math.pi / half)).cos() for k, a in enumerate(weights))
        return sum(terms, x.new_zeros(M))

    return _window(op, M, shape, **options)


def _check_positive(op: str, name: str, value: float) -> None:
    if not value > 0:
        raise ArgumentError(f"{op}: {name} must be positive, not {value}.")


def general_cosine(M: int, *, a: Iterable[float], **options: Any) -> Tensor:
    if not (a := tuple(a)):
        raise ArgumentError("general_cosine: a must hold the weight of at least one cosine.")
    return _cosines("general_cosine", M, a, **options)


def general_hamming(M: int, *, alpha: float = 0.54, **options: Any) -> Tensor:
    return _cosines("general_hamming", M, (alpha, 1 - alpha), **options)


def hamming(M: int, **options: Any) -> Tensor:
    return _cosines("hamming", M, (0.54, 0.46), **options)


def hann(M: int, **options: Any) -> Tensor:
    return _cosines("hann", M, (0.5, 0.5), **options)


def blackman(M: int, **options: Any) -> Tensor:
    return _cosines("blackman", M, (0.42, 0.5, 0.08), **options)


def nuttall(M: int, **options: Any) -> Tensor:
    return _cosines("nuttall", M, (0.3635819, 0.4891775, 0.1365995, 0.0106411), **options)


def bartlett(M: int, **options: Any) -> Tensor:
    return _window("bartlett", M, lambda x, half: 1 - x.abs() / half, **options)


def cosine(M: int, **options: Any) -> Tensor:
    return _window("cosine", M, lambda x, half: (x * math.pi / (2 * half + 1)).cos(), **options)


def gaussian(M: int, *, std: float = 1.0, **options: Any) -> Tensor:
    _check_positive("gaussian", "std", std)
    return _window("gaussian", M, lambda x, half: (-(x / std).square() / 2).exp(), **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    _check_positive("exponential", "tau", tau)
    if sym and center is not None:
        raise ArgumentError(f"exponential: center={center} needs sym=False.")

    def shape(x: Tensor, half: float) -> Tensor:
        return ((x if center is None else x + half - center).abs() / -tau).exp()

    return _window("exponential", M, shape, sym=sym, **options)


def kaiser(M: int, *, beta: float = 12.0, **options: Any) -> Tensor:
    if not beta >= 0:
        raise ArgumentError(f"kaiser: beta must be at least 0, not {beta}.")

    def shape(x: Tensor, half: float) -> Tensor:
        height = beta * (1 - (x / half).square()).clamp(min=0).sqrt()
        return i0e(height) / i0e(x.new_full((M,), beta)) * (height - beta).exp()

    return _window("kaiser", M, shape, **options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return bartlett(window_length, sym=not periodic, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return blackman(window_length, sym=not periodic, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return hann(window_length, sym=not periodic, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    return _cosines("hamming", window_length, (alpha, beta), sym=not periodic, **options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    return kaiser(window_length, beta=beta, sym=not periodic, **options)
