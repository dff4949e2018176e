"""Probability distributions, with PyTorch's interface."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.distributions.bernoulli import Bernoulli
from nnframe.distributions.categorical import Categorical
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.independent import Independent
from nnframe.distributions.kl import kl_divergence
from nnframe.distributions.multivariate_normal import MultivariateNormal
from nnframe.distributions.normal import Normal
from nnframe.distributions.uniform import Uniform

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Independent", "MultivariateNormal", "Normal",
    "Uniform", "kl_divergence",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
