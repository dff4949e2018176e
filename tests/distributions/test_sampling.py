"""Samples follow their distributions, carry the right gradients, and repeat with a seed."""

import numpy as np
import pytest
import torch
from scipy import stats

import nnframe as nf
from tests.distributions.table import FAMILIES, ONE_OF_EACH, build

pytestmark = pytest.mark.filterwarnings("ignore:Singular sample")  # PyTorch's Wishart, of any
COUNT = 4000


def columns(x):
    return np.array(x.tolist()).reshape(COUNT, -1).T


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "LKJCholesky"])
def test_samples_are_distributed_as_pytorchs(name, device):
    """Compare each coordinate, and the log-density, which shows how they depend on each other."""
    d = build(name, device=device)
    ours = d.sample((COUNT,))
    theirs = nf.tensor(build(name, torch).sample((COUNT,)).numpy(), device=device)
    for statistic in (lambda x: x), d.log_prob:
        a, b = (columns(statistic(x)).round(9) for x in (ours, theirs))
        assert stats.ks_2samp(a, b, axis=1, method="asymp").pvalue.min() > 1e-4


def test_lkj_correlations_have_their_beta_marginals(device):
    """PyTorch's samples do not, so it is no oracle here."""
    factor = nf.distributions.LKJCholesky(4, nf.tensor(0.75, device=device)).sample((COUNT,))
    rows, others = nf.tril_indices(4, 4, -1)
    marginal = stats.beta(0.75 + 1, 0.75 + 1, loc=-1, scale=2)
    for correlations in columns((factor @ factor.mT).cpu()[:, rows, others]):
        assert stats.kstest(correlations, marginal.cdf).pvalue > 1e-3


def test_the_mean_gradient_of_a_wishart_sample_is_the_gradient_of_its_mean():
    """PyTorch's rsample fails in backward, so it is no oracle here."""
    d = build("Wishart", leaves=(leaves := []))
    found = nf.autograd.grad(d.rsample((COUNT,)).mean(0).sum(), leaves, retain_graph=True)
    for ours, wanted in zip(found, nf.autograd.grad(d.mean.sum(), leaves)):
        assert ours.allclose(wanted, rtol=0.05)


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if build(name).has_rsample and name != "Wishart"]
)
def test_the_mean_gradient_of_rsample_is_pytorchs(name):
    def gradients(m):
        """Return 16 independent estimates of the gradient of a bounded function's mean."""
        estimates = []
        for _ in range(16):
            x = build(name, m, leaves=(leaves := [])).rsample((100,))
            weights = m.arange(1, x[0].numel() + 1).view(x.shape[1:])
            grads = m.autograd.grad((x.atan() * weights).mean(), leaves)
            estimates.append(m.cat([g.flatten() for g in grads]).tolist())
        return np.array(estimates)

    ours, theirs = gradients(nf), gradients(torch)
    error = np.sqrt((ours.var(0) + theirs.var(0)) / 16)
    assert (abs(ours.mean(0) - theirs.mean(0)) <= 5 * error + 1e-12).all()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_seed_gives_the_same_samples_eager_and_compiled(name):
    def draw():
        return build(name, dtype="float32", leaves=[]).sample(), nf.rand(2)

    found = []
    for function in draw, nf.compile(draw, fullgraph=True):
        nf.manual_seed(3)
        found.append(function())
    (eager, eager_next), (compiled, compiled_next) = found
    assert not eager.requires_grad and nf.equal(eager_next, compiled_next)
    assert eager.double().allclose(compiled.double(), 1e-5, 1e-6)


@pytest.mark.parametrize("dtype", [nf.float32, nf.float16, nf.bfloat16], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda d, x: d.Beta(x / 1000, x / 1000),
        lambda d, x: d.Dirichlet(x / 1000),
        lambda d, x: d.Gamma(x / 1000, 1),
        lambda d, x: d.Kumaraswamy(x / 100, x / 100),
        lambda d, x: d.LKJCholesky(3, x / 1000),
        lambda d, x: d.LogisticNormal(x, 100),
        lambda d, x: d.RelaxedBernoulli(0.01, logits=x),
        lambda d, x: d.RelaxedOneHotCategorical(0.01, logits=x),
        lambda d, x: d.Uniform(100 * x, 101),
        lambda d, x: d.Wishart(2.125 * x, x.diag()),
    ],
)
def test_rounding_leaves_a_sample_where_the_density_is_finite(make, dtype):
    d = make(nf.distributions, nf.ones(3, dtype=dtype))
    assert d.log_prob(d.sample((200,))).isfinite().all()


def test_tiny_concentrations_put_the_mass_in_the_corners():
    """The gamma variates underflow here, so their ratios are taken in logarithms."""
    x = nf.distributions.Dirichlet(nf.tensor([1e-6, 3e-6])).sample((COUNT,))
    assert (x.amax(-1) > 0.999).float().mean() > 0.99
    assert x.mean(0).tolist() == pytest.approx([0.25, 0.75], abs=0.03)
