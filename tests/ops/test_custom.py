"""Users' own ops, made with `nf.custom_op`."""

import warnings

import numpy as np
import pytest

import nnframe as nf
from nnframe.core import op
from tests.support.compare import assert_close
from tests.support.compiled import last_replay

gpu = pytest.mark.gpu


@pytest.fixture
def custom_op(monkeypatch):
    monkeypatch.setattr(op, "OPS", {})  # they need no row in the table
    return nf.custom_op


def row_norms(custom_op, **options):
    return custom_op(
        "row_norms",
        lambda x: (x * x).sum(-1) ** 0.5,
        shape=lambda x: x[:-1],
        gradient=lambda g, x, y: x * (g / y)[..., None],
        **options,
    )


def test_a_custom_op_has_gradients_and_compiles(custom_op, backend):
    norms = row_norms(custom_op, cuda=lambda x: (x * x).sum(-1) ** 0.5)
    x = nf.randn(3, 4, dtype=nf.float64, device=backend, requires_grad=True)
    assert nf.autograd.gradcheck(norms, x.t()) and nf.autograd.gradgradcheck(norms, x)
    compiled = nf.compile(lambda x: norms(x * 2) + 1)
    for _ in range(3):
        assert_close(compiled(x), 2 * x.norm(2, 1) + 1)


@gpu
def test_an_expression_fuses_with_its_neighbours(custom_op):
    gauss = custom_op("gauss", lambda x, s: np.exp(-x * x / s), expression="exp(-x * x / s)")
    x, s = nf.randn(5, 8, device="cuda").half(), nf.rand(8, device="cuda") + 1
    compiled = nf.compile(lambda x: gauss(x * 2, s) + 1)
    assert_close(compiled(x), gauss(x.cpu() * 2, s.cpu()) + 1)
    assert len(last_replay(compiled).kernels) == 1


@gpu
def test_a_numpy_kernel_takes_gpu_tensors_with_one_warning(custom_op):
    norms, x = row_norms(custom_op), nf.tensor([[3.0, 4]], device="cuda", requires_grad=True)
    with warnings.catch_warnings(record=True, action="always") as seen:
        (norms(x) + norms(x)).sum().backward()
    assert_close(x.grad, nf.tensor([[1.2, 1.6]]))
    assert ["through the host" in str(warning.message) for warning in seen] == [True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"numpy": lambda x, y: x.sum()}, r"gives \(2,\), but its kernel returned \(\)"),
        ({"numpy": lambda x, y: np.add(x, y, out=x)}, "read-only"),
        ({"gradient": lambda g, x: g}, r"\(g, \*inputs, result\)"),
        ({"gradient": None}, "has no gradient"),
        ({"gradient": lambda g, x, y, z: g}, "for each of the inputs"),
        ({"gradient": lambda g, x, y, z: (g, g.sum())}, "for each of the inputs"),
        ({"expression": "x + y", "shape": lambda x, y: x}, "takes no shape"),
    ],
)
def test_a_custom_ops_mistakes_are_named(custom_op, options, words):
    x = nf.ones(2, requires_grad=True)
    with pytest.raises((ValueError, RuntimeError), match=words):
        custom_op("plus", **{"numpy": np.add} | options)(x, x).sum().backward()
    assert (x.tolist(), x.grad) == ([1, 1], None)
