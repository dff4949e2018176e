"""Jacobians and Hessians."""

import pytest
import torch

import nnframe as nf
from tests.support.compare import assert_close


def test_jacobian_and_hessian(device):
    def results(m, where):
        x, y = (m.tensor(v, dtype=m.float64, device=where) for v in ([[0.5, 2]], [3.0, -1]))
        functional = m.autograd.functional
        blocks = functional.jacobian(lambda x, y: (x * y.sin(), y.sum()), (x, y))
        second = functional.hessian(lambda x, y: (x * x * y).sum().exp(), (x, y))
        slope = functional.jacobian(m.tanh, y.requires_grad_(), create_graph=True)
        return [
            *sum(blocks, ()),
            *sum(second, ()),
            functional.hessian(m.sum, x),
            *m.autograd.grad(slope.sum(), y),
        ]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 1e-12)
    with pytest.raises(ValueError, match=r"one number, not \(2,\)"):
        nf.autograd.functional.hessian(nf.exp, nf.ones(2))


def flat(value):
    return [flat(part) for part in value] if isinstance(value, tuple) else value.tolist()


@pytest.mark.parametrize("name", ["vjp", "jvp", "vhp", "hvp"])
def test_products_agree_with_pytorch(name):
    def run(m):
        x, y = m.arange(3.0, requires_grad=True), m.arange(2.0, 5.0)
        product, is_scalar = getattr(m.autograd.functional, name), "h" in name

        def pair(a, b):
            return (a**3 * b).sum() if is_scalar else (a**3 * b, b.detach())

        _, taped = product(lambda a: (a**4).sum(), x, None if name == "vjp" else y, True)
        return flat((product(pair, (x, y), (y, y + 1)), taped, m.autograd.grad(taped.sum(), x)))

    assert run(nf) == run(torch)


def test_batched_gradients_and_the_forward_strategy():
    x, unused = nf.arange(3.0, requires_grad=True), nf.ones(1, requires_grad=True)
    rows, none = nf.autograd.grad(
        x.cumsum(0) * x, (x, unused), nf.eye(3), allow_unused=True, is_grads_batched=True
    )
    jacobian = nf.autograd.functional.jacobian(
        lambda x: x.cumsum(0) * x, x, vectorize=True, strategy="forward-mode"
    )
    assert rows.tolist() == jacobian.tolist() == [[0, 0, 0], [1, 2, 0], [2, 2, 5]] and none is None
    with pytest.raises(ValueError, match="batch dim"):
        nf.autograd.grad(x.sum(), x, is_grads_batched=True)


def test_once_differentiable_refuses_a_second_derivative():
    class Square(nf.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @nf.autograd.function.once_differentiable
        def backward(ctx, g):
            return nf.tensor(2 * g.numpy() * ctx.saved_tensors[0].numpy())

    x = nf.tensor([3.0], requires_grad=True)
    (slope,) = nf.autograd.grad(Square.apply(x), x, create_graph=True)
    assert slope.tolist() == [6]
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_batched_gradients_take_one_pass_and_can_be_differentiated(device):
    def results(m, where):
        x, passes = m.arange(4.0, dtype=m.float64, device=where, requires_grad=True), []
        y, seeds = (x.cumsum(0) * x).sin(), x.detach().outer(x.detach()).cos().requires_grad_()
        y.register_hook(lambda g: passes.append(g.shape))
        (rows,) = m.autograd.grad(y, x, seeds, create_graph=True, is_grads_batched=True)
        assert passes == [(4,)]
        second = m.autograd.functional.hessian(lambda x: x.prod() + x[0] ** 3, x, vectorize=True)
        return rows, *m.autograd.grad(rows.square().sum(), (x, seeds)), second

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 1e-10)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"v": nf.ones(3)}, "shapes"), ({}, "shapes"), ({"v": nf.ones(2), "strict": True}, "strict")],
)
def test_products_refuse(arguments, words):
    for product in nf.autograd.functional.vjp, nf.autograd.functional.jvp:
        with pytest.raises(RuntimeError, match=words):
            product(nf.Tensor.detach, nf.ones(2), **arguments)
