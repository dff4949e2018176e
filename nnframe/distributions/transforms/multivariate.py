"""Transforms of whole vectors and matrices."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.precision import smallest, widened
from nnframe.distributions.special import log_sigmoid
from nnframe.distributions.transforms.elementwise import log_tanh_slope
from nnframe.distributions.transforms.transform import Transform
from nnframe.distributions.utils import tril_matrix_to_vec, tril_size, vec_to_tril_matrix
from nnframe.errors import ShapeError
from nnframe.ops.creation import arange, eye
from nnframe.ops.linalg.solvers import cholesky
from nnframe.ops.shape.pad import pad

_real_matrix = constraints.independent(constraints.real, 2)


def _sums_before(x: Tensor) -> Tensor:
    """Return the sums of the first 0, 1, ..., n entries of each row of n."""
    return pad(x.cumsum(-1), (1, 0))


def _sums_after(x: Tensor) -> Tensor:
    """Return the sum of the entries after each one in its row."""
    return _sums_before(x.flip(-1))[..., :-1].flip(-1)


def _last_size(shape: Sequence[int]) -> int:
    if not shape:
        raise ShapeError("A transform of vectors needs at least one dim, but got the shape ().")
    return shape[-1]


class SoftmaxTransform(Transform):
    domain, codomain, _compared = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """A bijection from n numbers to n + 1 probabilities, which takes zeros to equal shares."""

    domain, codomain, bijective, _compared = constraints.real_vector, constraints.simplex, True, ()

    def _offsets(self, x: Tensor) -> Tensor:
        return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _log_shares(self, x: Tensor) -> Tensor:
        logits = x - self._offsets(x)  # of the part that each share takes of what is left
        return pad(log_sigmoid(logits), (0, 1)) + _sums_before(log_sigmoid(-logits))

    @widened
    def _call(self, x: Tensor) -> Tensor:
        return self._log_shares(x).exp()

    @widened
    def _inverse(self, y: Tensor) -> Tensor:
        y = y.clamp(min=smallest(y.dtype))
        logits = y[..., :-1].log() - _sums_after(y)[..., :-1].log()
        return logits + self._offsets(logits)

    @widened
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_shares(x).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[:-1], _last_size(shape) + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[:-1], _last_size(shape) - 1))


class CorrCholeskyTransform(Transform):
    """A bijection to the Cholesky factors of correlation matrices.

    The tanh of each number is a partial correlation: the part that an entry takes of the length
    which is left in its row.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective, _compared = True, ()

    def _log_lengths_left(self, x: Tensor) -> Tensor:
        return _sums_before(vec_to_tril_matrix(log_tanh_slope(x), -1))[..., :-1] / 2

    @widened
    def _call(self, x: Tensor) -> Tensor:
        parts = vec_to_tril_matrix(x.tanh(), -1)
        parts = parts + eye(parts.shape[-1], dtype=x.dtype, device=x.device)
        return parts * self._log_lengths_left(x).exp()

    @widened
    def _inverse(self, y: Tensor) -> Tensor:
        entries, rest = (tril_matrix_to_vec(x, -1) for x in (y, _sums_after(y.square())))
        return (entries / rest.sqrt()).asinh()

    @widened
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_tanh_slope(x).sum(-1) + self._log_lengths_left(x).tril(-1).sum((-2, -1))

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[:-1], *[tril_size(_last_size(shape), -1)] * 2))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        if len(shape) < 2 or shape[-2] != (n := shape[-1]):
            raise ShapeError(f"CorrCholeskyTransform: {tuple(shape)} holds no square matrices.")
        return Size((*shape[:-2], n * (n - 1) // 2))


class LowerCholeskyTransform(Transform):
    domain, codomain, _compared = _real_matrix, constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    domain, codomain, _compared = _real_matrix, constraints.positive_definite, ()

    @widened
    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    @widened
    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(cholesky(y))


class ReshapeTransform(Transform):
    bijective, _compared = True, ("in_shape", "out_shape")

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ShapeError(
                f"ReshapeTransform: {tuple(in_shape)} and {tuple(out_shape)} differ in size."
            )
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _batch(self, shape: Sequence[int], event: Size) -> Sequence[int]:
        batch = shape[: max(len(shape) - len(event), 0)]
        if (*batch, *event) != tuple(shape):
            raise ShapeError(f"ReshapeTransform: {tuple(shape)} does not end in {tuple(event)}.")
        return batch

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._batch(x.shape, self.in_shape))

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size((*self._batch(shape, self.in_shape), *self.out_shape))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size((*self._batch(shape, self.out_shape), *self.in_shape))
