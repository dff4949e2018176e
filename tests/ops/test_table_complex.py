"""On complex inputs, each row of the table gives PyTorch's result or refuses."""

import warnings

import numpy as np
import torch

import nnframe as nf
from tests.ops.oracle import draw, listed, rows


def complex_inputs(m, row, device):
    rng = np.random.default_rng(3)
    arrays = [
        a + 0.3j * rng.standard_normal(a.shape) if a.dtype.kind == "f" else a for a in draw(row)
    ]
    made = [m.tensor(np.asarray(a), device=device) for a in arrays]
    return [x.requires_grad_(x.is_complex()) for x in made]


def loss_of(outputs):
    return sum(((y + 0.5 + 0.25j).abs() ** 2).sum() for y in outputs)


def results(m, row, device="cpu"):
    inputs = complex_inputs(m, row, device)
    outputs = listed(row.call(m, *inputs))
    taped = [y for y in outputs if y.requires_grad]
    variables = [x for x in inputs if x.requires_grad]
    grads = m.autograd.grad(loss_of(taped), variables, materialize_grads=True) if taped else ()
    return [np.array(y.detach().tolist()) for y in (*outputs, *grads)], [
        str(y.dtype).split(".")[1] for y in outputs
    ]


TAKE_COMPLEX = {"add", "mul", "div", "exp", "sum", "mean", "matmul", "cat", "gather", "einsum"}
TAKE_COMPLEX |= {"solve inv det", "linalg norms", "qr", "lstsq", "lu", "inv_ex solve_ex cond"}
TAKE_COMPLEX |= {"conv1d", "conv2d groups", "conv3d", "conv_transpose", "conv_transpose3d"}


@rows()
def test_a_complex_result_is_right(row, device):
    try:
        ours, kinds = results(nf, row, device)
    except (nf.errors.Error, NotImplementedError):
        assert row.name not in TAKE_COMPLEX
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs, wanted = results(torch, row)
    except RuntimeError:  # PyTorch lacks it, and differences must do
        inputs = complex_inputs(nf, row, device)
        ways = [nf.randn_like(x) if x.is_complex() else None for x in inputs]

        def along(steps):  # one complex step for each input
            moved = [x if d is None else x.detach() + s * d for x, d, s in zip(inputs, ways, steps)]
            return loss_of(listed(row.call(nf, *moved))) + 0 * steps.real.sum()

        steps = nf.zeros(len(inputs), dtype=nf.complex128, device=device, requires_grad=True)
        assert nf.autograd.gradcheck(along, steps, atol=1e-4)
        return
    assert kinds == wanted
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-8)
