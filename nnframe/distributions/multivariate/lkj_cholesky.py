"""The LKJ distribution (Lewandowski, Kurowicka and Joe, 2009), over Cholesky factors."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution, as_floats
from nnframe.distributions.precision import computed_in, smallest
from nnframe.distributions.special import log_beta
from nnframe.distributions.transforms import CorrCholeskyTransform
from nnframe.distributions.utils import broadcast_all
from nnframe.errors import ArgumentError
from nnframe.ops.creation import arange, eye
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import log_standard_gamma
from nnframe.ops.shape.diagonals import tril_indices


@computed_in(float64)
class LKJCholesky(Distribution):
    """The factor of a correlation matrix R, whose density goes as det(R)^(concentration - 1)."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    concentration: Tensor

    def __init__(
        self, dim: int, concentration: RealOperand = 1.0, validate_args: bool | None = None
    ) -> None:
        if not isinstance(dim, int) or dim < 2:
            raise ArgumentError(f"LKJCholesky: dim must be an integer of at least 2, not {dim}.")
        self.dim, (x,) = dim, broadcast_all(*as_floats(concentration))
        self._store(x.shape, (dim, dim), validate_args, concentration=x)

    def _beta_shapes(self) -> Tensor:
        """Return the b of each partial correlation, which is Beta(b, b) on [-1, 1]."""
        _, columns = tril_indices(self.dim, self.dim, -1, device=self.concentration.device)
        return self.concentration.unsqueeze(-1) + (self.dim - 2 - columns) / 2

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shapes = (
            self._beta_shapes().detach().expand(2, *self._extended_shape(sample_shape)[:-2], -1)
        )
        first, second = log_standard_gamma(shapes).unbind()
        return CorrCholeskyTransform()((first - second) / 2)

    def _into_support(self, sample: Tensor) -> Tensor:
        is_diagonal = eye(self.dim, device=sample.device) == 1
        return where(is_diagonal, sample.clamp(min=smallest(sample.dtype)), sample)

    def log_prob(self, value: Tensor) -> Tensor:
        rows = arange(1, self.dim, device=self.concentration.device)
        powers = 2 * self.concentration.unsqueeze(-1) + (self.dim - 3 - rows)
        density = xlogy(powers, value.diagonal(0, -2, -1)[..., 1:]).sum(-1)
        return density - log_beta(self._beta_shapes(), 0.5).sum(-1)
