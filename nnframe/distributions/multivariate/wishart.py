"""The Wishart distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import as_floats
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.multivariate.covariance import Covariance
from nnframe.distributions.precision import computed_in, smallest
from nnframe.distributions.utils import cached_finfo
from nnframe.ops.creation import arange
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.factories import randn_like
from nnframe.ops.sampling.rejection import log_standard_gamma
from nnframe.ops.special_functions.gamma import mvlgamma


@computed_in(float64)
class Wishart(Covariance, ExponentialFamily):
    """The scatter matrix of `df` normal vectors that have this covariance."""

    support = constraints.positive_definite
    df: Tensor

    def __init__(
        self,
        df: RealOperand,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        df, matrix = as_floats(df, self._given(covariance_matrix, precision_matrix, scale_tril))
        count = df if isinstance(df, Tensor) else matrix.new_full((), df)
        batch = broadcast_shape("Wishart", count.shape, matrix.shape[:-2])
        self._store(batch, matrix.shape[-2:], validate_args, df=count.expand(batch), _matrix=matrix)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {**self._MATRICES, "df": constraints.greater_than(self.event_shape[0] - 1)}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self.event_shape[0] - 1
        return where(excess > 0, excess, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def _half_dfs(self) -> Tensor:
        """Return half the degrees of freedom of each row of the Bartlett decomposition."""
        return (self.df.unsqueeze(-1) - arange(self.event_shape[0], device=self.df.device)) / 2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn_like(self._empty(sample_shape))
        chi = (
            math.sqrt(2) * (log_standard_gamma(self._half_dfs().expand(noise.shape[:-1])) / 2).exp()
        )
        root = self._unbroadcasted_scale_tril @ (noise.tril(-1) + chi.diag_embed())
        return root @ root.mT

    def _into_support(self, sample: Tensor) -> Tensor:
        """Raise the diagonal of a matrix that rounding left singular, by what it can have lost."""
        loss = sample.detach().diagonal(0, -2, -1) * cached_finfo(sample.dtype).eps
        jitter = (2 * self.event_shape[0] * loss + smallest(sample.dtype)).diag_embed()
        return where(self.support.check(sample)[..., None, None], sample, sample + jitter)

    def _log_volume(self) -> Tensor:
        size = self.event_shape[0]
        return self.df * (self._half_log_det() + size * math.log(2) / 2) + mvlgamma(
            self.df / 2, size
        )

    def _mean_log_det(self) -> Tensor:
        return (self._half_dfs().digamma() + math.log(2)).sum(-1) + 2 * self._half_log_det()

    def _log_density(self, log_det: Tensor, trace: Tensor) -> Tensor:
        """Return it from a matrix's log-determinant, and the trace of it times the precision."""
        return ((self.df - self.event_shape[0] - 1) * log_det - trace) / 2 - self._log_volume()

    def log_prob(self, value: Tensor) -> Tensor:
        trace = (self.precision_matrix * value).sum((-2, -1))
        return self._log_density(value.logdet(), trace)

    def entropy(self) -> Tensor:
        return -self._log_density(self._mean_log_det(), self.df * self.event_shape[0])
