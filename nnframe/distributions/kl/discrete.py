"""KL divergences between families of counts and categories."""

from __future__ import annotations

import math

from nnframe.core.dtypes import float32
from nnframe.core.tensor import Tensor
from nnframe.distributions.discrete.bernoulli import Bernoulli
from nnframe.distributions.discrete.binomial import Binomial
from nnframe.distributions.discrete.categorical import Categorical
from nnframe.distributions.discrete.geometric import Geometric
from nnframe.distributions.discrete.one_hot_categorical import OneHotCategorical
from nnframe.distributions.discrete.poisson import Poisson
from nnframe.distributions.kl.registry import closed_form, infinite
from nnframe.distributions.parameters import Chance, Choice
from nnframe.distributions.special import weighted
from nnframe.errors import Error, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import xlogy


class _NoClosedForm(Error, NotImplementedError):
    """Parameters for which a rule has no formula."""


def _terms(
    probs: Tensor, log_p: Tensor, log_q: Tensor, not_in_p: Tensor, not_in_q: Tensor
) -> Tensor:
    """Return p log(p / q) for each outcome, given which outcomes each distribution rules out."""
    terms = probs * where((probs == 0) | not_in_q, 0, log_p - log_q)
    return where(not_in_q & ~not_in_p, math.inf, terms)


def _impossible_outcomes(d: Chance) -> list[Tensor]:
    """Return where a failure and where a success is ruled out, not only too unlikely to show."""
    if d._is_logits:
        return [d.logits == math.inf, d.logits == -math.inf]
    return [d.probs == 1, d.probs == 0]


@closed_form(Bernoulli, Bernoulli, float32)
def _one_trial(p: Chance, q: Chance) -> Tensor:
    logs, impossible = (p._log_chances(), q._log_chances()), map(_impossible_outcomes, (p, q))
    failure, success = map(_terms, (p._complement, p.probs), *logs, *impossible)
    return failure + success


@closed_form(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    rule = "kl_divergence: two binomials have no closed form where q has more trials."
    assert_all(p.total_count >= q.total_count, rule, _NoClosedForm)
    return where(p.total_count > q.total_count, math.inf, weighted(p.total_count, _one_trial(p, q)))


@closed_form(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _one_trial(p, q) / p.probs


@closed_form(Categorical, Categorical, float32)
@closed_form(OneHotCategorical, OneHotCategorical, float32)
def _categorical(p: Choice, q: Choice) -> Tensor:
    if p.param_shape[-1] != q.param_shape[-1]:
        raise ShapeError(
            f"kl_divergence: p has {p.param_shape[-1]} categories, but q has {q.param_shape[-1]}."
        )
    impossible = (d.logits == -math.inf if d._is_logits else d.probs == 0 for d in (p, q))
    return _terms(p.probs, p.logits, q.logits, *impossible).sum(-1)


@closed_form(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return xlogy(p.rate, p.rate / where(p.rate == 0, 1, q.rate)) - p.rate + q.rate


@closed_form(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - xlogy(p.probs, q.rate) - p.entropy()


closed_form(Poisson, Bernoulli)(infinite)
closed_form(Poisson, Binomial)(infinite)
