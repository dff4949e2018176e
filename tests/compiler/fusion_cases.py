"""Programs for the fusing compiler: layers as users write them, and seeded random ones."""

import contextlib
import random
from unittest import mock

import numpy as np

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.compiler.fusion import loops
from nnframe.compiler.passes import buffers, decompositions
from tests.support.compiled import last_replay

TOLERANCES = {nf.float64: 1e-10, nf.float32: 3e-5, nf.bfloat16: 3e-2, nf.float16: 4e-3}


def rms_norm(x, weight):
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt() * weight


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True).detach()).exp()
    return powers / powers.sum(-1, keepdim=True)


def rope(x, cos, sin):
    first, second = x.transpose(1, 2).chunk(2, -1)
    return 2 * nf.cat([first * cos - second * sin, second * cos + first * sin], -1)


def residual(x, branch, weight, bias):
    return F.layer_norm(x + F.dropout(branch, 0.25), x.shape[-1:], weight, bias)


def loss(reduction):
    def function(logits):
        labels = nf.arange(len(logits), device=logits.device) * 7 % logits.shape[1]
        return F.cross_entropy(logits, labels, ignore_index=0, reduction=reduction)

    return function


def images(x):
    return x.permute(0, 3, 1, 2)


def batch_norm(x, weight, bias):
    parameters = (each.to(x.dtype.compute) for each in (weight, bias))
    return F.silu(F.batch_norm(images(x + 3), None, None, *parameters, training=True))


def group_norm(x, weight, bias):
    return F.silu(F.group_norm(images(x + 3), 3, weight, bias))


def projections(x, *weights):
    h = x.double().tanh()  # and is cast for each product, as under autocast
    q, k, v = (F.linear(h.to(x.dtype), 0.1 * weight).unflatten(-1, (-1, 8)) for weight in weights)
    return q.sin() * k.sum(-2, keepdim=True) + v.cos().mean(-2, keepdim=True)


LAYERS = {
    "projections": (projections, (3, 20, 24), (32, 24), (16, 24), (16, 24)),
    "rms norm": (rms_norm, (3, 11, 96), (96,)),
    "softmax": (softmax, (70, 37)),
    "long softmax": (lambda x: F.log_softmax(x, -1), (64, 8200)),
    "rope": (rope, (2, 9, 3, 64), (9, 32), (9, 32)),
    "residual": (residual, (5, 67, 200), (5, 67, 200), (200,), (200,)),
    "wide residual": (residual, (3, 4200), (3, 4200), (4200,), (4200,)),
    "bias": (lambda x, bias: F.gelu(x + bias), (700, 24), (24,)),
    "mean loss": (loss("mean"), (33, 1001)),
    "each loss": (loss("none"), (300, 8)),
    "padded loss": (lambda x: loss("sum")(x[:, :8197].contiguous()), (64, 8200)),
    "batch norm": (batch_norm, (6, 13, 12, 24), (24,), (24,)),
    "group norm": (group_norm, (2, 21, 20, 24), (24,), (24,)),
}


def random_program(seed):
    """Return a function of three tensors, and their shapes."""
    sizes = [random.Random(seed + i).choice([2, 4, 6, 8, 16, 32, 40]) for i in range(3)]

    def function(*values):
        rng, values = random.Random(seed), list(values)

        def like(x):
            return rng.choice([y for y in values if y.shape == x.shape])

        def halves(x, dim):
            a, b = x.chunk(2, dim) if x.shape[dim] % 2 == 0 else (x, x)
            return nf.cat([b * 0.5, a + b], dim) if a is not x else x

        def gated(x, row):
            first, second = (
                F.linear(x, row.expand(8, -1) / n, row.new_ones(8) * 2) for n in (9, 7)
            )
            return first.sigmoid() * second

        def written(x, dim):
            y = x * 2
            y.narrow(dim, 0, 1).mul_(0.5)
            return y

        steps = [
            lambda x, dim: x * like(x).tanh(),
            lambda x, dim: x + like(x),
            lambda x, dim: x.sigmoid() - 0.25,
            lambda x, dim: x - x.mean(dim, keepdim=True),
            lambda x, dim: x - x.amax(dim, keepdim=True).detach(),
            lambda x, dim: x + like(x).sum((0, 1)) / 64,
            lambda x, dim: x * x.square().mean((1, 2), keepdim=True).add(1).rsqrt(),
            lambda x, dim: x.softmax(dim),
            lambda x, dim: F.layer_norm(x + nf.arange(x.shape[-1], device=x.device), x.shape[-1:]),
            lambda x, dim: F.dropout(x, 0.3),
            lambda x, dim: x.transpose(dim, rng.randrange(3)),
            lambda x, dim: x.contiguous(),
            lambda x, dim: x.reshape(rng.sample(x.shape, 3)),
            lambda x, dim: x.narrow(dim, 1, x.shape[dim] - 1) if x.shape[dim] > 2 else x,
            lambda x, dim: x[:, ::2] if x.shape[1] > 2 else x,
            lambda x, dim: x.select(dim, 1).unsqueeze(dim).expand_as(x) * x,
            lambda x, dim: F.pad(x, (0, rng.choice([1, 8]))),
            lambda x, dim: nf.cat([x, like(x)], dim) if x.numel() < 20_000 else x,
            lambda x, dim: x.double().sin().to(x.dtype),
            lambda x, dim: x @ x.new_full((x.shape[-1], 8), 0.1),
            halves,
            lambda x, dim: gated(x.cos(), like(x).sum((0, 1))),
            written,
        ]
        for _ in range(rng.randrange(4, 14)):
            x = values[-1] if rng.random() < 0.7 else rng.choice(values)
            values.append(rng.choice(steps)(x, rng.randrange(3)))
        return [values[-1] + 1, rng.choice(values[3:]).square().sum(0)]

    return function, sizes, sizes, sizes[::-1]


@contextlib.contextmanager
def every_tensor_large():
    """Have small tensors take the paths that the compiler keeps for large ones."""
    with (
        mock.patch.object(decompositions, "LARGE", 1),
        mock.patch.object(loops, "LARGE", 1),
        mock.patch.multiple(buffers, LEAST_OVERWRITTEN=1, LEAST_REUSED=1),
    ):
        yield


def every_gemm_fused():
    """Have a GPU take general epilogues wherever it can, and not only where they are faster."""
    return mock.patch("nnframe.backends.cuda.ops.matmul.gemm_nest.is_faster", return_value=True)


def with_gradients(function):
    def both(*inputs):
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        seeds = [(y.detach() * 3).cos() for y in outputs]
        return [*outputs, *nf.autograd.grad(outputs, inputs, seeds, materialize_grads=True)]

    return both


def normals(shapes, device, dtype):
    rng = np.random.default_rng(0)
    return [nf.tensor(rng.standard_normal(shape)).to(device, dtype) for shape in shapes]


def assert_compiles_rightly(function, *shapes, device="cpu", dtype=nf.float32):
    """Compare values, gradients and the generator's state with eager mode's. Return the replay."""
    inputs = [x.requires_grad_() for x in normals(shapes, device, dtype)]
    compiled, results = nf.compile(with_gradients(function)), []
    for run in with_gradients(function), compiled:
        nf.manual_seed(1)
        results.append([*run(*inputs), nf.rand(3, device=device)])
    for expected, found in zip(*results, strict=True):
        expected, found = (x.detach().cpu().double().numpy() for x in (expected, found))
        bound = TOLERANCES[dtype] * max(np.abs(expected).max(), 1e-3)
        np.testing.assert_allclose(found, expected, rtol=0, atol=bound)
    return last_replay(compiled)
