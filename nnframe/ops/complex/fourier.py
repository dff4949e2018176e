"""The discrete Fourier transform as an op, by NumPy's FFT or cuFFT."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where

_NORMS = {0: "backward", 0.5: "ortho", 1: "forward"}


class Fourier(NamedTuple):
    """A transform over `dims`, which are negative, divided by its length to the `power`.

    With `is_real` the signal is real, and its spectrum has only the first half of the last dim.
    """

    dims: Ints
    sizes: Ints  # of the signal
    is_inverse: bool
    is_real: bool
    power: float


def _shapes(how: Fourier, x: Spec) -> Spec:
    shape, last = list(x.shape), how.sizes[-1]
    is_half = how.is_real and not how.is_inverse
    shape[how.dims[-1]] = last // 2 + 1 if is_half else last
    return x.new(
        shape, x.dtype.to_real() if how.is_real and how.is_inverse else x.dtype.to_complex()
    )


def _transform(call: Call, x: Any) -> Any:
    how = call.attrs
    function = getattr(np.fft, "i" * how.is_inverse + "r" * how.is_real + "fftn")
    norm = _NORMS[1 - how.power if how.is_inverse else how.power]
    return function(x, how.sizes, how.dims, norm)  # which hands CuPy's arrays to CuPy


def _multiplicity(how: Fourier, half: Tensor) -> Tensor:
    """Return how many bins of the whole spectrum each one of the half stands for."""
    bins = iota(half.shape[dim := how.dims[-1]], half.device).view(-1, *[1] * (-1 - dim))
    return where((bins == 0) | (2 * bins == how.sizes[-1]), 1, 2)


def _vjp(g: Tensor, call: Call) -> Tensor:
    """The adjoint is the transform in the other direction, with the same scale."""
    how = call.attrs
    if how.is_real and not how.is_inverse:
        g = g / _multiplicity(how, g)
    result: Tensor = apply(FFT, (g,), how._replace(is_inverse=not how.is_inverse))
    return result * _multiplicity(how, result) if how.is_real and how.is_inverse else result


FFT: Op = Op("fft", _shapes, _transform, cupy=_transform, gradients=(_vjp,), takes_complex=True)
