"""Special functions, under the names that `torch.special` has for them."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.ops.elementwise.binary_special import xlogy
from nnframe.ops.elementwise.unary import erf, expm1, log1p
from nnframe.ops.elementwise.unary import sigmoid as expit
from nnframe.ops.elementwise.unary_special import digamma, erfc, erfinv, exp2, logit, sinc
from nnframe.ops.elementwise.unary_special import lgamma as gammaln
from nnframe.ops.nn.softmax import log_softmax, softmax
from nnframe.ops.out import give_out
from nnframe.ops.reduce.reduction import logsumexp

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_softmax",
    "logit", "logsumexp", "sinc", "softmax", "xlogy",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
give_out(globals())
