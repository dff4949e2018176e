"""KL divergences between families of vectors and matrices."""

from __future__ import annotations

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions.kl.registry import closed_form
from nnframe.distributions.multivariate.covariance import Gaussian
from nnframe.distributions.multivariate.dirichlet import Dirichlet
from nnframe.distributions.multivariate.lowrank_multivariate_normal import LowRankMultivariateNormal
from nnframe.distributions.multivariate.multivariate_normal import MultivariateNormal
from nnframe.distributions.multivariate.wishart import Wishart


@closed_form(MultivariateNormal, MultivariateNormal, float32)
@closed_form(MultivariateNormal, LowRankMultivariateNormal)
@closed_form(LowRankMultivariateNormal, MultivariateNormal)
@closed_form(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    spread = p._trace_against(q) - p.event_shape[0]
    distance = q._mahalanobis((p.loc - q.loc).unsqueeze(-1))
    return (spread + distance) / 2 + q._half_log_det() - p._half_log_det()


@closed_form(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    difference = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return difference + q._log_beta() - p._log_beta()


@closed_form(Wishart, Wishart)
def _wishart(p: Wishart, q: Wishart) -> Tensor:
    trace = p.df * q._mahalanobis(p._unbroadcasted_scale_tril)
    return -q._log_density(p._mean_log_det(), trace) - p.entropy()
