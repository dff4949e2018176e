"""The special functions. `test_special_functions.py` follows each over its whole domain."""

import torch

from tests.ops.table.rows import N, ints, positive, real, row, unit, wide
from tests.support.special_functions import SCIPY, slope

POLYNOMIALS = [name for name in SCIPY if "polynomial" in name]


def special(m, name, *inputs):
    """Call a function that PyTorch does not differentiate, for which SciPy then stands in."""
    if m is not torch:
        return getattr(m.special, name)(*inputs)
    arrays = [x.detach().double().numpy() if torch.is_tensor(x) else x for x in inputs]
    result = torch.tensor(SCIPY[name](*arrays))
    for i, x in enumerate(inputs):
        if torch.is_tensor(x) and x.requires_grad:
            result = result + (x - x.detach()) * torch.tensor(slope(SCIPY[name], arrays, i, 2e-4))
    return result.to(inputs[0].dtype)


row(
    "normal distribution",
    lambda m, x, p: (
        m.special.ndtr(x),
        m.special.log_ndtr(x),
        m.special.erfcx(x.abs()),
        m.special.ndtri(p),
    ),
    wide(N, 5),
    unit(N, 5),
    bad=(lambda m, x, p: m.special.ndtri(0.5), "ndtri", "float"),
)
row(
    "entr xlog1py",
    lambda m, x, p: (
        m.special.entr(p),
        m.special.xlog1py(x, p),
        m.special.xlog1py(2, p),
        m.special.xlog1py(x, 0.5),
    ),
    real(N, 5),
    unit(5),
    bad=(lambda m, x, p: m.special.xlog1py(x, p[:2]), "xlog1py", "(3, 5)", "(2,)"),
)
row(
    "polygamma mvlgamma",
    lambda m, x: (m.polygamma(0, x), x.polygamma(2), m.special.multigammaln(x + 1, 3)),
    positive(N, 5),
    bad=(lambda m, x: m.polygamma(-1, x), "polygamma", "at least 0", "-1"),
)
row("zeta", lambda m, s, q: special(m, "zeta", s + 1, q), positive(N, 1), positive(4))
row(
    "gammainc",
    lambda m, a, x: (m.igamma(a.to(x.dtype), x), m.igammac(a.to(x.dtype), x)),
    ints(1, 4, N, 4),
    positive(4),
    bad=(lambda m, a, x: m.igamma(a.t(), x), "igamma", "(4, 3)", "(4,)"),
)
row(
    "bessel i",
    lambda m, x: (m.i0(x), m.special.i1(x), m.special.i0e(9 * x), m.special.i1e(9 * x)),
    real(N, 5),
)
row(
    "bessel j y k",
    lambda m, x: [x * special(m, name, 3 * x.detach()) for name in SCIPY if "bessel" in name],
    positive(N, 5),
    detaches=True,
)
row(
    "orthogonal polynomials",
    lambda m, x: [special(m, name, x, n) for n, name in enumerate(POLYNOMIALS)],
    unit(N, 5),
)
row(
    "polynomials of several degrees",
    lambda m, x, n: special(m, "legendre_polynomial_p", x, n),
    unit(N, 1),
    ints(0, 5, 4),
    bad=(lambda m, x, n: m.special.legendre_polynomial_p(x.t(), n), "legendre", "(1, 3)", "(4,)"),
    reads_values=True,
)
