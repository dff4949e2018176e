"""KL divergences that follow from how two distributions are built."""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.independent import Independent
from nnframe.distributions.kl.registry import kl_divergence, register_kl
from nnframe.distributions.transformed_distribution import TransformedDistribution
from nnframe.distributions.utils import sum_rightmost


@register_kl(Independent, Independent)
def _independent(p: Independent[Any], q: Independent[Any]) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: p and q must reinterpret equally many dims.")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or not all(part.bijective for part in p.transforms):
        raise NotImplementedError(
            f"kl_divergence: a {type(p).__name__} and a {type(q).__name__} need equal, bijective "
            "transforms."
        )
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    """Return the Bregman divergence of the log-normaliser."""
    if type(p) is not type(q):
        raise NotImplementedError(
            f"kl_divergence: nnframe has none from {type(p).__name__} to {type(q).__name__}."
        )
    return q._log_normalizer(*q._natural_params) - p._tangent_at(q._natural_params)
