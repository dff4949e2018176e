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
from nnframe.ops.elementwise.binary import where
from nnframe.ops.linalg.solvers import inv


def _terms(
    probs: Tensor, log_p: Tensor, log_q: Tensor, not_in_p: Tensor, not_in_q: Tensor
) -> Tensor:
    """Return p log(p / q) for each outcome, given which outcomes each distribution rules out."""
    terms = probs * where((probs == 0) | not_in_q, 0, log_p - log_q)
    return where(not_in_q & ~not_in_p, math.inf, terms)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = p.scale / q.scale
        return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        return _terms(p.probs, p.logits, q.logits, p._is_impossible(), q._is_impossible()).sum(-1)
    if isinstance(p, Bernoulli) and isinstance(q, Bernoulli):
        sides = zip(p._outcomes(), q._outcomes(), p._is_impossible(), q._is_impossible())
        failure, success = (_terms(*own, other[1], a, b) for own, other, a, b in sides)
        return failure + success
    if isinstance(p, MultivariateNormal) and isinstance(q, MultivariateNormal):
        spread = (inv(q._factor) @ p._factor).square().sum((-2, -1)) - p.event_shape[0]
        return (spread + q._squared_distance(p.loc)) / 2 + q._half_log_det() - p._half_log_det()
    if isinstance(p, Independent) and isinstance(q, Independent) and p.event_shape == q.event_shape:
        return p._summed(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(
        f"kl_divergence: nnframe has none from {type(p).__name__} to {type(q).__name__}."
    )
