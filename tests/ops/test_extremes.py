"""Values and gradients at borders, at singular points, and near the ends of a dtype's range."""

import math

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.distributions import Bernoulli, Categorical, Normal, kl_divergence

both_ways = pytest.mark.parametrize("compiled", [False, True])


def with_gradient(m, function, values, device="cpu", compiled=False, dtype="float32"):
    def run(x):
        y = function(m, x)
        weights = m.arange(1, y.numel() + 1, device=device).view(y.shape)
        return y.detach(), m.autograd.grad((y * weights).sum(), x)[0]

    x = m.tensor(values, dtype=getattr(m, dtype), device=device, requires_grad=True)
    return [y.tolist() for y in (nf.compile(run) if compiled else run)(x)]


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, equal_nan=False)


@both_ways
@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("sizes", [(8, 8), (1, 2), (2, 2, 2)])
def test_a_grid_on_the_border_has_pytorchs_gradient(sizes, padding, corners, compiled, device):
    def sample(m, grid):
        image = 100 + m.arange(math.prod(sizes), device=grid.device).float().view(1, 1, *sizes)
        return m.nn.functional.grid_sample(image, grid, "bilinear", padding, corners)

    line = [-1.5, -1, -0.875, -0.5, 0.125, 0.5, 0.875, 1, 1.25]
    grid = np.stack(np.meshgrid(*[line] * len(sizes)), -1)[None]
    got = with_gradient(nf, sample, grid, device, compiled)
    assert_close(got, with_gradient(torch, sample, grid))


KINKS = {
    "clamp": lambda m, x: x.clamp(0, 2),
    "ties": lambda m, x: m.stack([x.max(), x.amin(), m.maximum(x, x.flip(0)).sum()]),
    "pow": lambda m, x: m.cat([x**0, x**1, x**1.5, 0**x, x**x]),
    "norms": lambda m, x: m.stack([x.norm(p) for p in (-2, -1, -0.5, 0, 1, 1.5, 2, 3)]),
    "norms of zeros": lambda m, x: m.stack([x[:2].norm(p) for p in (-1, 0.5, 2, 3, math.inf)]),
    "std of equals": lambda m, x: x[2:].std(),
    "reflect": lambda m, x: m.nn.functional.pad(x[None], (3, 3), "reflect"),
    "interpolate": lambda m, x: m.nn.functional.interpolate(x[None, None], 7, mode="linear"),
    "matrix_power": lambda m, x: m.linalg.matrix_power(x.view(2, 2), 0),
}


@both_ways
@pytest.mark.parametrize("name", KINKS)
def test_gradients_at_kinks_are_finite_and_pytorchs(name, compiled, device):
    got = with_gradient(nf, KINKS[name], [0.0, 0, 2, 2], device, compiled)
    assert_close(got, with_gradient(torch, KINKS[name], [0.0, 0, 2, 2]))


@both_ways
@pytest.mark.parametrize(
    "use",
    [
        lambda x, none: x.masked_scatter(x > 9, none),
        lambda x, none: nf.cat([none, x[None]], 1),
        lambda x, none: nf.hstack([x, none]),
        lambda x, none: x.index_add(0, none.long(), none),
        lambda x, none: x.index_put((none.long(),), none),
        lambda x, none: x.scatter_reduce(0, none.long(), none, "amax"),
        lambda x, none: x + none.norm() + none.norm(3) + none @ none,
    ],
)
def test_an_empty_operand_gets_an_empty_gradient(use, compiled, device):
    def gradients(*inputs):
        return nf.autograd.grad(use(*inputs).sum(), inputs)

    x, none = (nf.ones(n, device=device, requires_grad=True) for n in (2, 0))
    found = nf.compile(gradients, disable=not compiled)(x, none)
    assert [g.tolist() for g in found] == [[1, 1], []]


def test_a_source_that_the_mask_never_reaches_gets_zeros(device):
    source = nf.ones(3, device=device, requires_grad=True)
    for x in nf.ones(2, device=device), nf.ones(0, device=device):
        assert (
            nf.autograd.grad(x.masked_scatter(x > 1, source).sum(), source)[0].tolist() == [0] * 3
        )


@both_ways
def test_the_determinant_of_a_singular_matrix_has_its_cofactors_as_gradient(compiled, device):
    batch = [[[1.0, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [3, 4]], [[0, 1], [0, 0]]]
    cofactors = [[[d, -c], [-b, a]] for (a, b), (c, d) in batch]
    got = with_gradient(nf, lambda m, x: m.linalg.det(x), batch, device, compiled)
    assert_close(got, ([0, 0, -2, 0], np.arange(1, 5)[:, None, None] * cofactors))


def test_equal_singular_values_give_the_right_gradient_or_nan(device):
    def polar(x):
        u, _, vh = nf.linalg.svd(x)
        return u @ vh

    x = nf.eye(3, dtype=nf.float64, device=device, requires_grad=True)
    assert nf.autograd.gradcheck(polar, x)
    values, vectors = nf.linalg.eigh(x)
    assert nf.autograd.grad((vectors * values.log() @ vectors.mT).sum(), x)[0].isnan().any()


@both_ways
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        ("float32", 3e19),
        ("float32", 8e37),
        ("float32", 1e-30),
        ("float64", 1e200),
        ("float64", 1e-200),
    ],
)
@pytest.mark.parametrize(
    "length",
    [
        lambda m, x: x.std(),
        lambda m, x: m.std_mean(x.view(2, 3), 1, correction=0)[0][:1],
        lambda m, x: x.norm(),
        lambda m, x: x.norm(7),
        lambda m, x: x.norm(-3),
    ],
)
def test_norms_scale_with_their_input(length, dtype, scale, compiled, device):
    values = np.array([1.0, 2, 2, -1, 0.5, 1.5])
    size, gradient = with_gradient(nf, length, values * scale, device, compiled, dtype)
    assert_close([np.divide(size, scale), gradient], with_gradient(torch, length, values))


def test_long_rows_have_their_norms_at_any_scale(device):
    for scale in 1e-30, 1, 1e30:
        rows = nf.tensor([[scale], [1.0]], device=device).repeat(1, 1 << 16)
        assert (rows.norm(2, 1) / rows[:, 0]).tolist() == pytest.approx([256, 256])


def test_a_variance_may_be_smaller_than_its_sum_of_squares(device):
    x = nf.tensor([1e19, -1e19] * 50, device=device)
    assert x.var(correction=0).item() == pytest.approx(1e38)


@both_ways
@pytest.mark.parametrize(
    ("p", "q", "want"),
    [
        ([0.0], [20.0], 9.306853),
        ([0.0], [-200.0], 99.306853),
        ([200.0], [-200.0], 200),
        ([math.inf], [0.0], math.log(2)),
        ([math.inf], [math.inf], 0),
        ([-200.0], [-math.inf], math.inf),
    ],
)
def test_divergences_from_extreme_logits(p, q, want, compiled, device):
    def divergences(p, q):
        pairs = [nf.cat([x.clamp(max=0), (-x).clamp(max=0)]) for x in (p, q)]
        coins = kl_divergence(Bernoulli(logits=p), Bernoulli(logits=q))[0]
        return coins, kl_divergence(*(Categorical(logits=x) for x in pairs))

    logits = [nf.tensor(x, device=device) for x in (p, q)]
    found = nf.compile(divergences, disable=not compiled)(*logits)
    assert [x.item() for x in found] == pytest.approx([want] * 2)


def test_the_divergence_from_an_unlikely_category_has_its_gradient(device):
    def divergence(m, x):
        return kl_divergence(Categorical(logits=x.detach() * 0), Categorical(logits=x))

    assert_close(with_gradient(nf, divergence, [0.0, -120], device), (59.306853, [0.5, -0.5]))


def test_the_divergence_from_a_certain_coin_is_infinite():
    p, q = (Bernoulli(nf.tensor(x)) for x in ([0.5, 0, 0], [0.0, 1, 0]))
    assert kl_divergence(p, q).tolist() == [math.inf, math.inf, 0]


def test_likelihoods_and_entropies_of_extreme_parameters(device):
    coins = Bernoulli(logits=nf.tensor([math.inf, -math.inf, 200, 20], device=device))
    found = coins.log_prob(nf.tensor([1.0, 1, 0, 0], device=device))
    assert found.tolist() == [0, -math.inf, -200, -20]
    assert coins.entropy().tolist() == pytest.approx([0, 0, 0, 21 * math.exp(-20)], rel=1e-5)
    narrow, wide = (Normal(nf.zeros((), device=device), scale) for scale in (1e-30, 1))
    assert kl_divergence(narrow, wide).item() == pytest.approx(30 * math.log(10) - 0.5)


def test_lstsq_by_gels_keeps_a_column_of_small_values(device):
    t = nf.linspace(-1, 1, 1000, device=device)
    a = nf.stack([t * 0 + 1e5, t], 1)
    assert nf.linalg.lstsq(a, 3 * t, driver="gels").solution[1].item() == pytest.approx(3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_frexp_and_nextafter_are_exact(dtype, device):
    limits = torch.finfo(getattr(torch, dtype))
    sizes = [0, limits.tiny * limits.eps, limits.tiny, 0.3, 1 - limits.eps / 2, 1, 8, limits.max]
    values = [sign * size for size in (*sizes, math.inf, math.nan) for sign in (1.0, -1.0)]

    def run(m, **place):
        x = m.tensor(values, dtype=getattr(m, dtype), **place)
        return repr([y.tolist() for y in (*m.frexp(x), m.nextafter(x[:, None], x))])

    assert run(nf, device=device) == run(torch)
