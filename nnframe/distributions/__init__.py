"""Probability distributions, with PyTorch's interface."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.distributions import aliases, transforms
from nnframe.distributions import constraints as constraints
from nnframe.distributions.constraint_registry import biject_to, transform_to
from nnframe.distributions.continuous.beta import Beta, Kumaraswamy
from nnframe.distributions.continuous.cauchy import Cauchy, HalfCauchy
from nnframe.distributions.continuous.continuous_bernoulli import ContinuousBernoulli
from nnframe.distributions.continuous.exponential import Exponential
from nnframe.distributions.continuous.fisher_snedecor import FisherSnedecor
from nnframe.distributions.continuous.gamma import Chi2, Gamma, InverseGamma
from nnframe.distributions.continuous.gumbel import Gumbel
from nnframe.distributions.continuous.laplace import Laplace
from nnframe.distributions.continuous.normal import HalfNormal, LogNormal, Normal
from nnframe.distributions.continuous.pareto import GeneralizedPareto, Pareto
from nnframe.distributions.continuous.relaxed_bernoulli import RelaxedBernoulli
from nnframe.distributions.continuous.student_t import StudentT
from nnframe.distributions.continuous.uniform import Uniform
from nnframe.distributions.continuous.von_mises import VonMises
from nnframe.distributions.continuous.weibull import Weibull
from nnframe.distributions.discrete.bernoulli import Bernoulli
from nnframe.distributions.discrete.binomial import Binomial
from nnframe.distributions.discrete.categorical import Categorical
from nnframe.distributions.discrete.geometric import Geometric
from nnframe.distributions.discrete.multinomial import Multinomial
from nnframe.distributions.discrete.negative_binomial import NegativeBinomial
from nnframe.distributions.discrete.one_hot_categorical import (
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from nnframe.distributions.discrete.poisson import Poisson
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.exp_family import ExponentialFamily
from nnframe.distributions.independent import Independent
from nnframe.distributions.kl import kl_divergence, register_kl
from nnframe.distributions.mixture_same_family import MixtureSameFamily
from nnframe.distributions.multivariate.dirichlet import Dirichlet
from nnframe.distributions.multivariate.lkj_cholesky import LKJCholesky
from nnframe.distributions.multivariate.logistic_normal import LogisticNormal
from nnframe.distributions.multivariate.lowrank_multivariate_normal import LowRankMultivariateNormal
from nnframe.distributions.multivariate.multivariate_normal import MultivariateNormal
from nnframe.distributions.multivariate.relaxed_categorical import RelaxedOneHotCategorical
from nnframe.distributions.multivariate.wishart import Wishart
from nnframe.distributions.transformed_distribution import TransformedDistribution
from nnframe.distributions.transforms import *  # noqa: F403

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli",
    "Dirichlet", "Distribution", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma",
    "GeneralizedPareto", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent",
    "InverseGamma", "Kumaraswamy", "LKJCholesky", "Laplace", "LogNormal", "LogisticNormal",
    "LowRankMultivariateNormal", "MixtureSameFamily", "Multinomial", "MultivariateNormal",
    "NegativeBinomial", "Normal", "OneHotCategorical", "OneHotCategoricalStraightThrough", "Pareto",
    "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT",
    "TransformedDistribution", "Uniform", "VonMises", "Weibull", "Wishart", "biject_to",
    "kl_divergence", "register_kl", "transform_to",
]  # fmt: skip
__all__ += transforms.__all__
__getattr__ = explain_missing(__name__, __all__)
aliases.install(__name__)
