"""The logistic-normal distribution."""

from __future__ import annotations

from nnframe.core.dtypes import float32
from nnframe.distributions import constraints
from nnframe.distributions.continuous.normal import Normal
from nnframe.distributions.distribution import Distribution, as_floats
from nnframe.distributions.independent import Independent
from nnframe.distributions.parameters import LocationScale
from nnframe.distributions.precision import computed_in
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import StickBreakingTransform, Transform
from nnframe.distributions.utils import broadcast_all
from nnframe.ops.registry import RealOperand


@computed_in(float32)
class LogisticNormal(LocationScale, TransformedFamily):
    """The n + 1 probabilities that stick-breaking makes of n normal variates."""

    support = constraints.simplex

    def __init__(
        self, loc: RealOperand, scale: RealOperand, validate_args: bool | None = None
    ) -> None:
        mu, sigma = (x if x.ndim else x[None] for x in broadcast_all(*as_floats(loc, scale)))
        self._store(mu.shape[:-1], (mu.shape[-1] + 1,), validate_args, loc=mu, scale=sigma)

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        base = Independent(Normal(self.loc, self.scale, validate_args=False), 1)
        return base, [StickBreakingTransform()]
