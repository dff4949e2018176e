"""The continuous Bernoulli distribution (Loaiza-Ganem and Cunningham, 2019)."""

from __future__ import annotations

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.parameters import Chance
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log1mexp
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import RealOperand

SERIES_LIMIT = 0.02  # logits nearer to 0 take Taylor series, as the closed forms tend to 0 / 0


@computed_in(float64)
class ContinuousBernoulli(Chance, ExponentialFamily):
    """A density on [0, 1] in proportion to `exp(logits * x)`. `lims` is accepted and not needed."""

    support, has_rsample = constraints.unit_interval, True
    rsample = Distribution._sample_by_inversion

    def __init__(
        self,
        probs: RealOperand | None = None,
        logits: RealOperand | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)

    def _regions(self, limit: float = SERIES_LIMIT) -> tuple[Tensor, Tensor, Tensor]:
        """Return where the logits are near 0, and logits that are safe to use near and far."""
        is_near = self.logits.abs() < limit
        return is_near, where(is_near, self.logits, 0), where(is_near, 1, self.logits)

    def _log_area(self) -> Tensor:
        """Return the logarithm of the integral of `exp(logits * x)`."""
        is_near, t, far = self._regions()
        closed = far.relu() + log1mexp(-far.abs()) - far.abs().log()
        return where(is_near, t / 2 + t**2 / 24 - t**4 / 2880, closed)

    @property
    def mean(self) -> Tensor:
        is_near, t, far = self._regions()
        closed = (1 + 1 / (far / 2).tanh()) / 2 - 1 / far
        return where(is_near, 0.5 + t / 12 - t**3 / 720 + t**5 / 30240, closed)

    @property
    def variance(self) -> Tensor:
        is_near, t, far = self._regions()
        closed = 1 / far**2 - (-far.abs()).exp() / (-far.abs()).expm1().square()
        return where(is_near, 1 / 12 - t**2 / 240 + t**4 / 6048, closed)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * value - self._log_area()

    def entropy(self) -> Tensor:
        return self._log_area() - self.logits * self.mean

    def cdf(self, value: Tensor) -> Tensor:
        x, (is_near, t, far) = value.clamp(0, 1), self._regions(1e-8)
        closed = (far.relu() * (x - 1)).exp() * (-far.abs() * x).expm1() / (-far.abs()).expm1()
        return where(is_near, x - t * x * (1 - x) / 2, closed)

    def icdf(self, value: Tensor) -> Tensor:
        is_near, t, far = self._regions(1e-8)
        falling = -(where(far < 0, value, 1 - value) * (-far.abs()).expm1()).log1p() / far.abs()
        closed = where(far < 0, falling, 1 - falling).clamp(0, 1)
        return where(is_near, value + t * value * (1 - value) / 2, closed)
