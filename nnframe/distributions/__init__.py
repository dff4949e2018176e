"""Probability distributions, with PyTorch's interface."""

from nnframe.core.missing import explain_missing
from nnframe.distributions.categorical import Categorical
from nnframe.distributions.kl import kl_divergence
from nnframe.distributions.normal import Normal

__all__ = ["Categorical", "Normal", "kl_divergence"]
__getattr__ = explain_missing(__name__, __all__)
