"""Einsum, distances and solvers, in the modes that the op table does not cover."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nnframe as nf
from nnframe.ops.linalg import distance
from tests.support.compare import assert_close
from tests.support.compiled import last_replay


def test_cdist_holds_few_differences_at_a_time(monkeypatch):
    monkeypatch.setattr(distance, "CHUNK", 3 * 50 * 128)

    def arena(rows):
        a, b = (nf.randn(n, 128, requires_grad=True) for n in (rows, 50))
        both = nf.compile(lambda: nf.autograd.grad(nf.cdist(a, b, 1).sum(), (a, b)))
        for ours, whole in zip(both(), nf.autograd.grad((a[:, None] - b).abs().sum(), (a, b))):
            assert_close(ours, whole)
        return last_replay(both).arenas[a.device].nbytes

    assert arena(80) - arena(20) < 60 * 50 * 128 * 4 / 8  # an eighth of the added differences


@given(
    st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=4),
    st.permutations("ijkl"),
    st.integers(0, 4),
)
def test_einsum_agrees_with_numpy(subscripts, order, kept):
    sizes, rng = dict(zip("ijkl", (2, 3, 1, 4))), np.random.default_rng(0)
    arrays = [rng.standard_normal([sizes[letter] for letter in each]) for each in subscripts]
    left = ",".join(subscripts)
    for equation in left, left + "->" + "".join(x for x in order[:kept] if x in left):
        assert_close(nf.einsum(equation, *map(nf.tensor, arrays)), np.einsum(equation, *arrays))


@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
@pytest.mark.parametrize("shapes", [((5, 3), (5,)), ((2, 5, 3), (2, 5, 4)), ((2, 3), (2, 1))])
def test_lstsq_fills_in_what_its_driver_would(shapes, driver):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    ours, theirs = (m.linalg.lstsq(*map(m.tensor, arrays), driver=driver) for m in (nf, torch))
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12, strict=True)


def test_lstsq_of_a_deficient_matrix_is_the_shortest_solution(device):
    result = nf.linalg.lstsq(
        nf.ones(3, 2, device=device), nf.ones(3, device=device), driver="gelsd"
    )
    assert result.solution.tolist() == pytest.approx([0.5, 0.5])
    assert (result.rank.item(), result.residuals.numel()) == (1, 0)


def test_pinv_has_its_gradient_at_equal_singular_values(device):
    x = nf.eye(3, 2, dtype=nf.float64, device=device, requires_grad=True)
    assert nf.autograd.gradcheck(nf.linalg.pinv, x)


def test_a_hermitian_matrix_is_read_from_its_lower_triangle(device):
    def run(m, **place):
        x = m.tensor([[1.0, 7.0], [2.0, 4.0]], dtype=m.float64, requires_grad=True, **place)
        inverse = m.linalg.pinv(x, hermitian=True)
        inverse[0].sum().backward()
        return inverse.tolist(), x.grad.tolist(), m.linalg.matrix_rank(x, hermitian=True).item()

    for got, want in zip(run(nf, device=device), run(torch)):
        np.testing.assert_allclose(got, want, atol=1e-12)
    for function in nf.linalg.pinv, nf.linalg.matrix_rank:
        with pytest.raises(nf.errors.ShapeError, match=r"square.*\(2, 3\)"):
            function(nf.ones(2, 3, device=device), hermitian=True)


@pytest.mark.parametrize("mode", ["complete", "r"])
@pytest.mark.parametrize("shape", [(4, 2), (3, 0), (0, 3)])
def test_the_other_modes_of_qr(shape, mode):
    x = np.random.default_rng(0).standard_normal(shape)
    for got, want in zip(*(m.linalg.qr(m.tensor(x), mode) for m in (nf, torch))):
        np.testing.assert_allclose(got, want, atol=1e-12, strict=True)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
def test_lu_solve_takes_pytorchs_factors(left, adjoint, device):
    a, b = torch.randn(2, 4, 4).double(), torch.randn(4, 4).double()
    inputs = (*torch.linalg.lu_factor(a), b)
    ours = (nf.tensor(x.numpy(), device=device) for x in inputs)
    want = torch.linalg.lu_solve(*inputs, left=left, adjoint=adjoint)
    assert_close(nf.linalg.lu_solve(*ours, left=left, adjoint=adjoint), want.numpy())


def test_lu_without_pivoting_and_with_bad_pivots(device):
    a = nf.tensor([[1.0, 2], [3, 4]], device=device)
    p, lower, upper = nf.linalg.lu(a, pivot=False)
    assert (p.numel(), lower.tolist(), upper.tolist()) == (0, [[1, 0], [3, 1]], [[1, 2], [0, -2]])
    with pytest.raises(nf.errors.ArgumentError, match="counted from 1"):
        nf.linalg.lu_solve(a, nf.tensor([0, 1], dtype=nf.int32, device=device), a).tolist()


FAILING = [[[2.0, 1], [1, 2]], [[1, 1], [1, 1]], [[0, 0], [0, 1]], [[1, 2], [2, 1]]]


@pytest.mark.parametrize("name", ["cholesky_ex", "inv_ex", "solve_ex", "lu_factor_ex"])
def test_a_failure_is_reported_for_its_own_matrix(name, device):
    def run(m, **place):
        a = m.tensor(FAILING, **place)
        result, *_, info = getattr(m.linalg, name)(*[a] * (2 if name == "solve_ex" else 1))
        return info.tolist(), result[0].tolist()

    (info, result), (wanted_info, wanted) = run(nf, device=device), run(torch)
    assert info == wanted_info and any(info)
    np.testing.assert_allclose(result, wanted, atol=1e-6)


def test_a_singular_matrix_has_an_infinite_condition_number(device):
    numbers = nf.linalg.cond(nf.tensor(FAILING, device=device), 1)
    assert numbers.tolist() == pytest.approx([3, np.inf, np.inf, 3])


def test_the_gradient_of_a_condition_number():
    """PyTorch cannot differentiate this norm's, so it has no row."""
    x = nf.tensor([[2.0, 1], [0.5, 3]], dtype=nf.float64, requires_grad=True)
    assert nf.autograd.gradcheck(lambda x: nf.linalg.cond(x, "fro"), x)


def test_matrix_exp_scales_each_matrix_of_a_batch_by_itself(device):
    angles = np.array([0, 1e-9, 1, 300, np.nan])
    x = nf.tensor(angles[:, None, None] * [[0, -1], [1, 0]], device=device)
    got = nf.linalg.matrix_exp(x)[..., 0].tolist()
    np.testing.assert_allclose(got, np.stack([np.cos(angles), np.sin(angles)], 1), rtol=1e-11)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shape", [(2, 20, 9), (9, 20), (0, 4, 5)])
def test_a_randomised_svd_recovers_a_matrix_of_low_rank(shape, compiled, device):
    def errors(x):
        u, s, v = nf.svd_lowrank(x, 3)
        scores, sizes, directions = nf.pca_lowrank(x + 5, 3)
        centred = x - x.mean(-2, True)
        return u * s[..., None, :] @ v.mT - x, scores * sizes[..., None, :] - centred @ directions

    x = (
        nf.randn(*shape[:-1], 3, device=device).double()
        @ nf.randn(3, shape[-1], device=device).double()
    )
    assert all(
        (error.abs() < 1e-10).all() for error in (nf.compile(errors) if compiled else errors)(x)
    )


def test_the_gradients_of_a_randomised_svd():
    def values(x):
        nf.manual_seed(0)
        return nf.svd_lowrank(x, 2, niter=1)[1]

    x = nf.randn(4, 3, dtype=nf.float64, requires_grad=True)
    assert nf.autograd.gradcheck(values, x) and nf.autograd.gradgradcheck(values, x)
