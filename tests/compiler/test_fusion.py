"""The fusing compiler: its results on each back end, and how few passes it makes."""

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from nnframe.compiler.passes.decompositions import RULES
from nnframe.core.dispatch import apply
from nnframe.core.loop_nest import LOOP
from nnframe.core.modes import Interceptor, using
from tests.compiler.fusion_cases import (
    LAYERS,
    assert_compiles_rightly,
    every_tensor_large,
    loss,
    normals,
    random_program,
    with_gradients,
)
from tests.support.backends import GPU, on_backend
from tests.support.compiled import last_replay

WITH_LOOP_NESTS = ["reference", GPU]


@pytest.fixture(params=WITH_LOOP_NESTS)
def nesting_device(request):
    with on_backend(request.param) as device:
        yield device


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, dtype, nesting_device):
    with every_tensor_large():
        replay = assert_compiles_rightly(*LAYERS[name], device=nesting_device, dtype=dtype)
    assert any(step.op is LOOP for step in replay.program.instructions) or "norm" in name


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_programs_in_loop_nests(first, nesting_device):
    for seed in range(first, first + 10):
        with every_tensor_large():
            assert_compiles_rightly(*random_program(seed), device=nesting_device, dtype=nf.float64)


@pytest.mark.parametrize("first", range(100, 160, 20))
def test_random_programs_at_their_own_size(first, device):
    for seed in range(first, first + 20):
        assert_compiles_rightly(*random_program(seed), device=device, dtype=nf.float64)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1031, 1024), (3, 2741, 131)])
def test_large_column_sums_take_each_row_once(shape):
    def moments(x, y):
        return (x * y).sum(-2), (x + y).sum(-2), x - y

    arrays = np.random.default_rng(0).integers(-9, 10, (2, *shape)).astype(np.float32)
    found = nf.compile(moments)(*(nf.tensor(x, device="cuda") for x in arrays))
    for ours, expected in zip(found, moments(*arrays), strict=True):
        np.testing.assert_array_equal(ours.cpu().numpy(), expected)


@pytest.mark.parametrize("name", ["rms norm", "softmax", "rope", "residual"])
def test_a_layer_written_by_hand_is_one_pass(name, nesting_device):
    function, *shapes = LAYERS[name]
    inputs, compiled = normals(shapes, nesting_device, nf.float32), nf.compile(function)
    compiled(*inputs)
    steps = last_replay(compiled).program.instructions
    assert sum(any(ref.spec.numel > 2 for ref in step.outputs) for step in steps) == 1


def test_products_that_share_an_operand_are_merged(nesting_device):
    replay = assert_compiles_rightly(*LAYERS["projections"], device=nesting_device)
    assert sum(bool(step.op.products) for step in replay.program.instructions) == 3


@pytest.mark.parametrize("name", ["batch norm", "group norm"])
def test_the_rules_for_norms_agree_with_their_kernels(name):
    """The reference back end has no such kernels, so its programs never reach these rules."""
    checked = []

    def compare(op, inputs, attrs, into):
        results = apply(op, inputs, attrs, into)
        if op in RULES and "norm" in op.name:
            with nf.no_grad():
                for found, expected in zip(RULES[op][0](attrs, *inputs), results, strict=True):
                    nf.testing.assert_close(found.reshape_as(expected), expected, atol=2e-3, rtol=0)
            checked.append(op)
        return results

    function, *shapes = LAYERS[name]
    with using(Interceptor(compare)):
        with_gradients(function)(*(x.requires_grad_() for x in normals(shapes, "cpu", nf.float32)))
    assert len(checked) == 2


def test_a_convolutions_bias_joins_the_activation(nesting_device):
    inputs = normals([(2, 4, 6, 6), (8, 4, 3, 3), (8,)], nesting_device, nf.bfloat16)
    compiled = nf.compile(lambda *inputs: F.silu(F.conv2d(*inputs)))
    with every_tensor_large():
        compiled(*inputs)
    (conv,) = (step for step in last_replay(compiled).program.instructions if step.op.products)
    assert len(conv.inputs) == 2


def test_no_activation_or_mask_is_kept_for_backward(nesting_device):
    layers = [nn.Linear(64, 64, bias=False, device=nesting_device) for _ in range(12)]

    @nf.compile
    def gradients(x):
        for layer in layers:
            x = layer(F.dropout(F.gelu(x)))
        return nf.autograd.grad(x.sum(), [layer.weight for layer in layers])

    gradients(x := nf.ones(4096, 64, device=nesting_device))
    (arena,) = last_replay(gradients).arenas.values()
    assert arena.nbytes < 2.5 * len(layers) * x.nbytes  # each product's operand and result


@pytest.mark.gpu
def test_a_loss_and_its_gradient_are_one_pass_over_the_logits_in_place():
    x, weight = (
        each.requires_grad_() for each in normals([(512, 64), (9001, 64)], "cuda", nf.float32)
    )

    def gradients():
        with nf.autocast("cuda", nf.bfloat16):
            return nf.autograd.grad(loss("mean")(F.linear(x, weight)), [x, weight])

    compiled = nf.compile(gradients)
    for found, expected in zip(compiled(), gradients()):
        assert (found - expected).abs().max() < 0.02 * expected.abs().max()
    assert sum(arena.nbytes for arena in last_replay(compiled).arenas.values()) < 512 * 9001 * 2 + (
        36 << 20
    )
    steps = last_replay(compiled).program.instructions
    large = [
        (step.op.name, y.storage) for step in steps for y in step.outputs if y.spec.numel > 4e6
    ]
    assert large == [("matmul", large[0][1]), ("loop", large[0][1])]


@pytest.mark.gpu
def test_a_bad_label_among_many_logits_is_reported():
    logits, labels = nf.zeros(300, 8000, device="cuda"), nf.full((300,), 8000, device="cuda")
    with pytest.raises(IndexError, match=r"cross_entropy.*8000"):
        nf.compile(F.cross_entropy)(logits, labels).item()


@pytest.mark.gpu
@pytest.mark.parametrize("length", [70, 1024])
def test_attention_writes_where_its_results_are_wanted(length):
    def function(q, x):
        k, v = (part.unflatten(2, (2, 32)).transpose(1, 2) for part in x.chunk(2, 2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.transpose(1, 2).reshape(2, length, 64)

    shapes = (2, 2, length, 32), (2, length, 128)
    replay = assert_compiles_rightly(function, *shapes, device="cuda", dtype=nf.bfloat16)
    steps = replay.program.instructions
    attending = [step for step in steps if step.op.name.startswith("attention")]
    results = {ref.storage for step in attending for ref in step.outputs if ref.spec.ndim == 4}
    assert len(steps) == 3 and results == replay.program.results  # the third makes the seed


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16], ids=str)
@pytest.mark.parametrize("function", [nf.erf, nf.exp, nf.sigmoid])
def test_approximations_are_within_the_rounding_of_half_precision(function, dtype):
    x = nf.arange(-(1 << 15), 1 << 15, dtype=nf.int16, device="cuda").view(dtype)
    with every_tensor_large():
        found = nf.compile(lambda x: function(x.float()).to(dtype))(x)
    limits = nf.finfo(dtype)
    expected = function(x.double()).to(dtype)
    nf.testing.assert_close(found, expected, rtol=limits.eps, atol=limits.tiny, equal_nan=True)
