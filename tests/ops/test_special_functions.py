"""The special functions over their whole domains, against SciPy, and at their poles and borders."""

from math import inf, nan, pi, sqrt

import numpy as np
import pytest
import scipy.special

import nnframe as nf
from tests.support.special_functions import SCIPY, slope

PRECISION = {"float32": 2e-7, "float64": 1e-12}
in_both_dtypes = pytest.mark.parametrize("dtype", PRECISION)

POSITIVE = np.concatenate([np.geomspace(1e-30, 1e30, 61), np.arange(1, 321) / 8])
REAL = np.concatenate([-POSITIVE, POSITIVE])
MODERATE = REAL[abs(REAL) < 1e4]  # SciPy loses the phase of an oscillation beyond
TAILS = np.geomspace(1e-37, 0.5, 100)
DOMAINS = {
    "erfcx ndtr log_ndtr i0 i1 i0e i1e": REAL,
    "entr modified_bessel_k0 modified_bessel_k1": POSITIVE,
    "scaled_modified_bessel_k0 scaled_modified_bessel_k1": POSITIVE,
    "bessel_j0 bessel_j1 spherical_bessel_j0": MODERATE,
    "bessel_y0 bessel_y1": MODERATE[MODERATE > 0],
    "ndtri": np.concatenate([TAILS, 1 - TAILS[TAILS > 1e-7], np.arange(1, 64) / 64]),
}
DOMAIN_OF = {name: domain for names, domain in DOMAINS.items() for name in names.split()}


def evaluated(function, *operands, dtype="float64", device="cpu"):
    """Return the values and each operand's gradient. All calls have one shape, to share traces."""
    options = {"dtype": getattr(nf, dtype), "device": device, "requires_grad": True}
    y = function(*(inputs := [nf.tensor(np.resize(x, 800), **options) for x in operands]))
    results = (y, *nf.autograd.grad(y.sum(), inputs))
    return [x[: len(operands[0])].detach().cpu().numpy() for x in results]


def assert_relatively_close(got, want, rtol):
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(got, want.astype(got.dtype), rtol, np.finfo(got.dtype).tiny)


def grid(dtype, *axes):
    return [x.ravel().astype(dtype).astype(float) for x in np.meshgrid(*axes)]


@in_both_dtypes
@pytest.mark.parametrize("name", DOMAIN_OF)
def test_values_over_the_whole_domain(name, dtype, device):
    (x,) = grid(dtype, DOMAIN_OF[name])
    got, gradient = evaluated(getattr(nf.special, name), x, dtype=dtype, device=device)
    assert_relatively_close(got, SCIPY[name](x), PRECISION[dtype])
    assert not np.isnan(gradient).any()


@pytest.mark.parametrize("name", DOMAIN_OF)
def test_gradients_across_the_seams_of_the_formulas(name):
    x = np.arange(1, 64) / 64 if name == "ndtri" else DOMAIN_OF[name]
    x = x[(abs(x) > 0.01) & (abs(x) <= 26)]
    _, gradient = evaluated(getattr(nf.special, name), x)
    np.testing.assert_allclose(gradient, slope(SCIPY[name], [x], 0, 2e-5), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", ["bessel_j1", "bessel_y0", "modified_bessel_k1"])
def test_bessels_equation_holds_for_the_second_derivative(name):
    x = nf.tensor([0.1, 1.5, 2, 3.5, 4, 30], dtype=nf.float64, requires_grad=True)
    y = getattr(nf.special, name)(x)
    (first,) = nf.autograd.grad(y.sum(), x, create_graph=True)
    (second,) = nf.autograd.grad(first.sum(), x)
    factor = int(name[-1]) + x * x * (1 if "modified" in name else -1)
    assert (x * x * second + x * first).allclose(factor * y, rtol=1e-11, atol=0)


def test_the_second_derivatives_of_igamma_by_its_shape():
    a, x = np.array([0.5, 3, 20]), np.array([0.4, 5, 18])
    inputs = [nf.tensor(each, requires_grad=True) for each in (a, x)]
    (first,) = nf.autograd.grad(nf.igamma(*inputs).sum(), inputs[0], create_graph=True)
    for i, second in enumerate(nf.autograd.grad(first.sum(), inputs)):
        want = slope(lambda *both: slope(SCIPY["gammainc"], both, 0, 1e-3), [a, x], i, 1e-3)
        np.testing.assert_allclose(second, want, rtol=1e-5)


BORDERS = {  # x, the value and the gradient
    "erfcx": [(inf, 0, 0), (-inf, inf, -inf), (1e10, 1e-10 / sqrt(pi), -1e-20 / sqrt(pi))],
    "ndtr": [(inf, 1, 0), (-inf, 0, 0)],
    "log_ndtr": [(inf, 0, 0), (-inf, -inf, inf), (-1e10, -5e19, 1e10)],
    "ndtri": [(0, -inf, inf), (1, inf, inf), (0.5, 0, sqrt(2 * pi)), (1.5, nan, nan)],
    "entr": [(0, 0, inf), (1, 0, -1), (-1, -inf, nan), (inf, -inf, -inf)],
    "logit": [(0, -inf, inf), (1, inf, inf), (0.5, 0, 4)],
    "sinc": [(0, 1, 0), (2e-4, 1 - (pi * 2e-4) ** 2 / 6, -(pi**2) * 2e-4 / 3)],
    "digamma": [(0, -inf, inf), (inf, inf, 0)],
    "i0": [(0, 1, 0), (inf, inf, inf), (-inf, inf, -inf)],
    "i1": [(0, 0, 0.5), (inf, inf, inf), (-inf, -inf, inf)],
    "i0e": [(0, 1, 0), (inf, 0, 0), (1e10, 1e-5 / sqrt(2 * pi), -5e-16 / sqrt(2 * pi))],
    "i1e": [(0, 0, 0.5), (-inf, 0, 0)],
    "bessel_j0": [(0, 1, 0), (inf, 0, 0)],
    "bessel_j1": [(0, 0, 0.5), (-inf, 0, 0)],
    "bessel_y0": [(0, -inf, inf), (inf, 0, 0)],
    "bessel_y1": [(0, -inf, inf), (-0.0, -inf, inf), (inf, 0, 0)],
    "modified_bessel_k0": [(0, inf, -inf), (inf, 0, 0)],
    "modified_bessel_k1": [(0, inf, -inf), (inf, 0, 0)],
    "scaled_modified_bessel_k0": [(0, inf, -inf), (inf, 0, 0)],
    "scaled_modified_bessel_k1": [(0, inf, -inf), (inf, 0, 0)],
    "spherical_bessel_j0": [(0, 1, 0), (inf, 0, 0)],
}


@in_both_dtypes
@pytest.mark.parametrize("name", BORDERS)
def test_poles_and_borders(name, dtype, device):
    x, *want = zip(*BORDERS[name], (nan, nan, nan))
    got = evaluated(getattr(nf.special, name), x, dtype=dtype, device=device)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["bessel_y0", "bessel_y1", "modified_bessel_k0", "modified_bessel_k1"]
)
def test_a_function_of_the_second_kind_is_nan_below_zero(name):
    assert getattr(nf.special, name)(nf.tensor([-1e-30, -1, -inf])).isnan().all()


@pytest.mark.parametrize("name", ["digamma", "erfinv"])
def test_a_float64_series_has_all_its_digits(name):
    x = 1 - np.geomspace(1e-15, 0.9, 50)
    assert_relatively_close(evaluated(getattr(nf, name), x)[0], SCIPY[name](x), 1e-14)


@in_both_dtypes
@pytest.mark.parametrize("n", [1, 2, 7])
def test_polygamma_on_both_sides_of_zero(n, dtype, device):
    (x,) = grid(dtype, np.concatenate([POSITIVE, -np.arange(30) - 0.3, [-1e-9, 0, -3, inf]]))
    got = evaluated(lambda x: nf.polygamma(n, x), x, dtype=dtype, device=device)
    for order, each in enumerate(got, n):
        want = np.where(x == inf, 0, scipy.special.polygamma(order, x))
        assert_relatively_close(each, want, PRECISION[dtype])


def test_polygamma_of_an_order_whose_factorial_overflows():
    x = nf.tensor([100.0, 101.0], dtype=nf.float64)
    step = np.exp(scipy.special.gammaln(201) - 201 * np.log(100))
    assert nf.polygamma(200, x).diff().item() == pytest.approx(step, rel=1e-11)


@in_both_dtypes
def test_zeta(dtype, device):
    s, q = grid(dtype, [0.5, 1, 1.001, 1.5, 2, 3, 8, 30], [-4.3, -2, 0, 1e-3, 0.7, 1, 12, 1e3, 1e6])
    got, _, by_q = evaluated(nf.special.zeta, s, q, dtype=dtype, device=device)
    assert_relatively_close(got, scipy.special.zeta(s, q), PRECISION[dtype])
    want = -s * scipy.special.zeta(s + 1, q)
    assert_relatively_close(by_q[s > 1], want[s > 1], PRECISION[dtype])


@in_both_dtypes
@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma_keeps_its_digits_in_both_tails(name, dtype, device):
    shapes = [1e-20, 1e-4, 0.3, 0.99, 1, 1.5, 4, 9.9, 10, 60, 300]
    a, x = grid(dtype, shapes, [1e-20, 0.01, 0.5, 0.99, 1, 2, 4, 10, 55, 290, 300, 330])
    got, by_a, by_x = evaluated(getattr(nf.special, name), a, x, dtype=dtype, device=device)
    assert_relatively_close(got, SCIPY[name](a, x), PRECISION[dtype])
    sign = 1 if name == "gammainc" else -1
    density = np.exp((a - 1) * np.log(x) - x - scipy.special.gammaln(a))
    assert_relatively_close(by_x, sign * density, PRECISION[dtype])
    is_small = got < 0.9  # so that a difference has digits
    want = slope(SCIPY[name], [a, x], 0, 1e-5 * a)
    assert_relatively_close(by_a[is_small], want[is_small], 1e-6)


def test_incomplete_gamma_at_borders_and_huge_shapes(device):
    cases = [  # a, x, the value and the gradient by x
        (0.5, 0, 0, inf),
        (1, 0, 0, 1),
        (2, 0, 0, 0),
        (0, 1, 1, 0),
        (2, inf, 1, 0),
        (inf, 2, 0, 0),
        (1e12, 1e12, 0.5 + 1e-6 / (3 * sqrt(2 * pi)), 1e-6 / sqrt(2 * pi)),
        (1e300, 1e300, 0.5, 1e-150 / sqrt(2 * pi)),
    ]
    a, x, *want = zip(*cases)
    got, by_a, by_x = evaluated(nf.igamma, a, x, device=device)
    np.testing.assert_allclose([got, by_x], want, rtol=1e-9)
    np.testing.assert_allclose(by_a, [0] * 6 + [-x for x in want[1][6:]], rtol=1e-6)
    undefined = nf.tensor([[0, 0], [inf, inf], [-1, 1], [1, -1], [nan, 1], [1, nan]], device=device)
    assert nf.igammac(*undefined.T).isnan().all()


@pytest.mark.parametrize("name", [name for name in SCIPY if "polynomial" in name])
def test_polynomials_of_high_degree(name, device):
    x, n = np.linspace(-3, 3, 14)[:, None], np.array([0, 1, 2, 7, 40])
    function, inputs = getattr(nf.special, name), nf.tensor(x, device=device)
    assert_relatively_close(
        function(inputs, nf.tensor(n, device=device)).cpu().numpy(), SCIPY[name](x, n), 1e-11
    )
    assert not function(inputs, -1).any()


def test_integers_give_the_default_dtype():
    x = nf.tensor([1, 2])
    results = [x.i0(), x.igamma(x), x.polygamma(1), nf.special.zeta(2, x), nf.special.ndtr(x)]
    assert {y.dtype for y in results} == {nf.float32}
