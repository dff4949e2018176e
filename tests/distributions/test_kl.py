"""The KL divergence of every pair that PyTorch knows, and the rules' registry."""

import math

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import distributions as d
from nnframe.distributions import kl_divergence, register_kl
from nnframe.distributions.kl import registry
from tests.distributions.table import FAMILIES, build
from tests.support.compare import assert_close

GENERIC = {"ExponentialFamily", "TransformedDistribution"}
PAIRS = [
    *(
        (p.__name__, q.__name__)
        for p, q in torch.distributions.kl._KL_REGISTRY
        if p.__name__ not in GENERIC
    ),
    *((name, name) for name in ("Chi2", "InverseGamma", "LogNormal", "LogisticNormal")),
    *(
        (name, f"{name} by logits")
        for name in ("Bernoulli", "Binomial", "Categorical", "Geometric")
    ),
]


def divergence(m, p, q, dtype="float64", device="cpu"):
    """Return the divergence between each two members of the batches, and its gradients."""

    def column(values):
        """Make other parameters for p, and in a batch of their own unless they are a matrix."""
        x = m.tensor(values, dtype=getattr(m, dtype), device=device, requires_grad=True)
        leaves.append(x)
        return 0.75 * (x[:, None] if len(x) == 2 and x.ndim == 1 else x)

    leaves = []
    pair = FAMILIES[p](m.distributions, column), build(q, m, dtype, device, leaves)
    if m is torch:  # many of whose rules do not broadcast
        pair = [x.expand(m.broadcast_shapes(*(x.batch_shape for x in pair))) for x in pair]
    found = m.distributions.kl_divergence(*pair)
    if not found.requires_grad:
        return [found]
    grads = m.autograd.grad(found.sum(), leaves, allow_unused=True)
    return [found, *(m.zeros_like(x) if g is None else g for x, g in zip(leaves, grads))]


@pytest.mark.parametrize(("p", "q"), PAIRS)
def test_divergences_and_their_gradients_are_pytorchs(p, q, device):
    ours, theirs = divergence(nf, p, q, device=device), divergence(torch, p, q)
    assert_close(ours[0], theirs[0], 1e-8)
    if theirs[0].isfinite().all():
        for found, wanted in zip(ours, theirs, strict=True):
            assert_close(found, wanted, 1e-8)


@pytest.mark.parametrize(("p", "q"), [(p, q) for p, q in PAIRS if p == q])
def test_compiled_float32_divergences(p, q):
    found = nf.compile(divergence, fullgraph=True)(nf, p, q, "float32")
    for ours, wanted in zip(found, divergence(nf, p, q), strict=True):
        assert ours.dtype is nf.float32
        assert_close(ours, wanted, 1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (d.Beta(2, 3), d.Uniform(-1, 1)),
        lambda: (d.ContinuousBernoulli(0.2), d.Uniform(0, 1)),
        lambda: (d.HalfCauchy(1), d.HalfCauchy(3)),
        lambda: (d.Pareto(2, 3), d.Pareto(1, 5)),
        lambda: (d.Uniform(0, 1), d.Beta(2, 3)),
        lambda: (d.Uniform(0, 1), d.ContinuousBernoulli(0.2)),
        lambda: (d.Uniform(0, 2), d.Gamma(2, 3)),
        lambda: (d.Uniform(2, 3), d.Pareto(2, 3)),
        lambda: (d.Wishart(4, nf.eye(2) + 1), d.Wishart(6, nf.eye(2))),
    ],
)
def test_other_divergences_are_their_integrals(make):
    """These are the edges of supports, and pairs that PyTorch lacks or gets wrong."""
    p, q = make()
    x = p.sample((20_000,))
    ratios = p.log_prob(x) - q.log_prob(x)
    error = 4 * ratios.std().item() / math.sqrt(len(x))
    assert kl_divergence(p, q).item() == pytest.approx(ratios.mean().item(), abs=error)


def test_close_distributions_in_half_precision():
    p, q = (nf.tensor(x, dtype=nf.bfloat16) for x in ([0, 2**-6, 0], [0.0, 0, 0]))
    found, wanted = (
        kl_divergence(*(d.Categorical(logits=x.to(t)) for x in (p, q)))
        for t in (p.dtype, nf.float64)
    )
    assert found.item() == pytest.approx(wanted.item(), rel=0.01)


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda: (d.Normal(0, 1), d.Poisson(1)), NotImplementedError, "from Normal to Poisson"),
        (lambda: (d.Cauchy(0, 1), d.Normal(0, 1)), NotImplementedError, "register_kl"),
        (lambda: (d.Binomial(2, 0.5), d.Binomial(3, 0.5)), NotImplementedError, "more trials"),
        (lambda: (d.Weibull(1, 2), d.Weibull(1, 3)), NotImplementedError, "equal, bijective"),
        (lambda: [d.Dirichlet(nf.ones(n)) for n in (1, 3)], ValueError, "event shapes"),
        (lambda: [d.Categorical(nf.ones(n)) for n in (1, 3)], ValueError, "categories"),
    ],
)
def test_pairs_without_a_divergence_are_refused(make, kind, words):
    with pytest.raises(kind, match=words):
        kl_divergence(*make())


def test_the_nearest_registered_rule_is_taken(monkeypatch):
    monkeypatch.setattr(registry, "_KL_REGISTRY", dict(registry._KL_REGISTRY))
    monkeypatch.setattr(registry, "_chosen", {})

    class Mine(d.Normal):
        pass

    mine = Mine(0, 1)
    assert kl_divergence(mine, mine).item() == 0
    register_kl(Mine, d.Normal)(lambda p, q: "left")
    assert kl_divergence(mine, mine) == "left"
    register_kl(d.Normal, Mine)(lambda p, q: "right")
    with pytest.warns(RuntimeWarning, match=r"register_kl\(Mine, Mine\)"):
        assert kl_divergence(mine, mine) == "left"
    with pytest.raises(TypeError, match="subclasses of Distribution"):
        register_kl(mine, Mine)


def test_an_exponential_family_gets_its_entropy_and_divergence_from_its_normaliser():
    class Waiting(d.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape)

        @property
        def _natural_params(self):
            return (-self.rate,)

        def _log_normalizer(self, theta):
            return -(-theta).log()

    def results(family):
        rate = nf.tensor([0.5, 3], requires_grad=True)
        found = family(rate).entropy(), kl_divergence(family(rate), family(rate[:, None] + 1))
        return [*found, *nf.autograd.grad(sum(y.sum() for y in found), rate)]

    for ours, wanted in zip(results(Waiting), results(d.Exponential), strict=True):
        assert_close(ours, wanted, 1e-5)
    with nf.no_grad():
        np.testing.assert_allclose(Waiting(nf.ones(1)).entropy(), 1)
