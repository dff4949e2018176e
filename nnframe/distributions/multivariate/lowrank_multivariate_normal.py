"""The multivariate normal distribution whose covariance is of low rank plus a diagonal."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float32, float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import as_floats
from nnframe.distributions.multivariate.covariance import Gaussian
from nnframe.distributions.precision import computed_in, widened
from nnframe.distributions.utils import lazy_property
from nnframe.errors import ShapeError
from nnframe.ops.creation import eye
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.linalg.solvers import cholesky, inv
from nnframe.ops.sampling.factories import randn_like


@computed_in(float32)
class LowRankMultivariateNormal(Gaussian):
    """The covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    By the Woodbury identity, only the capacitance matrix is factored, whose size is the rank.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _unexpanded = ("_factor", "_diagonal")
    _factor: Tensor
    _diagonal: Tensor

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        op, (loc, factor, diagonal) = type(self).__name__, as_floats(loc, cov_factor, cov_diag)
        if not (event := loc.shape[-1:]) or not event == factor.shape[-2:-1] == diagonal.shape[-1:]:
            raise ShapeError(
                f"{op}: expected loc (..., n), cov_factor (..., n, rank) and cov_diag (..., n), "
                f"but got {tuple(loc.shape)}, {tuple(factor.shape)} and {tuple(diagonal.shape)}."
            )
        batch = broadcast_shape(op, loc.shape[:-1], factor.shape[:-2], diagonal.shape[:-1])
        loc = loc.expand(*batch, -1)
        self._store(batch, event, validate_args, loc=loc, _factor=factor, _diagonal=diagonal)

    @property
    def cov_factor(self) -> Tensor:
        return self._factor.expand(*self.loc.shape, -1)

    @property
    def cov_diag(self) -> Tensor:
        return self._diagonal.expand(self.loc.shape)

    @property
    def variance(self) -> Tensor:
        return (self._factor.square().sum(-1) + self._diagonal).expand(self.loc.shape)

    def _batched(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.loc.shape, -1)

    @lazy_property
    @widened
    def covariance_matrix(self) -> Tensor:
        return self._batched(self._factor @ self._factor.mT + self._diagonal.diag_embed())

    @lazy_property
    def scale_tril(self) -> Tensor:
        return cholesky(self._in(float64).covariance_matrix).to(self.loc.dtype)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        wide = self._in(float64)
        precision = (1 / wide._diagonal).diag_embed() - wide._correction.mT @ wide._correction
        return self._batched(precision.to(self.loc.dtype))

    @lazy_property
    def _capacitance_tril(self) -> Tensor:
        scaled = self._factor * self._diagonal.rsqrt().unsqueeze(-1)
        identity = eye(scaled.shape[-1], dtype=scaled.dtype, device=scaled.device)
        return cholesky(identity + scaled.mT @ scaled)

    @lazy_property
    def _correction(self) -> Tensor:
        """The C for which the precision is `diag(1 / cov_diag) - C.mT @ C`."""
        return inv(self._capacitance_tril) @ (self._factor.mT / self._diagonal.unsqueeze(-2))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        own = randn_like(self._empty(sample_shape))
        shared = randn_like(own.new_empty(*own.shape[:-1], self._factor.shape[-1], 1))
        return self.loc + (self._factor @ shared).squeeze(-1) + self._diagonal.sqrt() * own

    def _half_log_det(self) -> Tensor:
        capacitance = self._capacitance_tril.diagonal(0, -2, -1).log().sum(-1)
        return capacitance + self._diagonal.log().sum(-1) / 2

    def _mahalanobis(self, columns: Tensor) -> Tensor:
        """Add the squares of the likeliest latent factors and their residual, so none cancel."""
        latent = inv(self._capacitance_tril).mT @ (self._correction @ columns)
        residual = (columns - self._factor @ latent).square() / self._diagonal.unsqueeze(-1)
        return latent.square().sum((-2, -1)) + residual.sum((-2, -1))

    def _precision_diagonal(self) -> Tensor:
        return 1 / self._diagonal - self._correction.square().sum(-2)

    def _trace_against(self, other: Gaussian) -> Tensor:
        return other._mahalanobis(self._factor) + (
            self._diagonal * other._precision_diagonal()
        ).sum(-1)
