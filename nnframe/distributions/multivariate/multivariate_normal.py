"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import as_floats
from nnframe.distributions.multivariate.covariance import Covariance, Gaussian
from nnframe.distributions.precision import computed_in
from nnframe.errors import ShapeError
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.sampling.factories import randn_like


@computed_in(float32)
class MultivariateNormal(Covariance, Gaussian):
    arg_constraints = {"loc": constraints.real_vector, **Covariance._MATRICES}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        op = "MultivariateNormal"
        loc, matrix = as_floats(loc, self._given(covariance_matrix, precision_matrix, scale_tril))
        if loc.shape[-1:] != matrix.shape[-1:]:
            raise ShapeError(
                f"{op}: expected loc (..., n) and a matrix (..., n, n), but got "
                f"{tuple(loc.shape)} and {tuple(matrix.shape)}."
            )
        batch = broadcast_shape(op, loc.shape[:-1], matrix.shape[:-2])
        self._store(
            batch, loc.shape[-1:], validate_args, loc=loc.expand(*batch, -1), _matrix=matrix
        )

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn_like(self._empty(sample_shape)).unsqueeze(-1)
        return self.loc + (self._unbroadcasted_scale_tril @ noise).squeeze(-1)

    def _precision_diagonal(self) -> Tensor:
        return self._whitener.square().sum(-2)

    def _trace_against(self, other: Gaussian) -> Tensor:
        return other._mahalanobis(self._unbroadcasted_scale_tril)
