"""The functions in which densities are written, in forms that keep their digits."""

from __future__ import annotations

import math

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions.utils import cached_finfo
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import stirling_error

EULER = 0.5772156649015329  # the Euler-Mascheroni constant
LOG_2PI = math.log(2 * math.pi)


def softplus(x: Tensor) -> Tensor:
    return x.logaddexp(x.new_zeros(()))


def log_sigmoid(x: Tensor) -> Tensor:
    return -softplus(-x)


def log1mexp(x: Tensor) -> Tensor:
    """Return log(1 - exp(x))."""
    is_near = x > -1
    near, far = where(is_near, x, -1), where(is_near, -1, x)
    return where(is_near, (-near.expm1()).log(), (-far.exp()).log1p())


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Return their product, in which 0 times log 0 is 0."""
    return weight * where((weight == 0) & logarithm.isinf(), 0, logarithm)


def finite_log(p: Tensor) -> Tensor:
    """Return log p, where an impossible outcome has the probability of float64's epsilon."""
    return where(p == 0, cached_finfo(float64).eps, p).log()


def lgamma_remainder(x: Tensor) -> Tensor:
    """Return lgamma(x) minus Stirling's formula."""
    is_large = x >= 10
    small, large = where(is_large, 1, x), where(is_large, x, 10)
    direct = small.lgamma() - (small - 0.5) * small.log() + small - LOG_2PI / 2
    return where(is_large, stirling_error(large), direct)


def digamma_gap(x: Tensor) -> Tensor:
    """Return log(x) - digamma(x)."""
    is_large = x >= 100
    small, r = where(is_large, 1, x), 1 / where(is_large, x, 100)
    return where(is_large, r / 2 + r**2 / 12 - r**4 / 120, small.log() - small.digamma())


def log_gamma_density(a: Tensor, x: Tensor) -> Tensor:
    """Return log(x^(a - 1) exp(-x) / Γ(a)), from the ratio of x to its mean."""
    ratio = x / a
    return xlogy(a - 1, ratio) - a * (ratio - 1) - lgamma_remainder(a) - (LOG_2PI + a.log()) / 2


def log_beta(a: Tensor, b: RealOperand) -> Tensor:
    """Return log B(a, b). Three lgammas would cancel where one argument is large."""
    b = b if isinstance(b, Tensor) else a.new_full((), b)
    remainder = lgamma_remainder(a) + lgamma_remainder(b) - lgamma_remainder(a + b)
    shares = (a - 0.5) * (b / a).log1p() + (b - 0.5) * (a / b).log1p()
    return remainder - shares + (LOG_2PI - (a + b).log()) / 2


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    """Return the logarithm of the binomial coefficient, and -inf where k is above n."""
    rest = n - k + 1
    return where(rest > 0, -n.log1p() - log_beta(where(rest > 0, rest, 1), k + 1), -math.inf)
