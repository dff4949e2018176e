"""What the ops export to `special`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
from nnframe.ops.elementwise.special import digamma, erfc, erfinv, lgamma as gammaln, logit, sinc, xlogy
from nnframe.ops.elementwise.unary import erf, exp2, sigmoid as expit, expm1, log1p
from nnframe.ops.nn.softmax import log_softmax, softmax
from nnframe.ops.reduce.reduction import logsumexp
__all__ = ['digamma', 'erf', 'erfc', 'erfinv', 'exp2', 'expit', 'expm1', 'gammaln', 'log1p', 'log_softmax', 'logit', 'logsumexp', 'sinc', 'softmax', 'xlogy']
