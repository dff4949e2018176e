"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.distributions.checks import validate
from nnframe.distributions.distribution import Distribution
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.linalg.solvers import cholesky, inv
from nnframe.ops.random import randn_like


class MultivariateNormal(Distribution):
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        op = "MultivariateNormal"
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ArgumentError(
                f"{op}: pass one of covariance_matrix, precision_matrix, scale_tril."
            )
        if not loc.ndim or (matrix := given[0]).shape[-2:] != (loc.shape[-1],) * 2:
            raise ShapeError(
                f"{op}: expected loc (..., n) and a matrix (..., n, n), but got "
                f"{tuple(loc.shape)} and {tuple(given[0].shape)}."
            )
        super().__init__(broadcast_shape(op, loc.shape[:-1], matrix.shape[:-2]), loc.shape[-1:])
        if scale_tril is None:
            valid = matrix.detach().isclose(matrix.detach().mT, atol=1e-6)
            validate(validate_args, valid, f"{op}: the matrix must be symmetric")
            matrix = cholesky(matrix if precision_matrix is None else inv(matrix))
        else:
            valid = (matrix.triu(1) == 0).all(-1) & (matrix.diagonal(0, -2, -1) > 0)
            validate(validate_args, valid, f"{op}: scale_tril must be a Cholesky factor")
        self._factor = matrix.tril()  # not broadcast to the batch shape
        self.loc = self.mean = self.mode = loc.expand(self._extended_shape())
        self.scale_tril = self._factor.expand(*self.loc.shape, -1)

    @property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def _half_log_det(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        return (inv(self._factor) @ (value - self.loc).unsqueeze(-1)).square().sum((-2, -1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn_like(self.loc.expand(self._extended_shape(sample_shape)))
        return self.loc + (self._factor @ noise.unsqueeze(-1)).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        constant = self.event_shape[0] * math.log(2 * math.pi)
        return -(self._squared_distance(value) + constant) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        return self._half_log_det() + self.event_shape[0] * math.log(2 * math.pi * math.e) / 2
