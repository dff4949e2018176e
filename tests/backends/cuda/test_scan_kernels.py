"""The kernels that are generated for users' cells and for linear scans, at sizes that vary them."""

import pytest

import nnframe as nf
from nnframe import models, nn
from tests.support.compiled import programs

pytestmark = pytest.mark.gpu


class Gated(nn.Module):
    """Two GEMMs that depend on each other, of which one is narrower than a group of blocks."""

    def __init__(self, features, hidden):
        super().__init__()
        self.gate, self.mix = nn.Linear(hidden, 3), nn.Linear(features + hidden, hidden)

    def cell(self, h, x):
        gate = self.gate(h).softmax(1)
        h = h * gate[:, :1] + self.mix(nf.cat([x, h * gate[:, 1:2]], 1)).tanh()
        return h, h

    def forward(self, x):
        first = x.new_zeros(len(x), self.mix.out_features)
        return nf.scan(self.cell, first, x.transpose(0, 1), reverse=True)[::-1]


def kernels_that_agree(layer, shape, dtype, tolerance):
    """Compare with the CPU in float64, and return the names of the kernels."""

    def passes(x):
        y = layer(x)[0]
        return y, *nf.autograd.grad(y, [x, *layer.parameters()], weights.to(y))

    x = nf.randn(shape).to(dtype)
    weights = nf.randn_like(layer.to(dtype).double()(x.double())[0]).to(dtype)
    expected, compiled = passes(x.double().requires_grad_()), nf.compile(passes)
    layer.to("cuda", dtype)
    x, weights = x.cuda().requires_grad_(), weights.cuda()
    for run in passes, compiled, compiled, compiled:  # the last ones in a graph
        for found, wanted in zip(run(x), expected, strict=True):
            assert (found.cpu() - wanted).abs().max() <= tolerance * wanted.abs().max()
    return [kernel.name for program in programs(compiled) for kernel in program.replay.kernels]


@pytest.mark.parametrize(
    ("kind", "batch", "hidden", "dtype", "tolerance"),
    [
        (models.LayerNormLSTM, 32, 256, nf.float32, 1e-4),
        (models.LayerNormLSTM, 3, 21, nf.bfloat16, 0.1),
        (models.SLSTM, 37, 148, nf.float64, 1e-10),
        (models.SLSTM, 700, 32, nf.float32, 1e-4),
        (Gated, 150, 301, nf.float32, 1e-4),
        (Gated, 5, 511, nf.float16, 2e-2),
    ],
)
def test_a_cell_becomes_a_persistent_kernel(kind, batch, hidden, dtype, tolerance):
    names = kernels_that_agree(kind(7, hidden), (batch, 9, 7), dtype, tolerance)
    assert sum(name.startswith("persistent cell") for name in names) == 2


def test_a_cell_that_is_too_large_is_a_part_of_the_graph():
    names = kernels_that_agree(Gated(7, 4096), (8, 4, 7), nf.float32, 1e-4)
    assert sum(name.startswith("loop of") for name in names) == 2


@pytest.mark.parametrize(
    ("build", "shape", "dtype", "tolerance"),
    [
        (lambda: models.MinGRU(7, 3), (1, 5000, 7), nf.float32, 1e-4),
        (lambda: models.MinGRU(7, 300), (5, 130, 7), nf.bfloat16, 3e-2),
        (lambda: models.Mamba(7, 5), (3, 333, 7), nf.float64, 1e-10),
        (lambda: models.Mamba(260), (9, 40, 260), nf.float32, 1e-4),
        (lambda: models.Mamba(4, 300), (2, 17, 4), nf.float32, 1e-4),
    ],
)
def test_a_linear_recurrence_is_one_kernel_each_way(build, shape, dtype, tolerance):
    assert kernels_that_agree(build(), shape, dtype, tolerance).count("scan nest") == 2
