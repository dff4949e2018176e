"""What complex tensors do beyond their rows in the table: dtypes, edges, training and files."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.errors import AutogradError, DTypeError
from tests.ops.test_table_complex import loss_of

KINDS = "bool int64 float32 float64 complex64 complex128".split()


def test_promotion_follows_pytorch():
    def operands(m):
        tensors = [m.ones(shape, dtype=getattr(m, kind)) for kind in KINDS for shape in ((), (1,))]
        return itertools.product(tensors, [*tensors, 2, 2.5, 1j, np.complex64(1j).item()])

    for ours, theirs in zip(operands(nf), operands(torch)):
        assert (ours[0] * ours[1]).dtype.name == str((theirs[0] * theirs[1]).dtype)[6:]


def test_a_number_that_changes_reaches_cached_and_compiled_calls(device):
    z = nf.tensor([1 + 2j], device=device)
    for function in (lambda n: z * n + n), nf.compile(lambda n: z * n + n):
        for number in 2.0, 3.0, 4.0, 5.0, 1j, 2j, 3j, 4j:
            assert function(number).item() == (2 + 2j) * number


@pytest.mark.parametrize("name", ["sqrt", "abs", "angle", "sgn", "tanh", "sigmoid", "reciprocal"])
def test_zeros_cuts_and_huge_values(name, device):
    parts = [0.0, -0.0, 1.0, -4.0, 1e30, -300.0]
    z = np.array([complex(a, b) for a in parts for b in parts[:4]], np.complex64)
    z = z[z != 0] if name == "reciprocal" else z
    ours, theirs = getattr(nf.tensor(z, device=device), name)(), getattr(torch.tensor(z), name)()
    is_known = theirs.isfinite().numpy()
    assert ours.isfinite().all()
    np.testing.assert_allclose(ours.cpu().numpy()[is_known], theirs.numpy()[is_known], 1e-5, 1e-35)


def test_nothing_drops_an_imaginary_part_silently():
    z = nf.tensor([1j], requires_grad=True)
    real = nf.ones(1)
    calls = z.float, z.long, z.max, z.sort, z.sum().backward, lambda: z > 0, lambda: real.copy_(z)
    for call in *calls, lambda: real.add_(z), lambda: nf.tensor([1j], dtype=nf.float32):
        with pytest.raises(DTypeError, match=r"complex|real"):
            call()
    assert real.item() == 1 and z.bool().item()


def test_creation_printing_and_sharing():
    z = nf.tensor([1 + 2j, -0.5j])
    assert repr(z) == "tensor([ 1.0000+2.0000j, -0.0000-0.5000j])" and complex(z[0]) == 1 + 2j
    z.numpy()[0] = 3j
    z.real = nf.ones(2)
    assert nf.from_numpy(z.numpy()).tolist() == [1 + 3j, 1 - 0.5j]
    assert nf.full((1,), 2j).dtype is nf.complex64 and nf.eye(1, dtype=complex).item() == 1
    noise = nf.randn(20_000, dtype=nf.cfloat)
    assert noise.var().item() == pytest.approx(1, abs=0.05) and noise.mean().abs() < 0.03
    assert nf.rand(20_000, dtype=nf.cdouble).mean().item() == pytest.approx(0.5 + 0.5j, abs=0.02)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adamax"])
def test_a_fourier_layer_trains_as_in_pytorch(name, compiles, device):
    def trained(m, device):
        rng = np.random.default_rng(0)
        x, re, im = (
            m.tensor(rng.normal(size=s), device=device) for s in [(2, 3, 8), *[(3, 3, 2)] * 2]
        )
        w = m.nn.Parameter(m.complex(re, im))
        optimizer = getattr(m.optim, name)([w], lr=0.01)

        def step():
            optimizer.zero_grad()
            modes = m.einsum("bix,iox->box", m.fft.rfft(x)[..., :2], w)
            (m.fft.irfft(modes, 8) - x).square().mean().backward()
            m.nn.utils.clip_grad_norm_([w], 0.5)
            optimizer.step()

        run = m.compile(step) if compiles and m is nf else step
        for _ in range(4):
            run()
        return np.array(w.tolist())

    np.testing.assert_allclose(trained(nf, device), trained(torch, "cpu"), 1e-6)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_files_and_copies(dtype, tmp_path):
    theirs = torch.tensor([[1 + 2j, 3j]], dtype=getattr(torch, dtype))
    torch.save({"z": theirs, "conj": theirs.conj()}, tmp_path / "theirs.pt")
    loaded = nf.load(tmp_path / "theirs.pt")
    assert loaded["conj"].tolist() == [[1 - 2j, -3j]]
    nf.save(z := loaded["z"], tmp_path / "ours")
    for twin in z, nf.load(tmp_path / "ours"), pickle.loads(pickle.dumps(z)), copy.deepcopy(z):
        assert (twin.dtype.name, twin.tolist()) == (dtype, theirs.tolist())


def test_transforms_take_complex_arguments(device):
    z = nf.randn(3, 4, dtype=nf.cdouble, device=device)
    assert nf.allclose(
        nf.vmap(lambda row: nf.fft.fft(row) * row[0], 1)(z), (nf.fft.fft(z, dim=0) * z[0]).t()
    )
    assert nf.allclose(nf.vmap(nf.func.grad(lambda row: row.abs().square().sum()))(z), 2 * z)
    assert nf.allclose(nf.func.jvp(nf.exp, (z,), (z.conj(),))[1], z.exp() * z.conj())


def gram(a):
    return a @ a.mH + a.new_ones(a.shape[-2]).diag()


def polar_parts(u, s, vh):
    return u @ vh, s, u.abs()


FACTORISATIONS = {
    "cholesky": lambda m, a: [m.cholesky_inverse(m.linalg.cholesky(gram(a), upper=True), True)],
    "determinants": lambda m, a: [*m.slogdet(b := a[:, :2, :2]), m.det(b), m.logdet(b)],
    "eigh": lambda m, a: [part.abs() for part in m.linalg.eigh(gram(a))],
    "eig": lambda m, a: [
        (found := m.linalg.eig(a[:, :2, :2])).eigenvalues.exp().sum(-1),
        (found.eigenvectors.abs() * found.eigenvalues.unsqueeze(-2)).sum(-1),
    ],
    "svd": lambda m, a: [*polar_parts(*m.linalg.svd(a, False)), m.linalg.pinv(a)],
    "qr and lu": lambda m, a: [*m.linalg.qr(a), *m.linalg.lu(a)],
}


@pytest.mark.parametrize("shape", [(2, 3, 2), (1, 2, 3)])
@pytest.mark.parametrize("factorise", FACTORISATIONS.values(), ids=FACTORISATIONS)
def test_factorisations_and_two_derivatives(factorise, shape, device):
    def results(m, device):
        parts = np.random.default_rng(0).standard_normal((2, *shape))
        a = m.tensor(parts[0] + 1j * parts[1], device=device, requires_grad=True)
        (slope,) = m.autograd.grad(loss_of(factors := factorise(m, a)), a, create_graph=True)
        return [*factors, slope, *m.autograd.grad(loss_of([slope]), a)]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert ours.is_complex() == theirs.is_complex()
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("factorise", [nf.linalg.eig, nf.linalg.eigh, nf.linalg.svd])
def test_a_loss_that_depends_on_a_phase_is_refused(factorise):
    a = nf.randn(3, 3, dtype=nf.complex64, requires_grad=True)
    with pytest.raises(AutogradError, match="phase"):
        factorise(a)[-1].imag.sum().backward()


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh", "log1p"])
def test_inverse_functions_keep_their_branch_cuts_and_their_digits(name):
    parts = [sign * size for sign in (1, -1) for size in (0.0, 1e-9, 0.3, 2.0, 1e9)]
    points = [complex(a, b) for a in parts for b in parts]
    found, wanted = (getattr(m, name)(m.tensor(points, dtype=m.complex128)) for m in (nf, torch))
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-12)


def test_a_compiled_function_may_use_one_part_of_a_product(device):
    z = nf.randn(4, 4, dtype=nf.complex128, device=device)
    function = lambda z, w: nf.einsum("ij,ji", z, w).imag * 2  # noqa: E731
    nf.testing.assert_close(nf.compile(function)(z, z * z), function(z, z * z))
