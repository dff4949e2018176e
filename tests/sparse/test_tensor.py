"""Building sparse tensors, their limits and their memory. The op table has their values."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from tests.support.paths import FIXTURES

MATRIX = [[0.0, 2, 0], [0, 0, 0], [-1, 0, 3]]


def test_repeated_columns_add_up(backend):
    values = nf.arange(5.0, device=backend).requires_grad_()
    product = nf.sparse_csr_tensor([0, 5], [1] * 5, values, (1, 3)) @ nf.ones(3, device=backend)
    product.backward()
    assert (product.tolist(), values.grad.tolist()) == ([10], [1] * 5)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (([0, 1], [3], [1.0], (1, 3)), "column 3 is outside the width 3"),
        (([0, 1], [-1], [1.0]), "column -1"),
        (([0, 2, 1], [0], [1.0]), "must rise from 0"),
        (([0, 2], [0], [1.0]), "number of values, 1"),
        (([0, 1], [0, 1], [1.0]), "one length"),
        (([0, 1], [0], [1.0], (2, 2)), r"1 rows .* \(2, 2\)"),
        (([0, 0, 1], [0], [1.0], (2, 1 << 62)), r"2\*\*63"),
    ],
)
def test_bad_parts_are_refused(parts, words, device):
    with pytest.raises(ValueError, match=words):
        nf.sparse_csr_tensor(*parts, device=device)


@pytest.mark.parametrize("kind", ["csr_matrix", "coo_array", "csc_array"])
def test_from_and_to_scipy(kind, device):
    x = nf.tensor(getattr(scipy.sparse, kind)(MATRIX), dtype=nf.float32, device=device)
    assert (x.shape, x.dtype, x.device.type, x._nnz()) == ((3, 3), nf.float32, device, 3)
    assert (x.crow_indices().tolist(), x.col_indices().tolist()) == ([0, 1, 1, 3], [1, 0, 2])
    for twin in x, x.cpu().double(), copy.deepcopy(x), pickle.loads(pickle.dumps(x)):
        assert twin.to_scipy().toarray().tolist() == twin.to_dense().tolist() == MATRIX


def test_a_stored_pickle_loads():
    stored = (FIXTURES / "sparse-1.pkl").read_bytes()
    assert pickle.loads(stored).to_dense().tolist() == MATRIX


def test_the_stored_values_get_a_gradient(device):
    x = nf.tensor(MATRIX, device=device).to_sparse_csr().requires_grad_()
    (x @ nf.tensor([1.0, 2, 3], device=device)).sum().backward()
    assert x.grad.to_dense().tolist() == [[0, 2, 0], [0, 0, 0], [1, 0, 3]]


def test_a_matrix_too_large_to_be_dense(device):
    x = nf.sparse_csr_tensor([0] * 999_999 + [1, 2], [7, 999_999], [2.0, 3], device=device)
    y = F.relu(x @ x.t() - 2 * x) * x
    assert (y @ nf.ones(1_000_000, device=device)).sum().item() == 9
    for call in (
        x.mean,
        x.exp,
        x.tolist,
        lambda: x + 1,
        lambda: x[0],
        lambda: x.mul_(2),
        lambda: 1 / x,
    ):
        with pytest.raises(TypeError, match=r"to_dense\(\)"):
            call()


def test_the_op_that_refuses_is_named():
    with pytest.raises(TypeError, match="mean takes no sparse tensor"):
        nf.mean(nf.eye(2).to_sparse_csr())


def test_layers_take_an_input_of_zeros(device):
    layers = [nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2, 3)]
    x = nf.zeros(4, 1, 6, 6, device=device)
    for model in (
        nn.Sequential(*layers).to(device),
        nn.Sequential(nn.Flatten(), nn.Linear(36, 2)).to(device),
    ):
        assert nf.equal(model(x.to_sparse_csr()), model(x))


def test_a_compiled_step_can_use_a_sparse_matrix_that_it_finds(backend):
    dense = nf.tensor(MATRIX, device=backend)
    graph = dense.to_sparse_csr()

    def both_passes(matrix, h):
        y = (matrix * 2 @ h).tanh()
        return y, *nf.autograd.grad(y.sum(), h)

    compiled = nf.compile(lambda h: both_passes(graph, h))
    for _ in range(4):
        h = nf.randn(3, 5, device=backend, requires_grad=True)
        for ours, theirs in zip(compiled(h), both_passes(dense, h)):
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), atol=1e-5)


@pytest.mark.parametrize("width", [1, 37, 200])
def test_larger_products(width, backend):
    matrix = scipy.sparse.random(300, 90, 0.1, rng=0)
    dense = np.random.default_rng(0).standard_normal((width, 90))
    for operand in nf.tensor(dense, device=backend).t(), nf.tensor(dense.T.copy(), device=backend):
        product = nf.tensor(matrix, device=backend) @ operand
        np.testing.assert_allclose(product.cpu(), matrix @ dense.T, atol=1e-12)


def test_a_module_moves_and_loads_its_sparse_buffer(device):
    model, other = nn.Module(), nn.Module()
    model.register_buffer("graph", nf.eye(3).to_sparse_csr())
    other.register_buffer("graph", nf.tensor(MATRIX).to_sparse_csr())
    model.to(device, nf.float64).load_state_dict(other.state_dict())
    assert (model.graph.dtype, model.graph.device.type) == (nf.float64, device)
    assert model.graph.to_dense().tolist() == MATRIX
