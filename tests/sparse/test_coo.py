"""COO tensors against PyTorch's, or against their dense form where PyTorch has no such op."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.sparse.creation import restored_coo
from tests.support.paths import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")

INDICES, VALUES = [[2, 0, 2, 0], [1, 3, 1, 0]], [1.0, 2, 3, -4]  # unsorted, with one place twice
MATRIX = [[-4, 0, 0, 2], [0, 0, 0, 0], [0, 4, 0, 0]]


def matrix(m=nf, **options):
    return m.sparse_coo_tensor(INDICES, VALUES, (3, 4), **options)


def close(ours, theirs):
    assert (ours.shape, ours.is_sparse) == (theirs.shape, theirs.is_sparse)
    np.testing.assert_allclose(ours.to_dense().tolist(), theirs.to_dense().tolist(), atol=1e-12)


@st.composite
def parts(draw):
    """Indices, values and a shape, with duplicates, dense dims or no entries."""
    sizes = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    inner = draw(st.lists(st.integers(1, 2), max_size=2))
    count, rng = draw(st.integers(0, 7)), np.random.default_rng(draw(st.integers(0, 99)))
    indices = np.array([rng.integers(0, size, count) for size in sizes])
    return indices, rng.standard_normal((count, *inner)), (*sizes, *inner)


@settings(max_examples=40)
@given(parts(), st.data())
def test_any_tensor_follows_pytorch(device, parts, data):
    ours, theirs = nf.sparse_coo_tensor(*parts, device=device), torch.sparse_coo_tensor(*parts)
    dim = data.draw(st.integers(0, ours.ndim - 1))
    dims = data.draw(st.lists(st.integers(0, ours.ndim - 1), min_size=1, unique=True))
    for query in "sparse_dim", "dense_dim", "_nnz", "is_coalesced":
        assert getattr(ours, query)() == getattr(theirs, query)()
    for call in (
        lambda m, x: x._indices(),
        lambda m, x: x._values(),
        lambda m, x: x.coalesce().indices(),
        lambda m, x: x.coalesce().values(),
        lambda m, x: x.to_dense().to_sparse(x.sparse_dim()).values(),
        lambda m, x: m.transpose(x, 0, x.sparse_dim() - 1),
        lambda m, x: x - x.coalesce() / 4,
        lambda m, x: x.to_dense().cos() - 2 * x,
        lambda m, x: x * x.to_dense().cos(),
        lambda m, x: (x * x).tanh(),
        lambda m, x: m.sparse.sum(x, dims),
        lambda m, x: m.sparse.softmax(x, dim),
        lambda m, x: m.sparse.log_softmax(x, dim),
    ):
        close(call(nf, ours), call(torch, theirs))
    dense = ours.to_dense()
    close(ours.sum(dims, keepdim=True).to_dense(), dense.sum(dims, keepdim=True))
    close((ours * (sums := dense.sum(dim, keepdim=True))).to_dense(), dense * sums)
    close((ours * (last := dense.flatten()[: dense.shape[-1]])).to_dense(), dense * last)
    close(ours.norm(), dense.norm())


@pytest.mark.parametrize("count", [0, 4])
def test_products_equal_the_dense_ones(count, backend):
    indices = nf.tensor(INDICES)[:, :count]
    x = nf.sparse_coo_tensor(indices, VALUES[:count], (3, 4), dtype=nf.float64, device=backend)
    dense, other = x.to_dense(), nf.randn(2, 4, 3, dtype=nf.float64, device=backend)
    for product in (
        lambda a: a @ other,
        lambda a: other @ a,
        lambda a: a.T @ other[0, 0],
        lambda a: nf.nn.functional.linear(a, other[0].T, other[0, 0]),
        lambda a: (a @ nf.t(a)).to_dense(),
        lambda a: (a.to_sparse_csr() @ a.mT + a @ a.to_sparse_csr().t()).to_dense(),
    ):
        close(product(x), product(dense))
    assert (x @ x.t()).is_sparse


def test_layouts_convert_and_mix(device):
    x = matrix(device=device)
    csr = x.to_sparse_csr()
    assert (csr.crow_indices().tolist(), csr.col_indices().tolist()) == ([0, 2, 2, 3], [0, 3, 1])
    assert csr.to_sparse_coo().indices().tolist() == [[0, 0, 2], [0, 3, 1]]
    assert x.to_sparse() is x and x.to_dense().to_sparse(layout=nf.sparse_csr).is_sparse_csr
    for twin in (x + csr) / 2, (csr + x) / 2, x * csr.sign().abs(), csr * x.sign().abs():
        assert twin.to_dense().tolist() == twin.to_scipy().toarray().tolist() == MATRIX
    close(nf.sparse.softmax(csr, 1).to_sparse(), nf.sparse.softmax(x, 1))


def test_dtypes_and_the_inferred_size(device):
    x = nf.sparse.FloatTensor(nf.tensor(INDICES, dtype=nf.int32), nf.tensor(VALUES)).to(device)
    assert (x.shape, x.layout, x.device.type) == ((3, 4), nf.sparse_coo, device)
    for y in x.to(nf.float64), x.half(), x.long(), x.type_as(nf.ones(1).int()), x.cpu():
        assert y.to_dense().tolist() == y.coalesce().to_dense().tolist() == MATRIX
    assert x.bool().coalesce().values().tolist() == [True] * 3
    assert (x.long() + x.to_dense()).dtype == (x + x.long().to_dense()).dtype == nf.float32
    with nf.autocast(device, nf.bfloat16):
        assert (x @ nf.eye(4, device=device)).tolist() == MATRIX


def test_a_tensor_without_sparse_dims():
    x = nf.tensor(3.0).to_sparse()
    assert (x.indices().shape, (x + x).to_dense().item(), (x + nf.ones(())).item()) == (
        (0, 1),
        6,
        4,
    )


def test_the_indices_are_the_tensors_own():
    for count in 1, 2:
        indices = nf.tensor(INDICES[:count])
        x = nf.sparse_coo_tensor(indices, VALUES)
        indices.fill_(99), x._indices().fill_(99)
        assert x._indices().tolist() == INDICES[:count]


def test_a_tensor_too_large_to_be_dense(device):
    x = nf.sparse_coo_tensor([[5, 1 << 30, 5], [1 << 30, 7, 2]], [0.0, 3, 0], device=device)
    assert nf.sparse.softmax(x, 1).values().tolist() == [0.5, 0.5, 1]
    assert nf.sparse.softmax(x.t(), 1).values().tolist() == [1, 1, 1]
    assert nf.sparse.sum(x + x.t(), 0).values().tolist() == [0, 0, 3, 3]


def test_softmax_of_large_scores(device):
    x = nf.sparse_coo_tensor([[0, 0, 1], [0, 1, 0]], [1e4, 1e4, -1e4], device=device)
    assert nf.sparse.softmax(x, -1).values().tolist() == [0.5, 0.5, 1]


def test_writes_in_place(device):
    def written(m, x):
        same = x
        x += x.coalesce()
        x *= 3
        x.div_(2)
        x.sub_(matrix(m, device=x.device), alpha=2)
        return same

    close(written(nf, matrix(device=device)), written(torch, matrix(torch)))
    x = matrix(device=device)
    x.data.zero_()
    assert not x.to_dense().any() and x.zero_()._nnz() == 0


def test_a_leaf_gets_a_gradient_at_its_entries(device):
    def gradient(m, x):
        m.sparse.mm(x, m.arange(8.0, device=x.device).view(4, 2)).square().sum().backward()
        return x.grad

    x = matrix(device=device, requires_grad=True)
    close(gradient(nf, x), gradient(torch, matrix(torch, requires_grad=True)))
    wanted = x.to_dense() - 2 * x.grad
    x.data -= x.grad
    with nf.no_grad():
        x -= x.grad
    x.grad.zero_()
    close(x.to_dense(), wanted)
    assert x.requires_grad and not x.grad.to_dense().any()
    with pytest.raises(RuntimeError, match="no_grad"):
        x.mul_(2)
    with pytest.raises(TypeError, match="tensor of its values"):
        nf.autograd.grad(x.sum(), x)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nf.sparse_coo_tensor(INDICES, VALUES, (3, 3)), "dim 1 .* size, 3, but one is 3"),
        (lambda: nf.sparse_coo_tensor([[-2]], [1.0]), "one is -2"),
        (lambda: nf.sparse_coo_tensor([[0.5]], [1.0]), "must be integers"),
        (lambda: nf.sparse_coo_tensor([0, 1], [1.0, 2]), r"\(sparse dims, 2\), not \(2,\)"),
        (lambda: nf.sparse_coo_tensor(INDICES, [1.0]), r"\(sparse dims, 1\), not \(2, 4\)"),
        (lambda: nf.sparse_coo_tensor([[0]], [[1.0, 2]], (1, 3)), r"\(2,\), but is \(1, 3\)"),
        (lambda: nf.sparse_coo_tensor(INDICES, VALUES, (1 << 32, 1 << 32)), r"2\*\*63"),
        (lambda: matrix(is_coalesced=True), "sorted and distinct"),
        (lambda: matrix() + 1, "adding a number"),
        (lambda: matrix() + matrix().t(), r"\(3, 4\) and \(4, 3\)"),
        (lambda: matrix() * nf.ones(2, 3, 4), "does not broadcast"),
        (lambda: matrix() + nf.ones(3, 4).to_sparse(1), r"\(3, 4\) and \(3,\)"),
        (lambda: matrix().add_(nf.ones(3, 4)), "dense term"),
        (lambda: matrix().data.add_(matrix()), "changes the indices"),
        (lambda: matrix().to_sparse(1), "cannot become 1"),
        (lambda: matrix().sum((0, -2)), "named once"),
        (lambda: matrix() @ nf.ones(4).double(), "float64"),
        (lambda: nf.sparse.softmax(matrix().long(), 0), "int64"),
        (lambda: nf.sparse.softmax(matrix(), 2), "dim 2 is out of range"),
        (lambda: nf.eye(2).to_sparse(1) @ nf.eye(2), "1 sparse and 1 dense dims"),
        (lambda: nf.eye(2).to_sparse(1).t(), "sparse dim 0 and the dense dim 1"),
        (lambda: nf.eye(2).to_sparse(1).to_sparse_csr(), "no dense one"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call()


def test_a_compiled_function_checks_the_indices(device):
    build = nf.compile(lambda i, v: nf.sparse_coo_tensor(i, v, (3, 4)).to_dense(), fullgraph=True)
    indices, values = (nf.tensor(x, device=device) for x in (INDICES, VALUES))
    assert build(indices, values).tolist() == MATRIX
    with pytest.raises(IndexError, match=r"dim 0 .* less than its size, 3"):
        build(indices + 1, values).tolist()


def test_printing():
    assert repr(matrix()) == repr(matrix(torch)).replace("torch", "nnframe")


def saved(x):
    nf.save(x, file := io.BytesIO())
    file.seek(0)
    return nf.load(file)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved])
def test_copies(copied, device):
    hybrid, empty = (make(2, 3, device=device).to_sparse(1) for make in (nf.ones, nf.zeros))
    for x in matrix(device=device), matrix(device=device, requires_grad=True), hybrid, empty:
        twin = copied(x)
        assert (repr(twin), twin.requires_grad) == (repr(x), x.requires_grad)
        assert twin._nnz() < 2 or twin.is_coalesced() == x.is_coalesced()


def test_stored_files_load():
    pickled = pickle.loads((FIXTURES / "sparse-coo-1.pkl").read_bytes())
    for x in pickled, nf.load(FIXTURES / "sparse-coo-1.safetensors"):
        assert (x._indices().tolist(), x.to_dense().tolist()) == (INDICES, MATRIX)
    with pytest.raises(ValueError, match=r"format 2\. Upgrade"):
        restored_coo(2, *pickled._stored()[1:])
