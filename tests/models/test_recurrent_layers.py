"""The recurrent layers of `models` agree with their own single steps."""

import pytest

import nnframe as nf
from nnframe import models

LAYERS = {
    "LayerNormLSTM": lambda: models.LayerNormLSTM(6, 40),
    "SLSTM": lambda: models.SLSTM(6, 40),
    "MinGRU": lambda: models.MinGRU(6, 40),
    "Mamba": lambda: models.Mamba(6, 5),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_sequence_at_once_equals_its_steps(name, device, maybe_compile):
    layer = LAYERS[name]().to(device).double()
    x = nf.randn(3, 20, 6, dtype=nf.float64, device=device, requires_grad=True)

    def run(size):
        state, ys = None, []
        for part in x.split(size, 1):
            y, state = layer(part, state)
            ys.append(y)
        y = nf.cat(ys, 1)
        return y, *state, *nf.autograd.grad(y.sin().sum(), [x, *layer.parameters()])

    for found, expected in zip(maybe_compile(run)(18), run(1), strict=True):
        assert nf.allclose(found, expected, 1e-8, 1e-10)


@pytest.mark.parametrize("name", LAYERS)
def test_under_autocast(name, device):
    layer, x = LAYERS[name]().to(device), nf.randn(5, 9, 6, device=device)
    with nf.autocast(device, nf.bfloat16):
        found = layer(x)[0]
    expected, weights = layer(x)[0], list(layer.parameters())
    for ours, wide in zip(*((y, *nf.autograd.grad(y.sum(), weights)) for y in (found, expected))):
        assert (ours - wide).abs().max() <= 0.1 * wide.abs().max()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("shape", [(3, 6), (3, 4, 5), (3, 0, 6)])
def test_a_wrong_shape_is_named(name, shape):
    with pytest.raises(nf.errors.ShapeError, match=rf"{name}: expected \(batch, steps, 6\)"):
        LAYERS[name]()(nf.ones(shape))
