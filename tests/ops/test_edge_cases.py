"""Small inputs that frameworks have got wrong. Each runs eagerly and compiled."""

import math

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim


@pytest.fixture
def evaluate(maybe_compile, backend):
    """A function's value, and the gradient of its sum, as lists."""

    def evaluate(function, values, *others, dtype=nf.float32):
        def both(x, *others):
            y = function(x.requires_grad_(), *others)
            return y, *nf.autograd.grad(y.sum(), x)

        tensors = [nf.tensor(other, device=backend) for other in others]
        results = maybe_compile(both)(nf.tensor(values, dtype=dtype, device=backend), *tensors)
        return [result.tolist() for result in results]

    return evaluate


def test_gradients_at_edge_points(evaluate):
    assert evaluate(nf.norm, [0, 0, 0]) == [0, [0, 0, 0]]
    assert evaluate(nf.std, [2, 2]) == [0, [0, 0]]
    assert evaluate(lambda x: x**0, 0) == [1, 0]
    assert evaluate(lambda x, n: x**n, 0, 0.0) == [1, 0]
    assert evaluate(nf.prod, [0, 2, 3]) == [0, [6, 0, 0]]
    assert evaluate(F.binary_cross_entropy_with_logits, [0], [1.0])[1] == [-0.5]


def test_overflow_inside_a_formula(evaluate):
    assert evaluate(F.softplus, [20, 50, 100]) == [[20, 50, 100], [1, 1, 1]]
    assert evaluate(F.elu, [1e4]) == [[1e4], [1]]
    assert evaluate(F.logsigmoid, [-1e4, 1e4]) == [[-1e4, 0], [1, 0]]
    loss, gradient = evaluate(F.cross_entropy, [[1e8, 1e8]], [0])
    assert [loss, *gradient[0]] == pytest.approx([0.693147, -0.5, 0.5])


@pytest.mark.parametrize("target", [[[0.0, 1.0, 0.0]], [1]])
def test_masked_logits(evaluate, target):
    loss, gradient = evaluate(F.cross_entropy, [[-math.inf, 0, 0]], target)
    assert [loss, *gradient[0]] == pytest.approx([0.693147, 0, -0.5, 0.5])


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_all_targets_ignored(evaluate, smoothing):
    def loss(x, y):
        return F.cross_entropy(x, y, label_smoothing=smoothing)

    assert evaluate(loss, [[1, 2]], [-100]) == [0, [[0, 0]]]


def test_repeated_indices(evaluate):
    assert evaluate(lambda x: x[[0, 0]].sum(), [1, 5]) == [2, [2, 0]]


def test_ties_and_nan_in_pooling(evaluate):
    assert evaluate(nn.MaxPool2d(2), [[[1, 2], [2, 2]]]) == [[[[2]]], [[[0, 1], [0, 0]]]]
    assert math.isnan(evaluate(nn.MaxPool2d(2), [[[1, math.nan], [2, 2]]])[0][0][0][0])


def test_too_little_data_for_a_statistic(maybe_compile, backend):
    layer = nn.BatchNorm1d(2, device=backend)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        maybe_compile(layer)(nf.ones(1, 2, device=backend))
    assert [x.tolist() for x in layer.buffers()] == [[0, 0], [1, 1], 0]


@pytest.mark.parametrize("index", [10, -1])
def test_index_out_of_range(maybe_compile, backend, index):
    layer = nn.Embedding(10, 4, device=backend)
    lookup, loss = maybe_compile(layer), maybe_compile(F.cross_entropy)
    good, bad = (nf.tensor([i], device=backend) for i in (9, index))
    with pytest.raises(IndexError, match=f"index {index} is out of range for size 10"):
        lookup(bad).tolist()
    assert nf.equal(lookup(good)[0], layer.weight[9])
    with pytest.raises(IndexError, match=f"cross_entropy: index {index}"):
        loss(nf.zeros(1, 10, device=backend), bad).item()
    assert loss(nf.zeros(1, 10, device=backend), good).item() == pytest.approx(math.log(10))


def test_half_precision(maybe_compile, backend):
    assert (
        maybe_compile(nf.mean)(nf.full((300,), 500, dtype=nf.float16, device=backend)).item() == 500
    )
    x = nf.ones(3, dtype=nf.float16, device=backend, requires_grad=True)
    x.grad = nf.zeros_like(x)
    maybe_compile(optim.Adam([x]).step)()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("n", [1, 256])
def test_no_hidden_rounding(maybe_compile, backend, n):
    nf.set_tf32(None)
    identity = nf.eye(n, device=backend)
    assert maybe_compile(nf.matmul)(identity * 1024.5, identity)[0, 0].item() == 1024.5
