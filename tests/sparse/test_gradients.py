"""Embeddings with sparse=True, and the optimizers that take their gradients."""

import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import nn, optim
from tests.support.compiled import last_replay

TABLE = np.random.default_rng(0).standard_normal((6, 3))
BATCHES = [[0, 2, 2, 1], [4, 4, 4, 4], [2, 1, 0, 3], [3, 3, 0, 2]]  # never row 5
OPTIONS = [
    ("SparseAdam", {"betas": (0.5, 0.7), "eps": 0.01, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.5}),
]


def table(m, device="cpu", **options):
    weight = m.tensor(TABLE, device=device)
    return m.nn.Embedding.from_pretrained(weight, False, **{"sparse": True} | options)


def train(m, layer, optimizer, batches=BATCHES, wrap=lambda step: step):
    @wrap
    def step(index):
        optimizer.zero_grad()
        (layer(index).sin().sum() + layer(index.view(2, -1)[0]).square().sum()).backward()
        optimizer.step()

    for batch in batches:
        step(m.tensor(batch, dtype=m.int64, device=layer.weight.device))
    return layer.weight.tolist()


def make(m, name, options, device="cpu"):
    layer = table(m, device, padding_idx=1)
    return layer, getattr(m.optim, name)(layer.parameters(), 0.1, **options)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("how", ["eager", "compiled step", "compiled module"])
@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_steps_follow_pytorch(name, options, how, device):
    layer, optimizer = make(nf, name, options, device)
    model = nf.compile(layer) if how == "compiled module" else layer
    ours = train(nf, model, optimizer, wrap=nf.compile(disable=how != "compiled step"))
    np.testing.assert_allclose(ours, train(torch, *make(torch, name, options)), atol=1e-12)
    assert layer.weight.grad.layout is nf.sparse_coo


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(0, 5), max_size=4).map(lambda x: x + x), max_size=3))
def test_any_lookups_follow_pytorch(device, batches):
    def run(m, device):
        layer, optimizer = make(m, *OPTIONS[0], device)
        for batch in batches:
            optimizer.zero_grad(set_to_none=False)
            for part in (batch, batch[:1]):
                layer(m.tensor(part, dtype=m.int64, device=device)).sin().sum().backward()
            optimizer.step()
        return layer.weight.tolist()

    np.testing.assert_allclose(run(nf, device), run(torch, "cpu"), atol=1e-12)


@pytest.mark.parametrize(("name", "options"), OPTIONS[:2])
def test_state_carries_over(name, options, device):
    first, second = (make(nf, name, options, device) for _ in range(2))
    train(nf, *first)
    nf.save([part.state_dict() for part in first], file := io.BytesIO())
    file.seek(0)
    for part, state in zip(second, nf.load(file)):
        part.load_state_dict(state)
    assert train(nf, *second) == train(nf, *first)


@pytest.mark.parametrize(("name", "options"), OPTIONS[:3])
def test_a_step_does_not_grow_with_the_table(name, options):
    """The table and its state are only read and written at indices."""
    layer = nn.Embedding(1000, 8, sparse=True)
    optimizer = getattr(optim, name)(layer.parameters(), **options)
    step = nf.compile(lambda index: optimizer.step(layer(index).sum().backward))
    step(nf.tensor([3, 3, 7]))
    program = last_replay(step).program
    large = {
        x.op.name for x in program.instructions if any(r.spec.numel >= 1000 for r in x.operands)
    }
    assert large == {"gather", "scatter"}


def test_the_gradient_follows_pytorch(device):
    def seen(m, device):
        layer, index = table(m, device), m.tensor([[4, 0], [4, 2]], device=device)
        layer(index).sin().sum().backward()
        index *= m is torch  # whose gradient changes with the indices, as ours must not
        grad, weight = layer.weight.grad, layer.weight.detach()
        assert (grad.is_sparse, grad.is_coalesced(), grad._nnz()) == (True, False, 4)
        assert (grad.shape, weight.is_sparse, weight.layout) == ((6, 3), False, m.strided)
        merged = grad.coalesce()
        results = [merged.indices(), merged.values().clone(), grad.norm(), weight - 2 * grad]
        results += [(grad + -grad / 4).to_dense(), weight.add_(grad.mul_(3), alpha=-0.1)]
        return [x.tolist() for x in (*results, layer.float().weight.grad.to_dense())]

    for ours, theirs in zip(seen(nf, device), seen(torch, "cpu"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def tied(layer, index):
    return (layer(index) @ layer.weight.T).sin().sum() + layer(index).sum()


def sliced(layer, index):
    return layer.weight[:2].sum() + layer(index).sin().sum()


def scanned(layer, index):
    return nf.scan(lambda h, i: ((h + layer(i)).sin(), h), layer(index[0]).detach(), index)[0].sum()


def penalized(layer, index):
    (grad,) = nf.autograd.grad(layer(index).sin().sum(), layer.weight, create_graph=True)
    return grad.to_dense().square().sum()


def plain(layer, index):
    return layer(index).sin().sum()


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "losses", [[tied], [sliced], [scanned], [penalized], [plain, tied, plain], [plain] * 3]
)
def test_sums_of_gradients_equal_the_dense_ones(losses, wrap, device):
    def gradient(layer):
        backward = wrap(lambda loss, index: loss(layer, index).backward())
        for loss in losses:
            backward(loss, nf.tensor(BATCHES[0], device=device))
        norm = nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
        holder = layer.weight.detach().requires_grad_()
        holder.grad = layer.weight.grad
        return (copy.deepcopy(holder).grad.to_dense() + norm).tolist()

    np.testing.assert_allclose(
        gradient(table(nf, device)), gradient(table(nf, device, sparse=False))
    )


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
def test_loss_scaling_skips_an_overflow(wrap, device):
    layer, optimizer = make(nf, "SGD", {}, device)
    scaler = nf.amp.GradScaler(device)

    @wrap
    def step(index, factor):
        optimizer.zero_grad()
        scaler.scale(layer(index).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()

    for factor in (nf.inf, 1.0):
        step(nf.tensor([2, 2], device=device), nf.tensor(factor, device=device))
    np.testing.assert_allclose(layer.weight.tolist(), TABLE - 0.2 * np.eye(6)[:, 2:3])


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("Adam", {}, "SparseAdam, Adagrad or SGD"),
        ("SGD", {"weight_decay": 0.1}, "weight_decay=0"),
        ("SparseAdam", {}, "has a dense gradient"),
    ],
)
def test_a_refused_gradient_changes_no_parameter(name, options, words):
    layers = [table(nf, sparse=name == "SparseAdam"), table(nf, sparse=name != "SparseAdam")]
    optimizer = getattr(optim, name)([{"params": x.weight} for x in layers], **options)
    with pytest.raises(RuntimeError, match=words):
        optimizer.step(sum(layer(nf.tensor([0])).sum() for layer in layers).backward)
    assert all(layer.weight.tolist() == TABLE.tolist() for layer in layers)


@pytest.mark.parametrize("op", [nf.exp, nf.mean, lambda x: x / x, lambda x: 1 / x, lambda x: x[0]])
def test_other_ops_ask_for_a_dense_tensor(op):
    (layer := table(nf))(nf.tensor([0])).sum().backward()
    with pytest.raises(TypeError, match="to_dense"):
        op(layer.weight.grad)
