"""The GPU's kernels that work along rows: softmax, layer norm, attention and sparse products."""

import itertools
import math

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core.modes import Observer
from nnframe.nn.functional.attention import as_bias, attend
from tests.backends.cuda.compare import (
    TOLERANCES,
    array,
    assert_agrees,
    integers,
    normal,
)
from tests.support.backends import forget_plans

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]
SHAPES = [(1, 1), (1000, 3), (37, 96), (3, 5, 1001), (9000, 20), (2, 8192), (2, 70_000)]


class Launched(Observer, set):
    __eq__ = object.__eq__

    def observe(self, event, launch):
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
    "causal, fewer keys": (attending(is_causal=True), (277, 64), (150, 64), (150, 64)),
    "grouped": (attending(enable_gqa=True), (1, 4, 40, 32), *[(1, 2, 40, 32)] * 2),
    "packed": (packed, (2, 70, 3, 4, 32)),
    "grouped and causal": (
        attending(enable_gqa=True, is_causal=True),
        (2, 6, 150, 48),
        *[(2, 2, 150, 48)] * 2,
    ),
}
ATTENTIONS |= {
    f"mask {shape}": (masked(*shape), (2, 3, queries, 32), *[(2, 3, keys, 32)] * 2)
    for queries, keys in [(37, 51), (192, 256)]
    for shape in itertools.product((1, 2), (1, 3), (1, queries), (keys,))
}


@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16])
@pytest.mark.parametrize("case", ATTENTIONS)
def test_attention_in_half_precision_is_fused(case, dtype):
    function, *shapes = ATTENTIONS[case]
    with Launched() as names:
        assert_agrees(function, *(normal(*s, seed=i) for i, s in enumerate(shapes)), dtype=dtype)
    assert {"attention", "attention_grad"} <= names


DECODINGS = {
    "grouped": (attending(enable_gqa=True), (2, 4, 1, 64), *[(2, 2, 700, 64)] * 2),
    "odd": (masked(2, 301), (3, 2, 24), (3, 301, 24), (3, 301, 40)),
    "causal": (attending(is_causal=True), (2, 8), (5, 8), (5, 8)),
}


@pytest.mark.parametrize("dtype", [nf.float32, nf.float16, nf.bfloat16])
@pytest.mark.parametrize("case", DECODINGS)
def test_decoding_is_fused(case, dtype):
    function, *shapes = DECODINGS[case]
    with Launched() as names:
        assert_agrees(function, *(normal(*s, seed=i) for i, s in enumerate(shapes)), dtype=dtype)
    assert "attention" in names


def test_the_weights_of_decoding_sum_to_one_in_the_backward_pass():
    nf.set_tf32(True)
    q, k = (100 * normal(4, n, 64, seed=n).to("cuda", nf.float32) for n in (2, 40))
    v = k.clone().requires_grad_()
    F.scaled_dot_product_attention(q, k, v).sum().backward()
    assert (v.grad.sum(1) - 2).abs().max() < 1e-2


@pytest.fixture
def always_cudnn(monkeypatch):
    """Have cuDNN take small attention too, as in a process that has planned none yet."""
    from nnframe.backends.cuda.ops.attention import flash_attention

    monkeypatch.setattr(flash_attention, "LEAST_FOR_CUDNN", 0)
    monkeypatch.setattr(flash_attention, "_odd_lengths", set())
    forget_plans()
    yield
    forget_plans()


def test_only_the_first_few_odd_lengths_get_plans(always_cudnn):
    planned = []
    for length in (17, 18, 19, 20, 21, 22, 128, 17):
        with Launched() as names:
            x = normal(2, length, 32).to("cuda", nf.bfloat16)
            F.scaled_dot_product_attention(x, x, x)
        planned += [length] * ("cuDNN attention" in names)
    assert planned == [17, 18, 19, 20, 128, 17]


LONG_ATTENTIONS = {
    "packed": (packed, (2, 512, 3, 2, 64)),
    "grouped": (
        attending(enable_gqa=True, is_causal=True),
        (2, 6, 512, 64),
        *[(2, 2, 512, 64)] * 2,
    ),
    "masked": (masked(2, 1, 1, 640), (2, 3, 512, 32), *[(2, 3, 640, 32)] * 2),
    "blind": (masked(512, 512), *[(1, 2, 512, 128)] * 3),
}


@pytest.mark.parametrize("case", LONG_ATTENTIONS)
def test_cudnn_takes_long_attention_in_whole_tiles(case, always_cudnn):
    function, *shapes = LONG_ATTENTIONS[case]
    with Launched() as names:
        inputs = (normal(*shape, seed=i) for i, shape in enumerate(shapes))
        assert_agrees(function, *inputs, dtype=nf.bfloat16)
    assert {"cuDNN attention", "cuDNN attention_grad"} <= names


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("case", ATTENTIONS)
def test_attention_in_float32_is_fused(case, tf32, monkeypatch):
    nf.set_tf32(tf32)
    if tf32:  # which has float16's digits
        monkeypatch.setitem(TOLERANCES, nf.float32, TOLERANCES[nf.float16])
    function, *shapes = ATTENTIONS[case]
    with Launched() as names:
        assert_agrees(function, *(normal(*s, seed=i) for i, s in enumerate(shapes)))
    assert {"attention", "attention_grad"} <= names


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16])
@pytest.mark.parametrize("p", [0.3, 1.0])
@pytest.mark.parametrize("biased", [False, True])
def test_attention_drops_the_weights_that_the_cpu_drops(biased, p, dtype):
    def function(*inputs):
        nf.manual_seed(1)
        bias = normal(150, 170).to(dtype).to(inputs[0]) if biased else None
        return F.scaled_dot_product_attention(*inputs, bias, p, not biased, enable_gqa=True)

    with Launched() as names:
        inputs = normal(4, 150, 24), normal(2, 170, 24), normal(2, 170, 8)
        assert_agrees(function, *inputs, dtype=dtype)
    assert {"attention", "attention_grad"} <= names


def test_attention_with_strided_inputs_and_a_mask_that_is_finite():
    bias = nf.zeros(40, 40, dtype=nf.float64).masked_fill(integers(3, 40, 40) == 0, -1e30)
    bias[5] = -1e30

    def function(x):
        return F.scaled_dot_product_attention(x.mT, x.mT, x[:, ::2].mT, bias.to(x.detach()))

    assert_agrees(function, normal(3, 10, 40))


@pytest.mark.parametrize("mask", ["explicit", "causal", "both", "none"])
@pytest.mark.parametrize("length", [64, 100, 640, 704])
def test_attention_with_very_negative_scores_has_finite_gradients(length, mask, always_cudnn):
    q, k, v = (normal(1, 2, length, 64, seed=i).cuda().bfloat16() / 10 for i in range(3))
    q[..., 0], k[..., 0] = 1, -960
    seen = nf.ones(length, length, dtype=nf.bool, device="cuda").tril()
    bias = as_bias("attention", seen, q.dtype, False) if mask in ("explicit", "both") else None
    inputs = [x.requires_grad_() for x in (q, k, v)]
    with Launched() as names:
        y, _ = attend(*inputs, bias, 0, causal=mask in ("causal", "both"))
        gradients = nf.autograd.grad(y, inputs, nf.randn_like(y))
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(name.endswith("attention_grad") for name in names)


@pytest.mark.parametrize("mask", ["explicit", "blind", "causal", "none"])
@pytest.mark.parametrize("keys", [192, 200])
def test_attention_on_a_part_of_a_tile_of_keys(keys, mask, always_cudnn):
    seen = nf.ones(256, keys, dtype=nf.bool).tril(-3 if mask == "blind" else 0)

    def function(*inputs):
        given = None if mask in ("causal", "none") else seen.to(inputs[0].device)
        return F.scaled_dot_product_attention(*inputs, given, is_causal=mask == "causal")

    inputs = (normal(2, length, 32, seed=i) for i, length in enumerate((256, keys, keys)))
    assert_agrees(function, *inputs, dtype=nf.float16)


def test_attention_where_cudnn_has_only_the_forward_pass(monkeypatch, always_cudnn):
    from nnframe.backends.cuda.libs.cudnn import attention

    monkeypatch.setattr(attention, "backward", lambda call: None)
    with Launched() as names:
        inputs = (normal(heads, 512, 16, seed=i) for i, heads in enumerate((4, 2, 2)))
        assert_agrees(attending(is_causal=True, enable_gqa=True), *inputs, dtype=nf.float16)
    assert "cuDNN attention" in names and "cuDNN attention_grad" not in names


@pytest.mark.parametrize(
    "shape",
    [(2, 3, 1, 32), (2, 40, 20), (2, 2, 2, 40, 16), (2, 70, 128), (1, 40, 512), (2, 33, 88)],
)
def test_attention_at_the_edges_of_the_kernels_reach(shape):
    assert_agrees(attending(), *(normal(*shape, seed=i) for i in range(3)), dtype=nf.float16)


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16])
def test_fused_attention_is_repeatable_compiles_and_holds_no_weights(dtype):
    nf.use_deterministic_algorithms(True)
    x = normal(1, 4096, 3, 4, 32).to("cuda", dtype).requires_grad_()

    def gradient(x):
        return nf.autograd.grad(packed(x).sum(), x)[0]

    expected, compiled = gradient(x), nf.compile(gradient)
    assert all(nf.equal(each(x), expected) for each in [gradient] + [compiled] * 5)
    nf.use_deterministic_algorithms(False)
    nf.cuda.reset_peak_memory_stats()
    before, found = nf.cuda.memory_allocated(), gradient(x)
    assert nf.cuda.max_memory_allocated() - before < 4096**2 * 2
    bound = TOLERANCES[dtype] * np.abs(array(expected)).max()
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
