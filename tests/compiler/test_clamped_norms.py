"""On the CPU, a clamp joins the norm before it and that norm's gradient, and changes no bit."""

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.ops.compiler_ops import CLAMPED_NORM
from tests.backends.cpu.kernels import INSTRUCTION_SETS
from tests.compiler.fusion_cases import normals, with_gradients
from tests.support.backends import on_backend
from tests.support.compiled import last_replay

NORMS = {
    "batch": lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    "group": lambda x, weight, bias: F.group_norm(x, 3, weight, bias),
}
# With the number of launches that take them in.
ACTIVATIONS = {
    "relu6": (F.relu6, 2),
    "in place": (lambda y: F.relu6(y, inplace=True), 2),
    "hardtanh": (lambda y: F.hardtanh(y, -0.3, 0.7), 2),
    "other fills": (lambda y: nf.where(y <= 0, -1.0, nf.where(y >= 1, 2.0, y)), 0),
    "crossed bounds": (lambda y: nf.where(y <= 1, 1.0, nf.where(y >= 0, 0.0, y)), 0),
    "read twice": (lambda y: [F.relu6(y), y], 0),
    "transposed": (lambda y: F.relu6(y.transpose(2, 3).contiguous()), 0),
}


@pytest.fixture(params=INSTRUCTION_SETS, autouse=True)
def native(request):
    with on_backend(request.param):
        yield


def inputs_of(dtype):
    """One channel is NaN, and two lie exactly on ReLU6's bounds."""
    x, weight, bias = normals([(5, 21, 9, 7), (21,), (21,)], "cpu", dtype)
    x[0, 20, 0, 0], weight[:2], bias[0], bias[1] = np.nan, 0, 0, 6
    x = x.contiguous(memory_format=nf.channels_last)
    return [each.requires_grad_() for each in (x, 4 * weight, bias)]


def fused_launches(compiled):
    return sum(step.op is CLAMPED_NORM for step in last_replay(compiled).program.instructions)


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64], ids=str)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("norm", NORMS)
def test_results_and_gradients(norm, activation, dtype):
    activate, launches = ACTIVATIONS[activation]

    def both(*inputs):
        outputs = activate(NORMS[norm](*inputs))
        return [
            F.avg_pool2d(y, 2, 1) for y in (outputs if isinstance(outputs, list) else [outputs])
        ]

    eager, compiled = with_gradients(both), nf.compile(with_gradients(both))
    for found, expected in zip(compiled(*inputs_of(dtype)), eager(*inputs_of(dtype)), strict=True):
        np.testing.assert_array_equal(found.detach().numpy(), expected.detach().numpy())
    assert fused_launches(compiled) == launches


def test_bounds_that_change():
    def clamped(high, *inputs):
        return F.hardtanh(NORMS["batch"](*inputs), 0.0, high)

    compiled, inputs = nf.compile(clamped), [x.detach() for x in inputs_of(nf.float32)]
    for high in 1.0, 1.0, 2.0, 0.5, 3.0, 1.0:
        expected = clamped(high, *inputs)
        np.testing.assert_array_equal(compiled(high, *inputs).numpy(), expected.numpy())
