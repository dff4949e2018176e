"""The base class of the exponential families."""

from __future__ import annotations

from nnframe.autograd.engine import grad
from nnframe.core.modes import current_thread, using
from nnframe.core.tensor import Tensor
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.utils import sum_rightmost
from nnframe.ops.registry import RealOperand


class ExponentialFamily(Distribution):
    """A density exp(<t(x), θ> - F(θ) + k(x)), whose entropy and KL divergence follow from F.

    A subclass defines `_natural_params` θ, `_log_normalizer` F and `_mean_carrier_measure` E[k].
    The library's own families have closed forms instead.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> RealOperand:
        raise self._lacks("_mean_carrier_measure")

    def entropy(self) -> Tensor:
        return self._tangent_at([0] * len(self._natural_params)) - self._mean_carrier_measure

    def _tangent_at(self, point: list[int] | tuple[Tensor, ...]) -> Tensor:
        """Return the height at `point` of the plane that touches F at this distribution's θ."""
        params = self._natural_params
        is_tracked = current_thread().grad and any(x.requires_grad for x in params)
        with using(grad=True):
            leaves = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in params]
            height = self._log_normalizer(*leaves)
            slopes = grad(height.sum(), leaves, create_graph=is_tracked)
        height = height if is_tracked else height.detach()
        for own, other, slope in zip(params, point, slopes):
            height = height + sum_rightmost((other - own) * slope, own.ndim - len(self.batch_shape))
        return height
