"""Convolution of complex tensors, by their parts."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.core.modes import Autocast, using
from nnframe.core.tensor import Tensor
from nnframe.ops.checks import same_dtype
from nnframe.ops.complex.views import from_parts

Convolve = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def by_parts(op: str, convolve: Convolve, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve complex tensors by four real convolutions."""
    same_dtype(op, False, input=x._spec, weight=w._spec, bias=None if bias is None else bias._spec)
    a, b, c, d = (part.contiguous() for z in (x, w) for part in (z.real, z.imag))
    real, imag = (None, None) if bias is None else (bias.real, bias.imag)
    with using(without=Autocast):
        return from_parts(
            convolve(a, c, real) - convolve(b, d, None), convolve(a, d, imag) + convolve(b, c, None)
        )
