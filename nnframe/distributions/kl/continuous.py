"""KL divergences between families of one real number.

Most are the cross-entropy minus the entropy, and the former needs only a few means under p.
"""

from __future__ import annotations

import math

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions.continuous.beta import Beta
from nnframe.distributions.continuous.cauchy import Cauchy, HalfCauchy
from nnframe.distributions.continuous.continuous_bernoulli import ContinuousBernoulli
from nnframe.distributions.continuous.exponential import Exponential
from nnframe.distributions.continuous.gamma import Gamma
from nnframe.distributions.continuous.gumbel import Gumbel
from nnframe.distributions.continuous.laplace import Laplace
from nnframe.distributions.continuous.normal import HalfNormal, Normal
from nnframe.distributions.continuous.pareto import Pareto
from nnframe.distributions.continuous.uniform import Uniform
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.kl.registry import closed_form, infinite, kl_divergence, register_kl
from nnframe.distributions.special import EULER, log1mexp, log_beta
from nnframe.distributions.transformed_distribution import TransformedDistribution
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import xlogy
from nnframe.ops.registry import RealOperand


def _bounds(d: Distribution) -> tuple[RealOperand, RealOperand]:
    support = d.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _mean_log(p: Distribution) -> Tensor:
    """Return E[log x]."""
    match p:
        case Beta():
            return p._mean_logs()[0]
        case Exponential():
            return -EULER - p.rate.log()
        case Gamma():
            return p.concentration.digamma() - p.rate.log()
        case Pareto():
            return p.scale.log() + 1 / p.alpha
    assert isinstance(p, Uniform)
    return _mean_log_between(p.low, p.high)


def _mean_log_complement(p: Distribution) -> Tensor:
    """Return E[log(1 - x)]."""
    assert isinstance(p, Beta | Uniform)
    return p._mean_logs()[1] if isinstance(p, Beta) else _mean_log_between(1 - p.high, 1 - p.low)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (xlogy(high, high) - xlogy(low, low)) / (high - low) - 1


def _log_mgf(p: Distribution, rate: Tensor) -> Tensor:
    """Return log E[exp(-rate x)], for a positive rate."""
    match p:
        case Exponential():
            return -(rate / p.rate).log1p()
        case Gamma():
            return -p.concentration * (rate / p.rate).log1p()
        case Gumbel():
            return (1 + rate * p.scale).lgamma() - rate * p.loc
        case Normal():
            return (rate * p.scale).square() / 2 - rate * p.loc
    assert isinstance(p, Uniform)
    width = rate * (p.high - p.low)
    return log1mexp(-width) - width.log() - rate * p.low


def _mean_distance(p: Distribution, point: Tensor) -> Tensor:
    """Return E[|x - point|]."""
    assert isinstance(p, Laplace | Normal)
    z = p._standardized(point)
    if isinstance(p, Laplace):
        return p.scale * (z.abs() + (-z.abs()).exp())
    return p.scale * (z * (z / math.sqrt(2)).erf() + math.sqrt(2 / math.pi) * (-z * z / 2).exp())


def _mean_log_prob(p: Distribution, q: Distribution) -> Tensor:
    """Return E[log q(x)] under p, from the means of the functions of x in q's log-density."""
    match q:
        case Beta():
            a, b = q.concentration1, q.concentration0
            return (a - 1) * _mean_log(p) + (b - 1) * _mean_log_complement(p) - log_beta(a, b)
        case ContinuousBernoulli():
            return q.logits * p.mean - q._log_area()
        case Exponential():
            return q.rate.log() - q.rate * p.mean
        case Gamma():
            a, rate = q.concentration, q.rate
            return a * rate.log() - a.lgamma() + (a - 1) * _mean_log(p) - rate * p.mean
        case Gumbel():
            tail = (q.loc / q.scale + _log_mgf(p, 1 / q.scale)).exp()
            return -q._standardized(p.mean) - tail - q.scale.log()
        case Laplace():
            return -_mean_distance(p, q.loc) / q.scale - (2 * q.scale).log()
        case Normal():
            return q.log_prob(p.mean) - p.variance / (2 * q.variance)
        case Pareto():
            return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p)
    return -q.entropy()  # of a uniform distribution


def _by_cross_entropy(p: Distribution, q: Distribution) -> Tensor:
    divergence = -_mean_log_prob(p, q) - p.entropy()
    (low, high), (least, most) = _bounds(p), _bounds(q)
    for sticks_out in low < least, high > most:
        if isinstance(sticks_out, Tensor):
            divergence = where(sticks_out, math.inf, divergence)
    return divergence


# For each p, the families whose support can hold its own, and those whose support cannot.
_BOUNDED_BELOW = Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform
_SHORT_OF_A_HALF_LINE = Beta, ContinuousBernoulli, Pareto, Uniform
_PAIRS: dict[type[Distribution], tuple[tuple[type[Distribution], ...], ...]] = {
    Beta: ((Beta, ContinuousBernoulli, Exponential, Gamma, Normal, Uniform), (Pareto,)),
    ContinuousBernoulli: ((ContinuousBernoulli, Exponential, Normal, Uniform), (Pareto,)),
    Exponential: ((Exponential, Gamma, Gumbel, Normal), _SHORT_OF_A_HALF_LINE),
    Gamma: ((Exponential, Gamma, Gumbel, Normal), _SHORT_OF_A_HALF_LINE),
    Gumbel: ((Gumbel, Normal), _BOUNDED_BELOW),
    Laplace: ((Laplace, Normal), _BOUNDED_BELOW),
    Normal: ((Gumbel, Laplace), _BOUNDED_BELOW),
    Pareto: ((Exponential, Gamma, Normal, Pareto), (Beta, ContinuousBernoulli, Uniform)),
    Uniform: ((*_BOUNDED_BELOW, Gumbel, Normal), ()),
}
for _p, _groups in _PAIRS.items():
    for _rule, _group in zip((_by_cross_entropy, infinite), _groups):
        for _q in _group:
            closed_form(_p, _q)(_rule)


@closed_form(Normal, Normal, float32)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + q._standardized(p.loc).square() - 1) / 2 - ratio.log()


@closed_form(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    """Follow Chyzak and Nielsen (2019)."""
    distance = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(HalfCauchy, HalfCauchy)
@register_kl(HalfNormal, HalfNormal)
def _folded(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    """Both bases are symmetric about 0, so their signs tell nothing."""
    return kl_divergence(p.base_dist, q.base_dist)
