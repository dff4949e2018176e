"""The Kullback-Leibler divergence. Importing a module registers its rules."""

from nnframe.distributions.kl import continuous, discrete, generic, multivariate  # noqa: F401
from nnframe.distributions.kl.registry import kl_divergence, register_kl

__all__ = ["kl_divergence", "register_kl"]
