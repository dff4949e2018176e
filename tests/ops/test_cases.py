"""Small inputs that frameworks have got wrong. Each runs eagerly and, where it can, compiled."""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim


@pytest.fixture(params=[lambda f: f, nf.compile], ids=["eager", "compiled"])
def run(request):
    return request.param


@pytest.fixture
def evaluate(run, backend):
    """A function's value, and the gradient of its sum, as lists."""

    def evaluate(function, values, *others, dtype=nf.float32):
        def both(x, *others):
            y = function(x.requires_grad_(), *others)
            return y, *nf.autograd.grad(y.sum(), x)

        tensors = [nf.tensor(other, device=backend) for other in others]
        results = run(both)(nf.tensor(values, dtype=dtype, device=backend), *tensors)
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


def test_too_little_data_for_a_statistic(run, backend):
    layer = nn.BatchNorm1d(2, device=backend)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        run(layer)(nf.ones(1, 2, device=backend))
    assert [x.tolist() for x in layer.buffers()] == [[0, 0], [1, 1], 0]


@pytest.mark.parametrize("index", [10, -1])
def test_index_out_of_range(run, backend, index):
    layer = nn.Embedding(10, 4, device=backend)
    lookup, loss = run(layer), run(F.cross_entropy)
    good, bad = (nf.tensor([i], device=backend) for i in (9, index))
    with pytest.raises(IndexError, match=f"index {index} is out of range for size 10"):
        lookup(bad).tolist()
    assert nf.equal(lookup(good)[0], layer.weight[9])
    with pytest.raises(IndexError, match=f"cross_entropy: index {index}"):
        loss(nf.zeros(1, 10, device=backend), bad).item()
    assert loss(nf.zeros(1, 10, device=backend), good).item() == pytest.approx(math.log(10))


@pytest.mark.parametrize("convert", [nf.from_numpy, nf.as_tensor, nf.tensor])
def test_odd_arrays(convert, device):
    frozen = np.frombuffer(np.float32([1, 2, 3]).tobytes(), np.float32)
    unaligned = np.frombuffer(b"." + frozen.tobytes(), np.float32, offset=1)
    for array in (np.array([1, 2, 3], ">f4"), np.float32([3, 2, 1])[::-1], frozen, unaligned):
        assert (convert(array).to(device) * 1).tolist() == [1, 2, 3]


def test_a_read_only_source_is_never_written(run):
    source = bytes(12)
    x = nf.from_numpy(np.frombuffer(source, np.float32))
    with pytest.raises(RuntimeError, match="read-only"):
        run(lambda x: x[1:].add_(1))(x)
    assert source == bytes(12)
    assert not x.numpy().flags.writeable


def test_the_layout_never_shows(run, backend):
    conv = nn.Conv2d(2, 3, 2, device=backend).requires_grad_(False)
    x = nf.randn(2, 2, 4, 5, device=backend)
    y = conv(x)
    in_order = np.array(y.tolist(), np.float32)
    assert y.is_contiguous()
    assert y.stride() == (36, 12, 4, 1)
    assert run(lambda x: conv(x).view(2, -1))(x).tolist() == in_order.reshape(2, -1).tolist()
    assert y.contiguous().cpu().numpy().flags.c_contiguous
    assert conv.weight.cpu().numpy().flags.c_contiguous
    assert in_order.tobytes() in pickle.dumps(y)


def test_half_precision(run, backend):
    assert run(nf.mean)(nf.full((300,), 500, dtype=nf.float16, device=backend)).item() == 500
    x = nf.ones(3, dtype=nf.float16, device=backend, requires_grad=True)
    x.grad = nf.zeros_like(x)
    run(optim.Adam([x]).step)()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("n", [1, 256])
def test_no_hidden_rounding(run, backend, n):
    nf.set_tf32(None)
    identity = nf.eye(n, device=backend)
    assert run(nf.matmul)(identity * 1024.5, identity)[0, 0].item() == 1024.5


@pytest.mark.parametrize("handle", [lambda x: x.data, nf.detach, lambda x: x.detach().view(1)])
def test_a_value_edited_after_use(handle, device):
    x = nf.tensor(3.0, device=device, requires_grad=True)
    y = x * x
    handle(x).fill_(5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    assert x.grad is None


@pytest.mark.parametrize("backward", [True, False])
def test_deep_graphs(backward):
    y = x = nf.zeros((), requires_grad=True)
    for _ in range(100_000):
        y = y + 1
    if backward:
        y.backward()
        assert x.grad.item() == 1
    last = weakref.ref(y.grad_fn)
    del y
    assert last() is None


def test_graphs_are_not_kept_alive(device):
    layer, total = nn.Linear(4, 4, device=device), 0
    gc.disable()
    try:
        for _ in range(1000):
            hidden = layer(nf.ones(2, 4, device=device)).tanh()
            activation, loss = weakref.ref(hidden._storage), hidden.sum()
            del hidden
            assert activation() is not None
            loss.backward()
            total += loss
            assert activation() is None
    finally:
        gc.enable()


def test_tied_weights(run, backend):
    x = nf.zeros((), device=backend, requires_grad=True)
    x.backward()
    run(optim.SGD([x, x], lr=0.1).step)()
    assert x.item() == pytest.approx(-0.1)

    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
    model[1].weight = model[0].weight
    model.to(backend).load_state_dict(model.state_dict(copy=True))
    for tied in (model, pickle.loads(pickle.dumps(model))):
        assert tied[1].weight is tied[0].weight
        assert list(tied.state_dict()) == ["0.weight", "1.weight", "1.bias"]


def test_seeding(run, backend):
    lstm, x = nn.LSTM(4, 5, 3, dropout=0.5, device=backend), nf.randn(6, 2, 4, device=backend)
    forward, outputs = run(lambda x: lstm(x)[0]), []
    for seed in (1, 1, 2):
        nf.manual_seed(seed)
        outputs.append(forward(x).tolist())
    assert outputs[0] == outputs[1] != outputs[2] != forward(x).tolist()


def test_nothing_is_frozen_by_capture(run, backend):
    x = nf.zeros((), device=backend, requires_grad=True)
    optimizer = optim.SGD([x], lr=0.1)

    @run
    def step():
        optimizer.zero_grad()
        x.backward()
        optimizer.step()

    step()
    optimizer.param_groups[0]["lr"] = 0.01
    step()
    assert x.item() == pytest.approx(-0.11)


def test_nothing_is_overwritten_by_replay(run, backend):
    increment = run(lambda x: x + 1)
    first = increment(nf.tensor([1.0], device=backend))
    increment(nf.tensor([5.0], device=backend))
    assert first.tolist() == [2]
