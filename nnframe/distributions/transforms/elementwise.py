"""Transforms of one number at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import smallest, widened
from nnframe.distributions.special import log1mexp, log_sigmoid, softplus
from nnframe.distributions.transforms.transform import Transform
from nnframe.distributions.utils import cached_finfo, sum_rightmost
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.registry import RealOperand
from nnframe.ops.shape.rearrange import broadcast_shapes


def _sign(x: RealOperand) -> RealOperand:
    return x.sign() if isinstance(x, Tensor) else (x > 0) - (x < 0)


def _log_abs(x: RealOperand) -> RealOperand:
    return x.abs().log() if isinstance(x, Tensor) else math.log(abs(x))


def _broadcast(shape: Sequence[int], *parameters: RealOperand) -> Size:
    return broadcast_shapes(shape, *(x.shape for x in parameters if isinstance(x, Tensor)))


class _Increasing(Transform):
    """An increasing function of the real line, without parameters."""

    domain, bijective, sign, _compared = constraints.real, True, 1, ()


class ExpTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SoftplusTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    @widened
    def _inverse(self, y: Tensor) -> Tensor:
        return y + log1mexp(-y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x)


class SigmoidTransform(_Increasing):
    """Values are kept off 0 and 1, so that the inverse is finite."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return self._clamped(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return self._clamped(y).logit()

    def _clamped(self, y: Tensor) -> Tensor:
        return y.clamp(smallest(y.dtype), 1 - cached_finfo(y.dtype).eps)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


@widened
def log_tanh_slope(x: Tensor) -> Tensor:
    """Return log(1 - tanh(x)²)."""
    return 2 * (math.log(2) - x.logaddexp(-x))


class TanhTransform(_Increasing):
    """The inverse is infinite where tanh rounds to ±1. Pass `cache_size=1` to score own samples."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_tanh_slope(x)


class AbsTransform(Transform):
    domain, codomain, _compared = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class PowerTransform(Transform):
    domain = codomain = constraints.positive
    bijective, _compared = True, ("exponent",)

    def __init__(self, exponent: RealOperand, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent

    @property
    def sign(self) -> RealOperand:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return xlogy(self.exponent - 1, x) + _log_abs(self.exponent)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return _broadcast(shape, self.exponent)

    inverse_shape = forward_shape


class AffineTransform(Transform):
    """The function `loc + scale * x`, on events of `event_dim` dims."""

    bijective, _compared = True, ("loc", "scale")

    def __init__(
        self, loc: RealOperand, scale: RealOperand, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> RealOperand:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slopes = x.new_zeros(self.forward_shape(x.shape)) + _log_abs(self.scale)
        return sum_rightmost(slopes, self.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return _broadcast(shape, self.loc, self.scale)

    inverse_shape = forward_shape


class CumulativeDistributionTransform(Transform):
    """A distribution's CDF, as in a copula."""

    codomain, bijective, sign, _compared = constraints.unit_interval, True, 1, ("distribution",)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return broadcast_shapes(shape, self.distribution.batch_shape)

    inverse_shape = forward_shape
