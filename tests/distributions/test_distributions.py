"""Densities, entropies and divergences equal PyTorch's, and samples follow them."""

import numpy as np
import pytest
import torch

import nnframe as nf
from tests.support.compare import assert_close


def test_distributions_follow_pytorch(device):
    def results(m, where):
        x = m.tensor([[0.5, 2, 1], [0.1, 0.3, 3]], device=where, requires_grad=True)
        normal, other = m.distributions.Normal(x[0], x), m.distributions.Normal(x[1], 2.0)
        by_logits, by_probs = m.distributions.Categorical(logits=x), m.distributions.Categorical(x)
        choices = m.tensor([[2, 0], [1, 1], [0, 2]], device=where)
        found = [
            normal.log_prob(x[1]),
            normal.entropy(),
            normal.cdf(x[1]),
            normal.icdf(x / 4),
            normal.variance,
        ]
        found += [
            by_logits.log_prob(choices),
            by_probs.log_prob(choices[0, 0]),
            by_probs.entropy(),
            by_logits.probs,
        ]
        found += map(m.distributions.kl_divergence, (normal, by_logits), (other, by_probs))
        return [*found, *m.autograd.grad(sum(y.square().sum() for y in found), x)]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 2e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_samples_have_their_distribution(compiled, device):
    def draw(x):
        return nf.distributions.Normal(x, 2).rsample((20_000,)), nf.distributions.Categorical(
            x
        ).sample((20_000,))

    x = nf.tensor([1.0, 0, 3], device=device, requires_grad=True)
    values, choices = nf.compile(draw, disable=not compiled)(x)
    np.testing.assert_allclose(
        [values.mean(0).tolist(), values.std(0).tolist()], [[1, 0, 3], [2] * 3], atol=0.06
    )
    np.testing.assert_allclose(choices.bincount().cpu() / 20_000, [0.25, 0, 0.75], atol=0.015)
    assert nf.autograd.grad(values.mean(0).sum(), x)[0].tolist() == pytest.approx([1] * 3, 1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.Normal(0, -1),
        lambda d: d.Categorical(nf.tensor([-1.0, -2])),
        lambda d: d.Categorical(),
    ],
)
def test_impossible_distributions_are_refused(make):
    with pytest.raises(ValueError, match=r"Normal|Categorical"):
        make(nf.distributions)


def test_bernoulli_uniform_and_joint_distributions_follow_pytorch(device):
    def results(m, where):
        d, kl = m.distributions, m.distributions.kl_divergence
        x = m.tensor([[0.5, -2, 1], [0.1, 0, 3]], device=where, requires_grad=True)
        matrix = x.t() @ x + m.eye(3, device=where)
        pairs = [
            (d.Bernoulli(logits=x), d.Bernoulli(x.flip(0).sigmoid())),
            (d.Independent(d.Normal(x, 2), 1), d.Independent(d.Normal(x[0], x.exp()), 1)),
            (d.MultivariateNormal(x, matrix), d.MultivariateNormal(x[1], precision_matrix=matrix)),
            (d.MultivariateNormal(x[0], scale_tril=matrix.tril()),) * 2,
        ]
        found = [kl(p, q) for p, q in pairs]
        for p in (d.Uniform(x - 5, 4), *sum(pairs, ())):
            found += (
                p.log_prob((x > 0.3).float()),
                p.entropy(),
                p.mean,
                p.stddev,
                p.sample((2,)) * 0,
            )
        return [*found, *m.autograd.grad(sum(y.sum() for y in found), x)]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 5e-5)


def test_bernoulli_uniform_and_joint_samples_have_their_distribution(device):
    d, x = nf.distributions, nf.tensor([0.2, 0.9], device=device)
    joint = d.MultivariateNormal(x, x.new_tensor([[1, -0.6], [-0.6, 0.5]]))
    for p in (d.Bernoulli(x), d.Uniform(x, 2), joint):
        samples = p.sample((20_000,))
        assert_close(samples.mean(0), p.mean, 0.03)
        assert_close(samples.var(0), p.variance, 0.03)
    assert_close(samples.t().cov(), joint.covariance_matrix, 0.03)
