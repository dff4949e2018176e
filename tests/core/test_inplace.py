"""Views and writes in place give PyTorch's result or a clear error."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nnframe as nf

VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[..., ::2],
    lambda x: x[None, -1:],
    lambda x: x.unsqueeze(0)[:, 0],
    lambda x: x.reshape(-1),
    lambda x: x.reshape(len(x), -1),
    lambda x: x.contiguous(),
    lambda x: x.movedim(0, -1),
    lambda x: x * 0.5,
]
WRITES = [
    lambda x, w: x.add_(w),
    lambda x, w: x.mul_(0.5),
    lambda x, w: x.copy_(w),
    lambda x, w: x[:1].zero_(),
    lambda x, w: x.add_(x.sum(0) * w),
    lambda x, w: x.__setitem__([0], w),
]
steps = st.lists(st.tuples(st.integers(0, 9), st.sampled_from(VIEWS + WRITES)), max_size=10)


def play(m, script, x, w):
    """Starts from a pooled image, which nnframe keeps in a layout of its own."""
    x, w = x.requires_grad_(), w.requires_grad_()
    known = [m.nn.functional.avg_pool2d(x, 1)]
    for which, action in script:
        target = known[which % len(known)]
        known.append(action(target)) if action in VIEWS else action(target, w)
    loss = sum((y * (i + 1)).sin().sum() for i, y in enumerate(known))
    return [*known, *m.autograd.grad(loss + w, (x, w), materialize_grads=True)]


@settings(max_examples=150)
@given(steps)
@pytest.mark.parametrize("run", [lambda f: f, nf.compile], ids=["eager", "compiled"])
def test_random_views_and_writes(device, run, script):
    values = np.random.default_rng(0).standard_normal((2, 3, 2, 4)), np.array(0.7)
    ours = run(lambda x, w: play(nf, script, x, w))(*(nf.tensor(v, device=device) for v in values))
    for got, want in zip(ours, play(torch, script, *map(torch.tensor, values)), strict=True):
        np.testing.assert_allclose(got.numpy(force=True), want.detach(), rtol=1e-8, atol=1e-8)


@settings(max_examples=200)
@given(st.data())
def test_indexing_follows_pytorch(data):
    shape = data.draw(arrays.array_shapes(max_dims=4, max_side=4))
    entries = [
        st.one_of(
            st.integers(-n, n - 1),
            st.slices(n).filter(lambda s: (s.step or 1) > 0),
            st.lists(st.integers(-n, n - 1), min_size=2, max_size=2),
        )
        for n in shape[: data.draw(st.integers(1, len(shape)))]
    ]
    key = list(data.draw(st.tuples(*entries)))
    key.insert(data.draw(st.integers(0, len(key))), None)
    ours, theirs = (m.arange(np.prod(shape)).reshape(shape) for m in (nf, torch))
    assert ours[tuple(key)].shape == tuple(theirs[tuple(key)].shape)
    assert ours[tuple(key)].tolist() == theirs[tuple(key)].tolist()
    ours[tuple(key)] *= -1
    theirs[tuple(key)] *= -1
    assert ours.tolist() == theirs.tolist()


def test_filling_row_by_row(device):
    w = nf.tensor([1.0, 2.0], device=device, requires_grad=True)
    rows = nf.zeros(3, 2, device=device)
    for i in range(3):
        rows[i] = w * i if i < 2 else rows[1].clone() * w
    rows.sum().backward()
    assert (rows.tolist(), w.grad.tolist()) == ([[0, 0], [1, 2], [1, 4]], [3, 5])


def test_overlapping_operands_are_read_first(backend):
    x = nf.arange(2000.0, device=backend)
    x[1:] += x[:-1]
    assert x.tolist() == [0, *range(1, 3999, 2)]


def test_a_leaf_is_written_only_off_the_tape():
    w = nf.zeros(2, 2, requires_grad=True)
    for target in (w, w[0]):
        with pytest.raises(RuntimeError, match="no_grad"):
            target += 1
    with nf.no_grad():
        w[0] += 1
    w.data.add_(nf.ones(2), alpha=-0.5)
    assert w.is_leaf
    assert w.tolist() == [[0.5, 0.5], [-0.5, -0.5]]


def test_only_what_a_gradient_reads_is_saved():
    x = nf.ones(2, requires_grad=True)
    y = x + 1
    z = y * 3
    y += 1
    z.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_flat_view_of_a_weight_follows_training(device):
    conv = nf.nn.Conv2d(2, 2, 2, device=device)
    flat = conv.weight.view(-1)
    conv(nf.ones(1, 2, 2, 2, device=device)).sum().backward()
    nf.optim.SGD(conv.parameters(), lr=1).step()
    conv.weight.data.view(-1)[1] = 7
    assert flat.tolist() == np.ravel(conv.weight.tolist()).tolist()
    assert conv.weight[0, 0, 0, 1] == 7
