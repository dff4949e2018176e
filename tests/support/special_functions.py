"""SciPy's special functions, under the names and in the argument order of `torch.special`."""

import numpy as np
from scipy import special


def _of_degree(evaluate):
    return lambda x, n: evaluate(np.asarray(n).astype(int), x)


_SAME = "entr erfcx gammainc gammaincc i0 i0e i1 i1e log_ndtr ndtr ndtri zeta digamma erfinv"
SCIPY = {name: getattr(special, name) for name in _SAME.split()} | {
    "bessel_j0": lambda x: special.jv(0, x),
    "bessel_j1": lambda x: special.jv(1, x),
    "bessel_y0": lambda x: special.yv(0, x),
    "bessel_y1": lambda x: special.yv(1, x),
    "modified_bessel_k0": special.k0,
    "modified_bessel_k1": special.k1,
    "scaled_modified_bessel_k0": special.k0e,
    "scaled_modified_bessel_k1": special.k1e,
    "spherical_bessel_j0": lambda x: special.spherical_jn(0, np.abs(x)),
    "chebyshev_polynomial_t": _of_degree(special.eval_chebyt),
    "chebyshev_polynomial_u": _of_degree(special.eval_chebyu),
    "hermite_polynomial_h": _of_degree(special.eval_hermite),
    "hermite_polynomial_he": _of_degree(special.eval_hermitenorm),
    "laguerre_polynomial_l": _of_degree(special.eval_laguerre),
    "legendre_polynomial_p": _of_degree(special.eval_legendre),
}


def slope(function, arrays, i, step):
    """Differentiate by the i-th operand, with a central difference of the fourth order."""

    def across(k):
        after, before = ([*arrays[:i], arrays[i] + s * step, *arrays[i + 1 :]] for s in (k, -k))
        return function(*after) - function(*before)

    return (8 * across(1) - across(2)) / (12 * step)
