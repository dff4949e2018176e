"""Parametrizations: training through them, caching them and removing them."""

import copy
import pickle

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn
from nnframe.nn.utils import parametrizations, parametrize


def symmetric(m):
    class Symmetric(m.nn.Module):
        def forward(self, x):
            return x.triu() + x.triu(1).mT

        def right_inverse(self, x):
            return x.triu()

    return Symmetric()


def adapter(m):
    class LowRank(m.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = (m.nn.Parameter(m.randn(shape)) for shape in ((3, 1), (1, 3)))

        def forward(self, x):
            return x + self.a @ self.b

    return LowRank()


def stacked(m, layer):
    for parametrization in (symmetric(m), adapter(m)):
        m.nn.utils.parametrize.register_parametrization(layer, "weight", parametrization)
    return m.nn.utils.parametrize.register_parametrization(layer, "bias", m.nn.Tanh())


LAYERS = {
    "stacked": lambda m: stacked(m, m.nn.Linear(3, 3)),
    "weight_norm": lambda m: m.nn.utils.parametrizations.weight_norm(m.nn.Conv1d(2, 3, 2)),
    "spectral_norm": lambda m: m.nn.utils.parametrizations.spectral_norm(
        m.nn.ConvTranspose1d(2, 3, 2)
    ),
    "vector": lambda m: m.nn.utils.parametrizations.spectral_norm(m.nn.LayerNorm(3)),
    "recurrent": lambda m: m.nn.utils.parametrizations.weight_norm(
        m.nn.GRU(3, 2), "weight_hh_l0", 1
    ),
}


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", LAYERS)
def test_training_and_removal_follow_pytorch(kind, wrap, device):
    torch.manual_seed(0)
    ours, theirs = copy.deepcopy(LAYERS[kind](nf)).to(device), LAYERS[kind](torch)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())

    def train(m, layer, x, wrap):
        optimizer = m.optim.SGD(layer.parameters(), 0.3)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (layer(x)[0] * layer(x.sin())[0]).mean().backward()
            optimizer.step()

        for _ in range(3):
            step(x)
        for name in list(layer.parametrizations):
            m.nn.utils.parametrize.remove_parametrizations(layer, name)
        return dict(layer.named_parameters())

    x = torch.randn(2, 2, 3)
    got = train(nf, ours, nf.tensor(x, device=device), wrap)
    want = train(torch, theirs, x, lambda step: step)
    assert list(got) == list(want)
    for key, value in want.items():
        np.testing.assert_allclose(got[key].tolist(), value.tolist(), atol=1e-5)


def test_setting_and_removing_keep_the_parameter():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", symmetric(nf))
    layer.weight = nf.tensor([[1.0, 2], [2, 3]])
    assert layer.weight.tolist() == [[1, 2], [2, 3]]
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is weight and weight.tolist() == [[1, 2], [0, 3]]
    assert not parametrize.is_parametrized(layer) and not hasattr(layer, "parametrizations")


def test_a_buffer_stays_a_buffer():
    layer = parametrize.register_parametrization(nn.BatchNorm1d(2), "running_var", nn.Tanh())
    assert "parametrizations.running_var.original" in dict(layer.named_buffers())
    parametrize.remove_parametrizations(layer, "running_var")
    assert dict(layer.named_buffers())["running_var"].tolist() == pytest.approx([np.tanh(1)] * 2)


def test_cached_computes_once_and_a_trace_for_itself():
    layer = parametrize.register_parametrization(nn.Linear(1, 1), "bias", nn.Tanh())
    read = nf.compile(lambda: layer.bias + 0)
    with parametrize.cached():
        assert layer.bias is layer.bias
        read()
    layer.parametrizations.bias.original.data.zero_()
    assert layer.bias.item() == read().item() == 0


def test_weights_of_the_older_weight_norm_load():
    old = nn.Sequential(nn.utils.weight_norm(nn.Linear(3, 2)))
    new = pickle.loads(pickle.dumps(nn.Sequential(parametrizations.weight_norm(nn.Linear(3, 2)))))
    new.load_state_dict(old.state_dict())
    assert nf.equal(new[0].weight, old[0].weight)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: parametrize.register_parametrization(x, "weights", nn.Tanh()), "'weights'"),
        (lambda x: parametrize.register_parametrization(x, "weight", nf.tanh), "a Module"),
        (lambda x: parametrize.register_parametrization(x, "weight", nn.Flatten(0)), "unsafe=True"),
        (lambda x: parametrize.register_parametrization(x, "bias", nn.Flatten(0)), "unsafe=True"),
        (lambda x: parametrize.remove_parametrizations(x, "scale"), "not parametrized"),
        (lambda x: parametrize.remove_parametrizations(x, "weight", False), "several originals"),
        (lambda x: setattr(x, "weight", nf.ones(3, 2)), r"originals are \[\(2, 1\), \(2, 2\)\]"),
        (lambda x: parametrizations.spectral_norm(x, "kernel"), "no tensor 'kernel'"),
    ],
)
def test_a_mistake_changes_nothing(call, words):
    layer = parametrizations.weight_norm(nn.Linear(2, 2))
    layer.bias = nn.Parameter(nf.ones(1, 2))
    before = layer.state_dict(copy=True)
    with pytest.raises(RuntimeError, match=words):
        call(layer)
    assert str(layer.state_dict()) == str(before)
    assert layer.weight.shape == (2, 2)
