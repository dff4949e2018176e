"""Launches can be captured in a CUDA graph."""

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda
from tests.backends.cuda.compare import (
    array,
    batch_norm,
    captured,
    integers,
    normal,
)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


FAMILIES = {
    "elementwise": (lambda x: (x * 2).tanh(), lambda: [normal(100)]),
    "reduction": (lambda x: x.sum(0), lambda: [normal(70001, 3)]),
    "sort": (lambda x: x.sort(0).values, lambda: [normal(100)]),
    "iota": (lambda x: x * nf.arange(100, device="cuda"), lambda: [normal(100)]),
    "product": (F.linear, lambda: [normal(37, 45), normal(50, 45), normal(50)]),
    "conv": (F.conv2d, lambda: [normal(4, 8, 9, 9), normal(8, 8, 3, 3), normal(8)]),
    "pool": (lambda x: F.avg_pool2d(F.max_pool2d(x, 2), 2), lambda: [normal(2, 4, 8, 8)]),
    "batch norm": (batch_norm, lambda: [normal(9, 4), normal(4), normal(4)]),
    "loss": (F.cross_entropy, lambda: [normal(9, 4), integers(4, 9)]),
    "gather": (F.embedding, lambda: [integers(9, 30), normal(9, 4)]),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_launches_can_be_captured_in_a_graph(family):
    function, make = FAMILIES[family]
    inputs = [
        x.float().cuda().requires_grad_() if x.is_floating_point() else x.cuda() for x in make()
    ]
    floats = [x for x in inputs if x.requires_grad]

    def both_passes():
        y = function(*inputs)
        return [y, *nf.autograd.grad((y * y).sum(), floats)]

    results, replay = captured(both_passes)
    floats[0].data.mul_(0.5)
    replay()
    for replayed, eager in zip(results, both_passes(), strict=True):
        np.testing.assert_allclose(array(replayed), array(eager), rtol=1e-4, atol=1e-3)


def test_a_graph_draws_new_numbers_at_each_replay():
    cuda.manual_seed(3)
    expected = [nf.rand(10, device="cuda").tolist() for _ in range(3)]
    cuda.manual_seed(3)
    cuda.synchronize()
    drawn, replay = captured(lambda: nf.rand(10, device="cuda"))
    for numbers in expected[1:]:
        replay()
        assert drawn.tolist() == numbers
