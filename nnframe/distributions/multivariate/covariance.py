"""What the families with a covariance matrix share."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import widened
from nnframe.distributions.special import LOG_2PI
from nnframe.distributions.utils import lazy_property
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.linalg.solvers import cholesky, inv


class Covariance(Distribution):
    """A covariance that is given as itself, as its inverse or as its Cholesky factor."""

    _MATRICES = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    has_rsample, _unexpanded = True, ("_matrix",)
    _matrix: Tensor

    def _given(self, *matrices: Tensor | None) -> Tensor:
        """Return the one matrix that is given, and note which it is."""
        op = type(self).__name__
        given = [(name, x) for name, x in zip(self._MATRICES, matrices) if x is not None]
        if len(given) != 1:
            raise ArgumentError(f"{op}: pass one of {', '.join(self._MATRICES)}.")
        ((self._form, matrix),) = given
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ShapeError(f"{op}: {self._form} is {tuple(matrix.shape)}, not (..., n, n).")
        return matrix

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        self._require_in(self._MATRICES[self._form], self._form, self._matrix)

    @property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        return self._matrix.tril() if self._form == "scale_tril" else self._cholesky

    @lazy_property
    @widened
    def _cholesky(self) -> Tensor:
        if self._form == "precision_matrix":  # reversed, it factors into an upper triangle
            return inv(cholesky(self._matrix.flip(-2, -1)).flip(-2, -1)).mT.tril()
        return cholesky(self._matrix)

    @property
    def _whitener(self) -> Tensor:
        return inv(self._unbroadcasted_scale_tril)

    def _batched(self, form: str, derive: Callable[[], Tensor]) -> Tensor:
        matrix = self._matrix if form == self._form else derive()
        return matrix.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._batched("scale_tril", lambda: self._unbroadcasted_scale_tril)

    @lazy_property
    @widened
    def covariance_matrix(self) -> Tensor:
        return self._batched("covariance_matrix", lambda: _gram(self._unbroadcasted_scale_tril))

    @lazy_property
    @widened
    def precision_matrix(self) -> Tensor:
        return self._batched("precision_matrix", lambda: _gram(self._whitener.mT))

    def _half_log_det(self) -> Tensor:
        return self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _mahalanobis(self, columns: Tensor) -> Tensor:
        """Return the sum of the columns' squared Mahalanobis lengths."""
        return (self._whitener @ columns).square().sum((-2, -1))


def _gram(rows: Tensor) -> Tensor:
    return rows @ rows.mT


class Gaussian(Distribution):
    """A multivariate normal distribution, in whichever form it holds its covariance."""

    support, has_rsample = constraints.real_vector, True
    loc: Tensor

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    def _mahalanobis(self, columns: Tensor) -> Tensor:
        raise NotImplementedError

    def _precision_diagonal(self) -> Tensor:
        raise NotImplementedError

    def _trace_against(self, other: Gaussian) -> Tensor:
        """Return the trace of this covariance times the other's precision."""
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis((value - self.loc).unsqueeze(-1))
        return -(distance + self.event_shape[0] * LOG_2PI) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        entropy = self._half_log_det() + self.event_shape[0] * (1 + LOG_2PI) / 2
        return entropy.expand(self.batch_shape)
