"""Gradients of any order."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use
from nnframe.autograd import functional
from nnframe.autograd.check import GradcheckError, gradcheck, gradgradcheck
from nnframe.autograd.engine import backward, grad
from nnframe.autograd.function import Function
from nnframe.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from nnframe.compat.variable import Variable

if TYPE_CHECKING:
    from nnframe.autograd import forward_ad
    from nnframe.diagnostics import detect_anomaly, set_detect_anomaly

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
__getattr__ = import_on_use(globals(), {".diagnostics": "detect_anomaly set_detect_anomaly"})
