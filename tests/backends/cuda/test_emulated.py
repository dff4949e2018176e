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
def test_grouped_causal_attention_in_half_precision():
    def function(q, k, v):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return y, *nf.autograd.grad(y, [q, k, v], q)

    Emulator()
    assert_agrees_with_the_cpu(function, [(2, 140, 16), *[(1, 150, 16)] * 2], nf.float16, 4e-3)
