"""The places from which programs written for PyTorch import its base classes."""

from nnframe.core.missing import explain_missing
from nnframe.nn.module import Module
from nnframe.nn.modules import batchnorm, loss, module, utils

__all__ = ["Module", "batchnorm", "loss", "module", "utils"]
__getattr__ = explain_missing(__name__, __all__)
