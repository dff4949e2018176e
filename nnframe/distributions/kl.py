"""The Kullback-Leibler divergence."""

from __future__ import annotations

import math

from nnframe.core.tensor import Tensor
from nnframe.distributions.bernoulli import Bernoulli
from nnframe.distributions.categorical import Categorical
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.independent import Independent
from nnframe.distributions.multivariate_normal import MultivariateNormal
from nnframe.distributions.normal import Normal
from nnframe.ops.binary import where
from nnframe.ops.solvers import inv


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale).square()
        return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        terms = p.probs * where((p.probs == 0) | (q.probs == 0), 0, p.logits - q.logits)
        return where((q.probs == 0) & (p.probs > 0), math.inf, terms).sum(-1)
    if isinstance(p, Bernoulli) and isinstance(q, Bernoulli):
        is_ruled_out = ((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs)
        return where(is_ruled_out, math.inf, p.log_prob(p.probs) - q.log_prob(p.probs))
    if isinstance(p, MultivariateNormal) and isinstance(q, MultivariateNormal):
        spread = (inv(q._factor) @ p._factor).square().sum((-2, -1)) - p.event_shape[0]
        return (spread + q._squared_distance(p.loc)) / 2 + q._half_log_det() - p._half_log_det()
    if isinstance(p, Independent) and isinstance(q, Independent) and p.event_shape == q.event_shape:
        return p._summed(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(
        f"kl_divergence: nnframe has none from {type(p).__name__} to {type(q).__name__}."
    )
