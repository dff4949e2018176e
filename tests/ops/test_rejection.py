"""The rejection samplers draw from their distributions at any scale, and gamma has its gradient."""

import numpy as np
import pytest
from scipy import special, stats

import nnframe as nf
from nnframe.ops.sampling.rejection import _gamma_slope, log_standard_gamma, von_mises

COUNT = 20_000


def binomial(p):
    return lambda n: nf.binomial(n, n.new_tensor(p))


@pytest.mark.parametrize(
    ("sample", "parameter", "wanted"),
    [
        *((log_standard_gamma, a, stats.loggamma(a)) for a in (1e-3, 0.9, 1, 40)),
        (log_standard_gamma, 1e14, stats.norm(np.log(1e14), 1e-7)),
        *((nf.poisson, rate, stats.poisson(rate)) for rate in (0.1, 9.9, 10, 1e4)),
        (nf.poisson, 1e18, stats.norm(1e18, 1e9)),
        *(
            (binomial(p), n, stats.binom(n, p))
            for n, p in [(3, 0.3), (19, 0.5), (20, 0.5), (500, 0.9), (10**10, 2e-9)]
        ),
        *((von_mises, kappa, stats.vonmises(kappa)) for kappa in (1e-9, 2, 1e12)),
    ],
)
def test_samples_have_their_distribution(sample, parameter, wanted, device):
    x = sample(nf.full((COUNT,), parameter, dtype=nf.float64, device=device)).cpu().numpy()
    levels = wanted.cdf(x)
    if hasattr(wanted, "pmf"):  # spread each count over its step
        levels -= np.random.default_rng(0).random(COUNT) * wanted.pmf(x)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("sample", [log_standard_gamma, nf.poisson])
@pytest.mark.parametrize("ends", [(0.5, 12), (10, 30), (1, 2)])
def test_the_shortcuts_of_eager_mode_change_no_draw(sample, ends, device):
    x = nf.linspace(*ends, 5000, dtype=nf.float64, device=device).view(50, 100).t()
    results = []
    for function in sample, lambda x: nf.vmap(sample, randomness="same")(x[None])[0]:  # no reads
        nf.manual_seed(1)
        results.append(nf.cat([function(x).flatten(), nf.rand(2, device=device)]))
    assert nf.allclose(*results, rtol=1e-6)


def test_certain_counts():
    counts = nf.binomial(nf.tensor([0.0, 50, 50]), nf.tensor([0.5, 0, 1]))
    assert counts.tolist() == [0, 0, 50] and nf.poisson(nf.zeros(2)).tolist() == [0, 0]


def test_counts_take_a_generator():
    rates, state = nf.full((50,), 20.0), nf.get_rng_state()
    first, second = (nf.poisson(rates, nf.Generator().manual_seed(1)) for _ in range(2))
    assert nf.equal(first, second) and nf.equal(state, nf.get_rng_state())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nf.poisson(nf.tensor([-1.0])), "negative"),
        (lambda: nf.poisson(nf.tensor([1])), "floating-point"),
        (lambda: nf.binomial(nf.tensor([1.5]), nf.tensor([0.5])), "whole"),
        (lambda: nf.binomial(nf.tensor([2.0]), nf.tensor([1.5])), "from 0 to 1"),
    ],
)
def test_bad_parameters_are_refused(mistake, words):
    with pytest.raises(RuntimeError, match=words):
        mistake()


def test_the_gradient_of_a_gamma_variate_is_that_of_its_quantile(maybe_compile):
    @maybe_compile
    def draw(a):
        log_x = log_standard_gamma(a)
        return log_x.detach(), *nf.autograd.grad(log_x.sum(), a)

    a = np.geomspace(0.05, 1e4, 300)
    log_x, slope = (x.numpy() for x in draw(nf.tensor(a, requires_grad=True)))
    level = special.gammainc(a, np.exp(log_x))
    above, below = (np.log(special.gammaincinv(a * (1 + h), level)) for h in (1e-5, -1e-5))
    np.testing.assert_allclose(slope, (above - below) / (2e-5 * a), rtol=1e-7)


def test_a_gamma_variate_has_a_second_derivative():
    a = nf.tensor([0.3, 1.5, 4, 60], dtype=nf.float64, requires_grad=True)
    log_x = log_standard_gamma(a)
    (slope,) = nf.autograd.grad(log_x.sum(), a, create_graph=True)
    (curvature,) = nf.autograd.grad(slope.sum(), a)
    above, below = (_gamma_slope(a + h, log_x + h * slope) for h in (1e-5, -1e-5))
    assert curvature.allclose((above - below) / 2e-5, rtol=1e-5)
