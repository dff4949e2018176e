"""Discrete Fourier transforms."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from nnframe._utils.lazy_import import explain_missing
from nnframe.core import settings
from nnframe.core.device import resolve
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.spec import Ints, axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.complex.fourier import FFT, Fourier
from nnframe.ops.creation import finish, iota
from nnframe.ops.elementwise.define import floating
from nnframe.ops.registry import NAMESPACES, export
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import ints

Sizes = Sequence[int] | int | None
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}  # of a forward transform's scale


def _transform(op: str, x: Tensor, sizes: Sizes, dims: Sizes, norm: str | None) -> Tensor:
    """Run the transform of this name, in which "i" is inverse, "r" real and "h" Hermitian."""
    if not isinstance(x, Tensor):
        raise not_a_tensor(op, x)
    if norm not in _POWERS:
        raise ArgumentError(f'{op}: norm is "backward", "ortho" or "forward", not {norm!r}.')
    prefix = op.partition("fft")[0]
    is_real, from_half = prefix not in ("", "i"), prefix in ("ir", "h")
    if is_real and not from_half and x.is_complex():
        raise DTypeError(f"{op}: expected a real tensor, not {x.dtype.name}. Use fft.")
    dtype = floating(op, [x._spec]).compute
    x = x.to(dtype if is_real and not from_half else dtype.to_complex())
    axes, lengths = _signal(op, x, sizes, dims, from_half)
    for axis, n in zip(axes, (*lengths[:-1], lengths[-1] // 2 + 1 if from_half else lengths[-1])):
        x = _resized(x, axis, n)
    power = 1 - _POWERS[norm] if "i" in prefix else _POWERS[norm]
    how = Fourier(axes, lengths, from_half or prefix == "i", is_real, power)
    result: Tensor = apply(FFT, (x.conj() if prefix == "h" else x,), how)
    return result.conj() if prefix == "ih" else result


def _signal(op: str, x: Tensor, sizes: Sizes, dims: Sizes, from_half: bool) -> tuple[Ints, Ints]:
    """Return the dims to transform, counted from the end, and the signal's length along each."""
    given = None if sizes is None else ints(op, (sizes,))
    last = range(-(x.ndim if given is None else len(given)), 0)
    axes = tuple(
        axis_of(op, d, x.ndim) - x.ndim for d in ints(op, (last if dims is None else dims,))
    )
    if not (x.ndim and axes) or len(set(axes)) < len(axes) or len(given or axes) != len(axes):
        raise ShapeError(
            f"{op}: expected distinct dims of {tuple(x.shape)} and a size for each, but got the "
            f"dims {dims} and the sizes {sizes}."
        )
    natural = [x.shape[axis] for axis in axes]
    natural[-1] = 2 * (natural[-1] - 1) if from_half else natural[-1]
    lengths = tuple(own if n == -1 else n for n, own in zip(given or natural, natural))
    if min(lengths) < 1:
        raise ShapeError(f"{op}: a signal needs at least one point, but its sizes are {lengths}.")
    return axes, lengths


def _resized(x: Tensor, axis: int, size: int) -> Tensor:
    if size <= x.shape[axis]:
        return x if size == x.shape[axis] else x.narrow(axis, 0, size)
    return pad(x, [0, 0] * (-1 - axis) + [0, size - x.shape[axis]])


def _family(stem: str) -> None:
    def along_one(
        input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None
    ) -> Tensor:
        return _transform(stem, input, n, operator.index(dim), norm)

    def along_two(
        input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return _transform(f"{stem}2", input, s, dim, norm)

    def along_any(
        input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None
    ) -> Tensor:
        return _transform(f"{stem}n", input, s, dim, norm)

    for function, suffix in (along_one, ""), (along_two, "2"), (along_any, "n"):
        function.__name__ = stem + suffix
        export(function, only="fft")


for _stem in "fft", "ifft", "rfft", "irfft", "hfft", "ihfft":
    _family(_stem)


def _frequencies(bins: Tensor, n: int, d: float, dtype: Any, flags: dict[str, Any]) -> Tensor:
    return finish((bins.double() / (n * d)).to(dtype or settings.current.default_dtype), **flags)


@export(only="fft")
def fftfreq(
    n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, **flags: Any
) -> Tensor:
    return _frequencies(
        (iota(n, resolve(device)) + n // 2) % max(n, 1) - n // 2, n, d, dtype, flags
    )


@export(only="fft")
def rfftfreq(
    n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, **flags: Any
) -> Tensor:
    return _frequencies(iota(n // 2 + 1, resolve(device)), n, d, dtype, flags)


def _shifted(op: str, x: Tensor, dim: Sizes, sign: int) -> Tensor:
    dims = ints(op, (range(x.ndim) if dim is None else dim,))
    return x.roll([sign * (x.size(d) // 2) for d in dims], dims)


@export(only="fft")
def fftshift(input: Tensor, dim: Sizes = None) -> Tensor:
    return _shifted("fftshift", input, dim, 1)


@export(only="fft")
def ifftshift(input: Tensor, dim: Sizes = None) -> Tensor:
    return _shifted("ifftshift", input, dim, -1)


globals().update(NAMESPACES["fft"])
__all__ = list(NAMESPACES["fft"])
__getattr__ = explain_missing(__name__, __all__)
