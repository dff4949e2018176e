"""Weight norm and spectral norm through training, and parameters as one vector."""

import copy
import pickle

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
def test_training_and_removal_follow_pytorch(kind, wrap, device):
    torch.manual_seed(0)
    ours, theirs = (getattr(m.nn.utils, kind)(m.nn.Conv2d(2, 3, 2)) for m in (nf, torch))
    ours = pickle.loads(pickle.dumps(copy.deepcopy(ours))).to(device)
    ours.load_state_dict(theirs.state_dict())

    def train(m, layer, x, wrap):
        optimizer = m.optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (layer(x) * layer(x.sin())).mean().backward()
            optimizer.step()

        for _ in range(4):
            step(x)
        return getattr(m.nn.utils, f"remove_{kind}")(layer).state_dict()

    x = torch.randn(2, 2, 3, 3)
    got = train(nf, ours, nf.tensor(x, device=device), wrap)
    want = train(torch, theirs, x, lambda step: step)
    assert list(got) == list(want)
    for key, value in want.items():
        np.testing.assert_allclose(got[key].cpu(), value, atol=1e-5)


def test_initialising_reaches_a_spectral_weight():
    layer = nn.utils.spectral_norm(nn.Linear(2, 2, bias=False))
    layer.weight.data.fill_(3)
    assert layer(nf.ones(2)).tolist() == pytest.approx([1, 1])


def test_mistakes_are_explained():
    layer = nn.utils.weight_norm(nn.Linear(2, 2))
    with pytest.raises(ValueError, match="Apply it once"):
        nn.utils.weight_norm(layer)
    with pytest.raises(ValueError, match="spectral_norm was not applied"):
        nn.utils.remove_spectral_norm(layer)
    with pytest.raises(ValueError, match="weight is computed"):
        layer.weight = nn.Parameter(nf.ones(2, 2))


def test_parameters_as_one_vector(device):
    layer, vector = nn.Conv2d(2, 1, 2, device=device), nf.arange(9.0, device=device)
    nn.utils.vector_to_parameters(vector, layer.parameters())
    assert layer(nf.ones(2, 2, 2, device=device)).item() == 36
    assert nf.equal(nn.utils.parameters_to_vector(layer.parameters()), vector)
    with pytest.raises(ValueError, match="9 elements, but the vector only 8"):
        nn.utils.vector_to_parameters(vector[1:], layer.parameters())
