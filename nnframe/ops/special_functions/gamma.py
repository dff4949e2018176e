"""The Hurwitz zeta function, the polygamma functions and the multivariate log-gamma function."""

from __future__ import annotations

import math

from nnframe.core.tensor import Tensor
from nnframe.ops.checks import check_counts
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import as_tensors, digamma
from nnframe.ops.registry import RealOperand, export
from nnframe.ops.special_functions.define import BERNOULLI, derivative, in_double, with_gradients

_DIRECT_TERMS = 9


def _euler_maclaurin(s: Tensor | int, q: Tensor, scale: float) -> Tensor:
    """Sum `(scale / (q + k)) ** s` over all k >= 0, for a positive q (DLMF 25.11.43)."""
    start = (q + _DIRECT_TERMS).clamp(max=1.7e308)
    ratio = scale / start
    term = ratio**s
    total = ratio ** (s - 1) * scale / (s - 1) + term / 2
    term = term * s / start
    for j, bernoulli in enumerate(BERNOULLI, 1):
        total = total + term * (bernoulli / math.factorial(2 * j))
        term = term * ((s + 2 * j - 1) / start) * ((s + 2 * j) / start)
    return sum(((scale / (q + k)) ** s for k in reversed(range(_DIRECT_TERMS))), total)


def _hurwitz(s: Tensor | int, q: Tensor, scale: float = 1) -> Tensor:
    """Extend the sum to a negative q, for a whole s.

    Its negative terms are the difference of two sums over positive ones.
    """
    negative, sign = q < 0, 1 - 2 * (s % 2)
    right = _euler_maclaurin(s, where(negative, q - q.floor(), q.abs()), scale)
    left = _euler_maclaurin(s, where(negative, q.ceil() - q, 1), scale)
    beyond = _euler_maclaurin(s, where(negative, 1 - q, 1), scale)
    total = where(negative, right + sign * left - sign * beyond, right)
    return where(q == math.inf, 0, where(negative & (q == q.floor()), math.inf, total))


@in_double
def _zeta_by_exponent(s: Tensor, q: Tensor) -> Tensor:
    return derivative(_euler_maclaurin, s, q, 1)


@with_gradients(
    lambda g, s, q: g * _zeta_by_exponent(s, q),
    lambda g, s, q: -g * s * _zeta(s + 1, q),
    operands="s q",
)
def _zeta(s: Tensor, q: Tensor) -> Tensor:
    is_complex = (q < 0) & (q != q.floor()) & (s != s.floor())
    total = where(s == 1, math.inf, _hurwitz(s.clamp(max=1e300), q))
    return where((s >= 1) & ~is_complex, total, math.nan)


@export(only="special")
def zeta(input: RealOperand, other: RealOperand) -> Tensor:
    """Return the sum of `(other + k) ** -input` over all k >= 0."""
    return _zeta(*as_tensors("zeta", input, other))


@with_gradients(lambda g, x, call: g * _polygamma(x, call.attrs[0] + 1))
def _polygamma(x: Tensor, n: int) -> Tensor:
    """Take the factor n! into the terms, since it can overflow where they underflow."""
    scale = math.exp(math.lgamma(n + 1) / (n + 1))
    return _hurwitz(n + 1, x, scale) * (1 if n % 2 else -1)


@export(also="special")
def polygamma(n: int, input: Tensor) -> Tensor:
    """Return the n-th derivative of `digamma`."""
    check_counts("polygamma", least=0, n=n)
    return _polygamma(input, int(n)) if n else digamma(input)


@export(only="Tensor", name="polygamma", inplace=True)
def _polygamma_of(self: Tensor, n: int) -> Tensor:
    return polygamma(n, self)


@in_double
def _mvlgamma(x: Tensor, p: int) -> Tensor:
    first = x.lgamma() + p * (p - 1) / 4 * math.log(math.pi)
    return sum(((x - k / 2).lgamma() for k in range(1, p)), first)


@export(method=True, inplace=True, also="special.multigammaln")
def mvlgamma(input: Tensor, p: int) -> Tensor:
    check_counts("mvlgamma", p=p)
    return _mvlgamma(input, int(p))
