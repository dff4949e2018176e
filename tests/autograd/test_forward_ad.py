"""Dual tensors, and tangents under `no_grad`, against PyTorch."""

import pytest
import torch

import nnframe as nf
from nnframe.autograd import forward_ad
from nnframe.errors import AutogradError, ShapeError
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")


def agree(program, device):
    def run(m, where):
        x, v, w = (m.arange(k, k + 6.0, dtype=m.float64, device=where).sin() for k in (0, 7, 20))
        return program(m, x.view(2, 3), v.view(2, 3), w.view(2, 3).requires_grad_())

    for ours, theirs in zip(run(nf, device), run(torch, "cpu"), strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert_close(ours, theirs, 1e-10)


def with_no_grad(m, x):
    y = x.sin() * 2
    with m.no_grad():
        scale, rows = (x * x).softmax(1), m.zeros_like(x)
        rows[1] = scale[0]
        y[:, 1:].add_(x[:, :2].cos())
        with m.enable_grad():
            inner = x * scale
        mapped = m.vmap(lambda row: (row * x[0]).cumsum(0))(x)
    return (x * scale + x * rows + y + inner + mapped * x).square().sum()


TRANSFORMS = {
    "jvp": lambda m, f, x, v: m.func.jvp(f, (x,), (v,)),
    "hessian": lambda m, f, x, v: [m.func.hessian(f)(x)],
    "jacfwd twice": lambda m, f, x, v: [m.func.jacfwd(m.func.jacfwd(f))(x)],
    "grad of the value": lambda m, f, x, v: [
        m.func.grad(lambda x: m.func.jvp(f, (x,), (v,))[0])(x)
    ],
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_tangents_pass_through_no_grad_and_gradients_do_not(transform, device):
    agree(lambda m, x, v, w: transform(m, lambda x: with_no_grad(m, x), x, v), device)


def test_dual_tensors(device):
    def program(m, x, v, w):
        ad = m.autograd.forward_ad
        with ad.dual_level():
            dual = ad.make_dual(x, v)
            y = (dual @ ad.make_dual(w, x).t()).tanh()
            primal, tangent = ad.unpack_dual(y)
            with m.no_grad():
                scale = dual.exp()
            with m.inference_mode():
                constant = dual * 2
            parts = [y * primal, scale, constant, w, dual.detach(), primal, dual > 0]
            found = [ad.unpack_dual(part).tangent for part in parts]
            scaled = ad.unpack_dual(scale * (dual * w).sin()).tangent
            (slope,) = m.autograd.grad(y.sum(), w, create_graph=True)
            found += ad.unpack_dual(slope)
            assert not any(part.requires_grad for part in ad.unpack_dual(dual * 2))
        loss = (primal * tangent).sum() + scaled.sum()
        return primal, tangent, *found, ad.unpack_dual(y).tangent, *m.autograd.grad(loss, w)

    agree(program, device)


def test_layers_in_inference(device):
    lstm, norm = nf.nn.LSTM(3, 4).to(device), nf.nn.BatchNorm1d(4).to(device).eval()

    class Cube(nf.autograd.Function):
        forward = staticmethod(lambda ctx, x: ctx.save_for_forward(x) or x.detach() ** 3)
        jvp = staticmethod(lambda ctx, v: 3 * ctx.saved_tensors[0] ** 2 * v)

    def model(x):
        return Cube.apply(norm(lstm(x)[0]) + 1)

    x, v = nf.randn(2, 5, 3, device=device)
    with nf.no_grad(), forward_ad.dual_level():
        found = forward_ad.unpack_dual(model(forward_ad.make_dual(x, v)))
        lstm.bias_hh_l0 += 0
    for ours, wanted in zip(found, nf.func.jvp(model, (x,), (v,))):
        assert not ours.requires_grad and nf.allclose(ours, wanted, atol=1e-5)


def test_a_level_inside_vmap(maybe_compile):
    def column(x, v):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, v)
            with nf.no_grad():
                scale = dual.cumsum(0)
            return forward_ad.unpack_dual(dual.square() + scale).tangent

    for k in range(3):
        xs = nf.full((2, 2), k + 1.0, requires_grad=True)
        columns = maybe_compile(nf.vmap(column))(xs, nf.eye(2))
        assert columns.tolist() == [[2 * k + 3, 1], [0, 2 * k + 3]]
        assert nf.autograd.grad(columns.sum(), xs)[0].tolist() == [[2, 0], [0, 2]]


def test_refusals():
    x, w = nf.ones(2), nf.ones(2, requires_grad=True)
    with pytest.raises(AutogradError, match="dual_level"):
        forward_ad.make_dual(x, x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        with pytest.raises(ShapeError, match="tangent"):
            forward_ad.make_dual(x, x[0])
        with pytest.raises(AutogradError, match="nest"), forward_ad.dual_level():
            pass
        with pytest.raises(AutogradError, match="leaf"), nf.no_grad():
            w.add_(dual)
        with pytest.raises(AutogradError, match="outside no_grad"), nf.no_grad():
            nf.func.grad(nf.sum)(dual)
        with pytest.raises(AutogradError, match="vmap"):
            nf.vmap(forward_ad.unpack_dual)(dual)
        (dual * w).sum().backward()
        with pytest.raises(AutogradError, match="create_graph"):
            forward_ad.unpack_dual(w.grad)
        assert forward_ad.unpack_dual(forward_ad.make_dual(x, x) * 2).tangent.tolist() == [2, 2]
    assert nf.core.modes.thread.stack == ()
