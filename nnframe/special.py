"""Special functions, under the names that `torch.special` has for them."""

from nnframe.core.missing import explain_missing
from nnframe.ops.arithmetic import xlogy
from nnframe.ops.out import give_out
from nnframe.ops.reduction import logsumexp
from nnframe.ops.softmax import log_softmax, softmax
from nnframe.ops.special import digamma, erfc, erfinv, exp2, logit, sinc
from nnframe.ops.special import lgamma as gammaln
from nnframe.ops.unary import erf, expm1, log1p
from nnframe.ops.unary import sigmoid as expit

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_softmax",
    "logit", "logsumexp", "sinc", "softmax", "xlogy",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
give_out(globals())
