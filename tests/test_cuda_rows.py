"""The GPU's kernels that work along rows: softmax, layer norm, attention and sparse products."""

import math

import numpy as np
import pytest
from test_cuda import TOLERANCES, array, assert_agrees, integers, normal, true_float32  # noqa: F401

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.backends import cuda as internals
from nnframe.core.watching import Watcher

pytestmark = pytest.mark.gpu
SHAPES = [(1, 1), (1000, 3), (37, 96), (3, 5, 1001), (9000, 20), (2, 8192), (2, 70_000)]


class Launched(Watcher, set):
    __eq__ = object.__eq__

    def see(self, event, launch):
        self.add(event.kernel.name)
        launch()


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_softmax(function, shape, dtype):
    with Launched() as names:
        assert_agrees(lambda x: function(x, -1), 3 * normal(*shape), dtype=dtype)
    assert ({"softmax_values", "softmax_grad"} <= names) == (shape[-1] < 70_000)


NORMS = {
    "plain": lambda x: F.layer_norm(x, x.shape[-1:]),
    "affine": lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias),
    "rms": lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, 1e-5),
}


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("kind", NORMS)
def test_layer_norm(kind, shape, dtype):
    parameters = [normal(shape[-1], seed=i) for i in range(1, NORMS[kind].__code__.co_argcount)]
    with Launched() as names:
        assert_agrees(NORMS[kind], normal(*shape) + 2, *parameters, dtype=dtype)
    assert ({"layer_norm", "layer_norm_grad"} <= names) == (shape[-1] < 70_000)


def packed(x):
    """As a layer has them: slices of one projection."""
    return F.scaled_dot_product_attention(*x.permute(2, 0, 3, 1, 4), is_causal=True)


def masked(*shape):
    mask = integers(4, *shape) > 0
    mask[..., 1] = True
    mask[(0,) * (len(shape) - 1)] = False  # queries that see nothing
    return lambda *inputs: F.scaled_dot_product_attention(*inputs, mask.to(inputs[0].device))


def attending(**options):
    return lambda *inputs: F.scaled_dot_product_attention(*inputs, **options)


ATTENTIONS = {
    "plain": (attending(), *[(2, 3, 128, 64)] * 3),
    "odd": (attending(scale=0.3), (2, 3, 37, 24), (2, 3, 201, 24), (2, 3, 201, 40)),
    "causal": (attending(is_causal=True), *[(2, 300, 32)] * 3),
    "causal, more keys": (attending(is_causal=True), (50, 16), (77, 16), (77, 16)),
    "causal, fewer keys": (attending(is_causal=True), (77, 128), (50, 128), (50, 128)),
    "grouped": (attending(enable_gqa=True), (1, 4, 40, 32), *[(1, 2, 40, 32)] * 2),
    "packed": (packed, (2, 70, 3, 4, 32)),
    "mask": (masked(64, 128), (2, 3, 64, 32), *[(2, 3, 128, 32)] * 2),
    "odd mask": (masked(2, 3, 37, 51), (2, 3, 37, 32), *[(2, 3, 51, 32)] * 2),
    "padding mask": (masked(2, 1, 1, 51), (2, 3, 37, 32), *[(2, 3, 51, 32)] * 2),
}


@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16])
@pytest.mark.parametrize("case", ATTENTIONS)
def test_attention_in_half_precision_is_fused(case, dtype):
    function, *shapes = ATTENTIONS[case]
    with Launched() as names:
        assert_agrees(function, *(normal(*s, seed=i) for i, s in enumerate(shapes)), dtype=dtype)
    assert {"cuDNN attention", "cuDNN attention_grad"} <= names


def test_attention_where_cudnn_has_only_the_forward_pass(monkeypatch):
    kernels = internals.part("launch").KERNELS
    monkeypatch.setitem(kernels.prepare, internals.part("attention").ATTENTION_GRAD, lambda _: None)
    with Launched() as names:
        inputs = (normal(2, 33, 16, seed=i) for i in range(3))
        assert_agrees(attending(is_causal=True), *inputs, dtype=nf.float16)
    assert "cuDNN attention" in names and "cuDNN attention_grad" not in names


@pytest.mark.parametrize("shape", [(2, 3, 1, 32), (2, 40, 20), (2, 2, 2, 40, 16), (1, 40, 512)])
def test_attention_that_is_not_fused(shape):
    assert_agrees(attending(), *(normal(*shape, seed=i) for i in range(3)), dtype=nf.float16)


def test_fused_attention_is_repeatable_compiles_and_holds_no_weights():
    nf.use_deterministic_algorithms(True)
    x = normal(1, 4096, 3, 4, 32).to("cuda", nf.bfloat16).requires_grad_()

    def gradient(x):
        return nf.autograd.grad(packed(x).sum(), x)[0]

    expected, compiled = gradient(x), nf.compile(gradient)
    assert all(nf.equal(each(x), expected) for each in [gradient] + [compiled] * 5)
    nf.use_deterministic_algorithms(False)
    nf.cuda.reset_peak_memory_stats()
    before, found = nf.cuda.memory_allocated(), gradient(x)
    assert nf.cuda.max_memory_allocated() - before < 4096**2 * 2
    bound = TOLERANCES[nf.bfloat16] * np.abs(array(expected)).max()
    np.testing.assert_allclose(array(found), array(expected), atol=bound)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
@pytest.mark.parametrize("sizes", [(37, 500, 50), (1, 90, 3), (40, 70, 1), (3, 1, 4)])
def test_sparse_linear(sizes, dtype, deterministic):
    nf.use_deterministic_algorithms(deterministic)
    batch, inputs, outputs = sizes
    x = normal(batch, inputs).round() * (integers(math.isqrt(inputs), batch, inputs) == 0)

    def linear(weight):
        return F.linear(x.to(weight).to_sparse_csr(), weight)

    assert_agrees(linear, normal(outputs, inputs), dtype=dtype)


def test_a_sparse_product_is_part_of_the_graph():
    x = (normal(30, 200) > 2).float().cuda()
    sparse, weight = x.to_sparse_csr(), nf.zeros(9, 200, device="cuda", requires_grad=True)

    def gradient(x):
        return nf.autograd.grad(F.linear(x, weight).square().sum(), weight)[0]

    compiled = nf.compile(lambda: gradient(sparse))
    for seed in range(5):
        weight.detach().copy_(normal(9, 200, seed=seed).round())
        assert nf.equal(compiled(), gradient(x))
