"""Gradients of any order."""

from nnframe.autograd import functional
from nnframe.autograd.check import GradcheckError, gradcheck, gradgradcheck
from nnframe.autograd.engine import backward, grad
from nnframe.autograd.function import Function
from nnframe.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from nnframe.core.missing import explain_missing

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
__getattr__ = explain_missing(__name__, __all__)
