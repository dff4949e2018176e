"""The binary Concrete distribution (Maddison et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.parameters import Chance, Tempered
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log_sigmoid
from nnframe.distributions.transformed_distribution import TransformedFamily
from nnframe.distributions.transforms import SigmoidTransform, Transform
from nnframe.ops.random import draw_open
from nnframe.ops.registry import RealOperand


class _RelaxedChance(Tempered, Chance):
    def __init__(
        self,
        temperature: RealOperand,
        probs: RealOperand | None = None,
        logits: RealOperand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._store_chance(probs, logits, validate_args)
        self._store_temperature(temperature)


@computed_in(float32)
class LogitRelaxedBernoulli(_RelaxedChance):
    """The logit of a `RelaxedBernoulli`, which does not saturate."""

    support = constraints.real

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = draw_open(self._empty(sample_shape)).logit().to(self.logits.dtype)
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = value * self.temperature - self.logits
        return self.temperature.log() + log_sigmoid(noise) + log_sigmoid(-noise)


@computed_in(float32)
class RelaxedBernoulli(_RelaxedChance, TransformedFamily):
    support = constraints.unit_interval

    def _construction(self) -> tuple[Distribution, list[Transform]]:
        base = LogitRelaxedBernoulli(self.temperature, logits=self.logits, validate_args=False)
        return base, [SigmoidTransform()]
