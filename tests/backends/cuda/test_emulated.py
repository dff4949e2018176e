"""A sample of the generated kernels and of attention, run on the emulator and so without a GPU."""

import nnframe as nf
import nnframe.nn.functional as F
from tests.backends.cuda.emulator import Emulator
from tests.backends.cuda.mock_gpu import isolated
from tests.compiler.fusion_cases import LAYERS, every_tensor_large, normals


def assert_agrees_with_the_cpu(function, shapes, dtype, tolerance):
    """Convert on the CPU, as each further kernel takes time to build."""
    results = []
    for device in "cuda", "cpu":
        state = nf.tensor([1, 0])
        (nf.cuda.set_rng_state if device == "cuda" else nf.set_rng_state)(state)
        inputs = [x.to(device).requires_grad_() for x in normals(shapes, "cpu", dtype)]
        with every_tensor_large():
            results.append(nf.compile(function, disable=device == "cpu")(*inputs))
    for found, expected in zip(*results, strict=True):
        assert (found.cpu() - expected).abs().max() <= tolerance * expected.abs().max()


@isolated
def test_a_norm_with_dropout_and_its_gradients():
    def function(*inputs):
        y = LAYERS["residual"][0](*inputs)
        return y, *nf.autograd.grad(y, inputs, inputs[0])

    Emulator()
    assert_agrees_with_the_cpu(function, LAYERS["residual"][1:], nf.float32, 1e-5)


@isolated
def test_a_cell_whose_weights_two_blocks_share():
    def function(xs, w, b):
        def cell(h, x):
            h = F.layer_norm(F.linear(h, w, b) * x, (9,))
            return h, h

        return nf.scan(cell, xs[0], xs)

    machine = Emulator()
    from nnframe.backends.cuda.ops.scan import persistent_cell

    persistent_cell.best_config = lambda body, card: persistent_cell.CellConfig(body, 2, 2)
    assert_agrees_with_the_cpu(function, [(4, 3, 9), (9, 9), (9,)], nf.float32, 1e-5)
    assert any("Group<2, 2>" in request.source for request in machine.requests)


@isolated
def test_a_linear_recurrence_with_sums_in_three_directions():
    def function(x, c, w):
        y = (nf.linear_recurrence((x * w).cos(), x * c, 0) * c).sum(2)
        return y, *nf.autograd.grad(y, [x, c, w], y)

    Emulator()
    assert_agrees_with_the_cpu(function, [(70, 9, 1), (70, 1, 5), (9, 5)], nf.float32, 1e-5)


@isolated
def test_grouped_causal_attention_in_half_precision():
    def function(q, k, v):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return y, *nf.autograd.grad(y, [q, k, v], q)

    Emulator()
    assert_agrees_with_the_cpu(function, [(2, 140, 16), *[(1, 150, 16)] * 2], nf.float16, 4e-3)
