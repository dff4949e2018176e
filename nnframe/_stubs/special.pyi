"""What the ops export to `special`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
from nnframe.ops.elementwise.special import digamma, erfc, erfinv, lgamma as gammaln, logit, digamma as psi, sinc, xlogy
from nnframe.ops.elementwise.unary import erf, exp2, sigmoid as expit, expm1, log1p, round
from nnframe.ops.nn.softmax import log_softmax, softmax
from nnframe.ops.reduce.reduction import logsumexp
from nnframe.ops.special_functions.bessel import bessel_j0, bessel_j1, bessel_y0, bessel_y1, i0, i0e, i1, i1e, i0 as modified_bessel_i0, i1 as modified_bessel_i1, modified_bessel_k0, modified_bessel_k1, scaled_modified_bessel_k0, scaled_modified_bessel_k1, spherical_bessel_j0
from nnframe.ops.special_functions.entropy import entr, xlog1py
from nnframe.ops.special_functions.gamma import mvlgamma as multigammaln, polygamma, zeta
from nnframe.ops.special_functions.incomplete_gamma import igamma as gammainc, igammac as gammaincc
from nnframe.ops.special_functions.normal import erfcx, log_ndtr, ndtr, ndtri
from nnframe.ops.special_functions.polynomials import chebyshev_polynomial_t, chebyshev_polynomial_u, hermite_polynomial_h, hermite_polynomial_he, laguerre_polynomial_l, legendre_polynomial_p
__all__ = ['bessel_j0', 'bessel_j1', 'bessel_y0', 'bessel_y1', 'chebyshev_polynomial_t', 'chebyshev_polynomial_u', 'digamma', 'entr', 'erf', 'erfc', 'erfcx', 'erfinv', 'exp2', 'expit', 'expm1', 'gammainc', 'gammaincc', 'gammaln', 'hermite_polynomial_h', 'hermite_polynomial_he', 'i0', 'i0e', 'i1', 'i1e', 'laguerre_polynomial_l', 'legendre_polynomial_p', 'log1p', 'log_ndtr', 'log_softmax', 'logit', 'logsumexp', 'modified_bessel_i0', 'modified_bessel_i1', 'modified_bessel_k0', 'modified_bessel_k1', 'multigammaln', 'ndtr', 'ndtri', 'polygamma', 'psi', 'round', 'scaled_modified_bessel_k0', 'scaled_modified_bessel_k1', 'sinc', 'softmax', 'spherical_bessel_j0', 'xlog1py', 'xlogy', 'zeta']
