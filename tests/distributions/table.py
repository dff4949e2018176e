"""One distribution of each family, for either library.

A row takes the module `distributions`, and a function that makes a tensor of a list.
"""

import nnframe as nf

LOC, SCALE, SHAPE, PROBS = [-0.75, 0.5], [0.625, 1.5], [0.75, 5.5], [0.25, 0.875]
VECTORS, WEIGHTS = [[0.5, -1, 2], [0.25, 0, -0.5]], [[0.5, 1.25, 2], [3, 0.75, 1.5]]
COVARIANCE = [[2, 0.5, -0.25], [0.5, 1, 0.125], [-0.25, 0.125, 1.5]]


def symmetric(x):
    return (x + x.mT) / 2


FAMILIES = {
    "Bernoulli": lambda d, t: d.Bernoulli(t(PROBS)),
    "Bernoulli by logits": lambda d, t: d.Bernoulli(logits=t(LOC)),
    "Beta": lambda d, t: d.Beta(t(SHAPE), t([1.25, 2.5])),
    "Binomial": lambda d, t: d.Binomial(60, t([0.125, 0.75])),
    "Binomial by logits": lambda d, t: d.Binomial(60, logits=t(LOC)),
    "Categorical": lambda d, t: d.Categorical(t(WEIGHTS)),
    "Categorical by logits": lambda d, t: d.Categorical(logits=t(VECTORS)),
    "Cauchy": lambda d, t: d.Cauchy(t(LOC), t(SCALE)),
    "Chi2": lambda d, t: d.Chi2(t(SHAPE)),
    "ContinuousBernoulli": lambda d, t: d.ContinuousBernoulli(t(PROBS)),
    "ContinuousBernoulli by logits": lambda d, t: d.ContinuousBernoulli(logits=t([0.25, -3])),
    "Dirichlet": lambda d, t: d.Dirichlet(t(WEIGHTS)),
    "Exponential": lambda d, t: d.Exponential(t(SCALE)),
    "FisherSnedecor": lambda d, t: d.FisherSnedecor(t([1.5, 5]), t([12, 20])),
    "Gamma": lambda d, t: d.Gamma(t(SHAPE), t(SCALE)),
    "GeneralizedPareto": lambda d, t: d.GeneralizedPareto(t(LOC), t(SCALE), t([0.125, -0.25])),
    "Geometric": lambda d, t: d.Geometric(t(PROBS)),
    "Geometric by logits": lambda d, t: d.Geometric(logits=t(LOC)),
    "Gumbel": lambda d, t: d.Gumbel(t(LOC), t(SCALE)),
    "HalfCauchy": lambda d, t: d.HalfCauchy(t(SCALE)),
    "HalfNormal": lambda d, t: d.HalfNormal(t(SCALE)),
    "Independent": lambda d, t: d.Independent(d.Normal(t(VECTORS), t(WEIGHTS)), 1),
    "InverseGamma": lambda d, t: d.InverseGamma(t([6, 9]), t(SCALE)),
    "Kumaraswamy": lambda d, t: d.Kumaraswamy(t(SHAPE), t([1.25, 2.5])),
    "LKJCholesky": lambda d, t: d.LKJCholesky(4, t(SHAPE)),
    "Laplace": lambda d, t: d.Laplace(t(LOC), t(SCALE)),
    "LogNormal": lambda d, t: d.LogNormal(t(LOC), t([0.25, 0.5])),
    "LogisticNormal": lambda d, t: d.LogisticNormal(t(VECTORS), t(WEIGHTS) / 2),
    "LowRankMultivariateNormal": lambda d, t: d.LowRankMultivariateNormal(
        t(WEIGHTS), t(VECTORS).mT, t(WEIGHTS[0])
    ),
    "MixtureSameFamily": lambda d, t: d.MixtureSameFamily(
        d.Categorical(logits=t(VECTORS)), d.Normal(t(VECTORS), t(WEIGHTS))
    ),
    "MixtureSameFamily of vectors": lambda d, t: d.MixtureSameFamily(
        d.Categorical(t(SCALE)), d.Dirichlet(t(WEIGHTS))
    ),
    "Multinomial": lambda d, t: d.Multinomial(7, t(WEIGHTS)),
    "Multinomial of many": lambda d, t: d.Multinomial(200, logits=t(VECTORS)),
    "MultivariateNormal": lambda d, t: d.MultivariateNormal(t(VECTORS), symmetric(t(COVARIANCE))),
    "MultivariateNormal by precision": lambda d, t: d.MultivariateNormal(
        t(VECTORS), precision_matrix=symmetric(t(COVARIANCE))
    ),
    "MultivariateNormal by factor": lambda d, t: d.MultivariateNormal(
        t(VECTORS[0]), scale_tril=t([COVARIANCE] * 2).tril()
    ),
    "NegativeBinomial": lambda d, t: d.NegativeBinomial(t(SHAPE), t(PROBS)),
    "Normal": lambda d, t: d.Normal(t(LOC), t(SCALE)),
    "OneHotCategorical": lambda d, t: d.OneHotCategorical(t(WEIGHTS)),
    "OneHotCategoricalStraightThrough": lambda d, t: d.OneHotCategoricalStraightThrough(
        logits=t(VECTORS)
    ),
    "Pareto": lambda d, t: d.Pareto(t(SCALE), t([6, 9])),
    "Poisson": lambda d, t: d.Poisson(t([2.5, 30.5])),
    "RelaxedBernoulli": lambda d, t: d.RelaxedBernoulli(t(1.5), t(PROBS)),
    "RelaxedOneHotCategorical": lambda d, t: d.RelaxedOneHotCategorical(t(1.5), logits=t(VECTORS)),
    "StudentT": lambda d, t: d.StudentT(t([7, 300]), t(LOC), t(SCALE)),
    "TransformedDistribution": lambda d, t: d.TransformedDistribution(
        d.Normal(t(0.25), t(0.5)), [d.AffineTransform(t(LOC), t([1, -1])), d.TanhTransform()]
    ),
    "Uniform": lambda d, t: d.Uniform(t([0.125, 0.25]), t([0.5, 0.875])),
    "VonMises": lambda d, t: d.VonMises(t(LOC), t(SHAPE)),
    "Weibull": lambda d, t: d.Weibull(t(SCALE), t([1.25, 5.5])),
    "Wishart": lambda d, t: d.Wishart(t([4.5, 9]), symmetric(t(COVARIANCE))),
}
ONE_OF_EACH = [name for name in FAMILIES if " " not in name]


def build(name, m=nf, dtype="float64", device="cpu", leaves=None):
    """Make a row's distribution. Given `leaves`, its tensors need gradients and are added there."""

    def tensor(values):
        x = m.tensor(values, dtype=getattr(m, dtype), device=device)
        if leaves is not None:
            leaves.append(x.requires_grad_())
        return x

    return FAMILIES[name](m.distributions, tensor)
