"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import as_floats
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.precision import computed_in
from nnframe.errors import ArgumentError
from nnframe.ops.creation import arange
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.sampling.rejection import log_standard_gamma


@computed_in(float64)
class Dirichlet(ExponentialFamily):
    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, has_rsample = constraints.simplex, True
    concentration: Tensor

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not isinstance(concentration, Tensor) or not concentration.ndim:
            raise ArgumentError("Dirichlet: concentration must be a tensor with at least one dim.")
        (x,) = as_floats(concentration)
        self._store(x.shape[:-1], x.shape[-1:], validate_args, concentration=x)

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def mode(self) -> Tensor:
        """Where all concentrations are below 1, this is the corner of the largest."""
        x = self.concentration
        corner = arange(x.shape[-1], device=x.device) == x.argmax(-1, True)
        weights = where((x < 1).all(-1, True), corner, (x - 1).relu())
        return weights / weights.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        total = self._total()
        return self.mean * (total - self.concentration) / (total * (total + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        return log_standard_gamma(concentration).softmax(-1)

    def _log_beta(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        """The value is normalised anew, as a large concentration multiplies its rounding."""
        shares = value / value.detach().sum(-1, True)
        return xlogy(self.concentration - 1, shares).sum(-1) - self._log_beta()

    def entropy(self) -> Tensor:
        return self._log_beta() - ((self.concentration - 1) * self._mean_log()).sum(-1)
