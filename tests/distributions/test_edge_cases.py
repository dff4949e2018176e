"""Extreme parameters, bad input, subclasses, PyTorch's module names and old pickles."""

import math
import pkgutil
from importlib import import_module

import pytest
import torch
from scipy import stats

import nnframe as nf
from nnframe import distributions as d
from nnframe import tensor


@pytest.mark.parametrize(
    ("find", "wanted"),
    [
        (lambda: d.Beta(2, 2.0**40).log_prob(tensor(2.0**-40)), 40 * math.log(2) - 1),
        (lambda: d.Beta(1, 1).log_prob(tensor([0.0, 1])).sum(), 0),
        (lambda: d.Binomial(2**40, 2.0**-40).log_prob(tensor(2.0)), -1 - math.log(2)),
        (lambda: d.Binomial(5, logits=math.inf).log_prob(tensor(5.0)), 0),
        (lambda: d.Binomial(tensor([1, 9]), 0.5).entropy()[0], math.log(2)),
        (lambda: d.Cauchy(0, 1).cdf(tensor(-1e20)), 1e-20 / math.pi),
        (lambda: d.Cauchy(0, 1).log_prob(tensor(1e30)), -math.log(math.pi * 1e60)),
        (lambda: d.ContinuousBernoulli(0.5).variance, 1 / 12),
        (lambda: d.ContinuousBernoulli(logits=-1e4).icdf(tensor(0.5)), math.log(2) / 1e4),
        (lambda: d.ContinuousBernoulli(logits=1e4).log_prob(tensor(1.0)), math.log(1e4)),
        (lambda: d.Dirichlet(tensor([1e7, 1e7])).entropy(), stats.beta(1e7, 1e7).entropy()),
        (lambda: d.Gamma(1e20, 1e20).log_prob(tensor(1.0)), stats.norm(0, 1e-10).logpdf(0)),
        (lambda: d.Gamma(1e20, 1e20).entropy(), stats.norm(0, 1e-10).entropy()),
        (lambda: d.GeneralizedPareto(0, 1, 0).icdf(tensor(0.5)), math.log(2)),
        (lambda: d.GeneralizedPareto(0, 1, 0).log_survival_function(tensor(200.0)), -200),
        (lambda: d.GeneralizedPareto(0, 1, -1).log_cdf(tensor(0.25)), math.log(0.25)),
        (lambda: d.Geometric(1e-20).log_prob(tensor(1e20)), math.log(1e-20) - 1),
        (lambda: d.Geometric(1).sample((100,)).sum(), 0),
        (lambda: d.Gumbel(0, 1).cdf(tensor(-4.0)), math.exp(-math.exp(4))),
        (lambda: d.Kumaraswamy(2, 5).mode, 1 / 3),
        (lambda: d.Laplace(0, 1).cdf(tensor(-50.0)), math.exp(-50) / 2),
        (lambda: d.Multinomial(200, tensor([0.0, 1, 0])).sample()[1], 200),
        (lambda: d.Multinomial(0, tensor([1.0, 1])).sample().sum(), 0),
        (lambda: d.NegativeBinomial(0, 0.5).log_prob(tensor(0.0)), 0),
        (lambda: d.NegativeBinomial(0, 0.5).sample((100,)).sum(), 0),
        (lambda: d.NegativeBinomial(2.0**40, 2.0**-40).log_prob(tensor(1.0)), -1),
        (lambda: d.Normal(0, 1).icdf(tensor(1e-30)), stats.norm.ppf(1e-30)),
        (lambda: d.Normal(tensor(0), 0.5).stddev, 0.5),
        (lambda: d.Pareto(1, 0.5).variance, math.inf),
        (lambda: d.Poisson(0).log_prob(tensor(0)), 0),
        (lambda: d.Poisson(1e15).log_prob(tensor(1e15)), stats.norm(0, 1e15**0.5).logpdf(0)),
        (lambda: d.StudentT(1e20).log_prob(tensor(2.0)), stats.norm.logpdf(2)),
        (lambda: d.StudentT(1e20).entropy(), stats.norm.entropy()),
        (lambda: d.VonMises(0, 1e12).log_prob(tensor(1e-6)), stats.norm(0, 1e-6).logpdf(1e-6)),
        (lambda: d.VonMises(0, 1e20).variance, 5e-21),
        (
            lambda: d.LowRankMultivariateNormal(
                nf.zeros(1), nf.ones(1, 1), tensor([1e-8])
            ).log_prob(tensor([2.0])),
            stats.norm.logpdf(2),
        ),
    ],
)
def test_extreme_parameters_in_float32(find, wanted):
    found = find()
    assert found.dtype is nf.float32
    assert found.item() == pytest.approx(wanted, rel=1e-5, abs=0 if wanted else 1e-12)


@pytest.mark.parametrize(
    ("make", "slope"),
    [
        (lambda x: d.Binomial(4, x).log_prob(tensor(0.0)), -4),
        (lambda x: d.ContinuousBernoulli(logits=x).icdf(tensor(0.5)), 1 / 8),
        (lambda x: d.ContinuousBernoulli(logits=x).log_prob(tensor(1.0)), 1 / 2),
        (lambda x: d.GeneralizedPareto(0, 1, x).log_prob(tensor(1.0)), -1 / 2),
        (lambda x: d.Laplace(0, 1).cdf(x), 1 / 2),
        (lambda x: d.Poisson(x).log_prob(tensor(0.0)), -1),
    ],
)
def test_gradients_where_a_formula_changes(make, slope):
    x = nf.zeros((), requires_grad=True)
    assert nf.autograd.grad(make(x), x)[0].item() == pytest.approx(slope)


def test_the_continuous_bernoullis_series_meet_its_closed_forms():
    both = d.ContinuousBernoulli(logits=tensor([0.02 - 1e-13, 0.02 + 1e-13], dtype=nf.float64))
    for near, far in both.mean, both.variance, both.log_prob(tensor(1.0)):
        assert near.item() == pytest.approx(far.item(), abs=1e-11)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: d.Bernoulli(0.5, 0.5), "either probs or logits"),
        (lambda: d.Beta(1, 1).log_prob(tensor(1.5)), "Beta: the value must be from 0.0 to 1.0"),
        (lambda: d.Binomial(2.5, 0.5), "total_count must be an integer"),
        (lambda: d.Binomial(3, 0.5).log_prob(tensor(4.0)), "from 0 to its upper bound"),
        (lambda: d.Binomial(999, tensor(0.5).bfloat16()), "cannot count beyond 256"),
        (lambda: d.Categorical(), "either probs or logits"),
        (lambda: d.Categorical(tensor([-1.0, -2])), "probs must be at least 0"),
        (lambda: d.Categorical(logits=nf.full((2,), -math.inf)), "logits must be a number"),
        (lambda: d.Categorical(nf.ones(2)).log_prob(tensor(-1)), "integer from 0 to 1"),
        (lambda: d.Chi2(0), "df must be above 0"),
        (lambda: d.Dirichlet(nf.ones(3)).log_prob(nf.ones(3)), "sum to 1"),
        (lambda: d.Dirichlet(nf.ones(3)).log_prob(nf.ones(1)), "event shape"),
        (lambda: d.Gamma([1.0], 1), "tensors and numbers"),
        (lambda: d.Gamma(1, math.nan), "Gamma: rate must be above 0"),
        (lambda: d.Geometric(0), "probs must be above 0"),
        (lambda: d.Independent(d.Normal(0, 1), 1), "no last 1 dims"),
        (lambda: d.LKJCholesky(1), "at least 2"),
        (
            lambda: d.MixtureSameFamily(d.Categorical(nf.ones(2)), d.Normal(nf.ones(3), 1)),
            "2 weights",
        ),
        (lambda: d.MultivariateNormal(nf.ones(2), -nf.eye(2)), "positive definite"),
        (lambda: d.MultivariateNormal(nf.ones(3), nf.eye(2)), "expected loc"),
        (lambda: d.Normal(0, -1), "Normal: scale must be above 0"),
        (lambda: d.Normal(0, 1).log_prob(0.5), "must be a tensor"),
        (lambda: d.Normal(0, 1).sample(5), r"Pass \(5,\)"),
        (lambda: d.Normal(nf.ones(2), 1).expand((1,)), "cannot become"),
        (lambda: d.Normal(nf.ones(2), 1).log_prob(nf.ones(3)), "do not broadcast"),
        (lambda: d.OneHotCategorical(nf.ones(2)).log_prob(nf.ones(2)), "one-hot"),
        (lambda: d.RelaxedBernoulli(0, 0.5), "temperature must be above 0"),
        (lambda: d.TransformedDistribution(d.Normal(0, 1), d.SoftmaxTransform()), "events of 1"),
        (lambda: d.Wishart(1, nf.eye(2)), "df must be above 1"),
    ],
)
def test_mistakes_are_named(mistake, words, maybe_compile):
    with pytest.raises(ValueError, match=words):
        maybe_compile(mistake)()


def test_validation_has_a_default_that_an_argument_overrides(monkeypatch):
    monkeypatch.setattr(d.Distribution, "_validate_args", True)
    d.Distribution.set_default_validate_args(False)
    assert d.Uniform(0, 1).expand((2,)).log_prob(tensor(2.0)).tolist() == [-math.inf] * 2
    with pytest.raises(ValueError, match="the value must be"):
        d.Uniform(0, 1, validate_args=True).expand((2,)).log_prob(tensor(2.0))


def test_autocast_leaves_a_density_in_float32():
    normal, x = d.MultivariateNormal(nf.zeros(2), tensor([[1, 0.9], [0.9, 1]])), nf.randn(5, 2)
    with nf.autocast("cpu", nf.bfloat16):
        found = normal.log_prob(x)
    assert nf.equal(found, normal.log_prob(x))


def test_a_kept_distribution_follows_its_parameters_through_training():
    shape, factor = nf.ones(2, requires_grad=True), nf.eye(2, requires_grad=True)

    def make():
        return d.Gamma(shape, 1), d.MultivariateNormal(shape, scale_tril=factor)

    kept, optimizer, x = make(), nf.optim.SGD([shape, factor], 0.1), tensor([2.0, 3])
    for _ in range(2):
        sum(-each.log_prob(x).sum() for each in kept).backward()
        optimizer.step()
    assert all(nf.equal(a.log_prob(x), b.log_prob(x)) for a, b in zip(kept, make()))


def test_a_subclass_with_its_own_init_needs_its_own_expand():
    class Unit(d.Normal):
        def __init__(self, loc):
            super().__init__(loc, 1)

    class Expandable(Unit):
        def expand(self, batch_shape, _instance=None):
            return super().expand(batch_shape, self._get_checked_instance(Expandable, _instance))

    with pytest.raises(NotImplementedError, match="its own expand"):
        Unit(0).expand((2,))
    assert Expandable(3).expand((2,)).mean.tolist() == [3, 3]


def test_every_class_can_be_imported_from_pytorchs_module():
    for module in pkgutil.iter_modules(torch.distributions.__path__):
        ours, theirs = (
            import_module(f"{m}.distributions.{module.name}") for m in ("nnframe", "torch")
        )
        assert getattr(d, module.name) is ours
        assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []


@pytest.mark.parametrize(
    ("family", "state", "mean"),
    [
        (d.Normal, {"loc": tensor(2.0), "scale": tensor(1.0), "batch_shape": nf.Size()}, 2),
        (d.Bernoulli, {"probs": tensor(0.5), "logits": tensor(0.0), "_from_logits": False}, 0.5),
        (d.MultivariateNormal, {"loc": tensor([3.0]), "scale_tril": nf.eye(1)}, 3),
    ],
)
def test_the_state_of_an_earlier_release_is_brought_up_to_date(family, state, mean):
    (old := family.__new__(family)).__setstate__(state)
    assert old.expand((2,)).mean.flatten().tolist() == [mean] * 2
    assert old.log_prob(old.sample()).isfinite()
