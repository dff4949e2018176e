"""Function transforms, which compose in any order."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.func.derivatives import grad, grad_and_value, jvp, linearize, vjp
from nnframe.func.jacobians import hessian, jacfwd, jacrev
from nnframe.func.modules import (
    functional_call,
    replace_all_batch_norm_modules_,
    stack_module_state,
)
from nnframe.func.vectorize import vmap

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "linearize",
    "replace_all_batch_norm_modules_", "stack_module_state", "vjp", "vmap",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
