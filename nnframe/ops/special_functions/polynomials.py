"""The classical orthogonal polynomials, by their three-term recurrences (DLMF 18.9)."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape, floating
from nnframe.ops.elementwise.special import as_tensors
from nnframe.ops.registry import RealOperand, export

# Gives the polynomial of degree k + 1 from k, x and those of degrees k and k - 1.
Recurrence = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def _family(name: str, step: Recurrence) -> Callable[[RealOperand, RealOperand], Tensor]:
    def function(input: RealOperand, n: RealOperand) -> Tensor:
        """Evaluate the polynomial of degree `n`. A tensor of degrees is read, for its largest."""
        x, degrees = as_tensors(name, input, n)
        dtype = floating(name, [x._spec, degrees._spec])
        x = x.double().expand(broadcast_shape(name, x.shape, degrees.shape))
        degree = n.long() if isinstance(n, Tensor) else x.new_full((), int(n))
        largest = n if not isinstance(n, Tensor) else degree.max() if n.numel() else 0
        before = where(x == x, 0, x)  # zeros that have a gradient
        last = before + (degree >= 0)
        for k in range(int(largest)):
            before, last = last, where(k < degree, step(k, x, last, before), last)
        return last.to(dtype)

    function.__name__ = name
    return export(function, only="special")


chebyshev_polynomial_t = _family(
    "chebyshev_polynomial_t", lambda k, x, last, before: 2 * x * last - before if k else x
)
chebyshev_polynomial_u = _family(
    "chebyshev_polynomial_u", lambda k, x, last, before: 2 * x * last - before
)
hermite_polynomial_h = _family(
    "hermite_polynomial_h", lambda k, x, last, before: 2 * (x * last - k * before)
)
hermite_polynomial_he = _family(
    "hermite_polynomial_he", lambda k, x, last, before: x * last - k * before
)
laguerre_polynomial_l = _family(
    "laguerre_polynomial_l",
    lambda k, x, last, before: ((2 * k + 1 - x) * last - k * before) / (k + 1),
)
legendre_polynomial_p = _family(
    "legendre_polynomial_p",
    lambda k, x, last, before: ((2 * k + 1) * x * last - k * before) / (k + 1),
)
