"""Activation checkpointing."""

import copy
import gc
import weakref

import pytest

import nnframe as nf
from nnframe import nn
from nnframe.utils.checkpoint import checkpoint, checkpoint_sequential


def block(width=8):
    return nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.GELU(), nn.Dropout())


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16])
def test_results_state_and_draws_are_those_without_it(compiled, dtype, device):
    first = nn.Sequential(block(), block(), block()).to(device)
    x, results = nf.randn(5, 8, device=device), []
    for model, parts in ((first, 1), (copy.deepcopy(first), 3)):

        def step(model=model, parts=parts):
            with nf.autocast(device, dtype):
                y = checkpoint_sequential(model, parts, x, use_reentrant=False)
            y.square().sum().backward()
            return nf.rand(1, device=device)

        nf.manual_seed(1)
        step = nf.compile(step, disable=not compiled)
        results.append([step(), step(), *model.buffers(), *(p.grad for p in model.parameters())])
    for plain, checkpointed in zip(*results):
        assert nf.allclose(plain, checkpointed, rtol=1e-5, atol=1e-5)


def test_nested_calls_with_keywords_have_derivatives_of_any_order():
    w = nf.randn(3, 3, dtype=nf.float64, requires_grad=True)

    def inner(x, scale):
        return {"y": (x @ w).tanh() * scale, "unused": x.exp(), "count": 3}

    def outer(x, w):
        return checkpoint(lambda x: checkpoint(inner, x.sin(), scale=2)["y"].cos(), x)

    inputs = (nf.randn(2, 3, dtype=nf.float64, requires_grad=True), w)
    assert nf.autograd.gradcheck(outer, inputs) and nf.autograd.gradgradcheck(outer, inputs)


def test_activations_are_freed_without_the_collector():
    x, seen = nf.randn(3, requires_grad=True), []

    def function(x):
        seen.append(weakref.ref((hidden := x.exp())._storage))
        return hidden.sin()

    gc.disable()
    try:
        y = checkpoint(function, x)
        assert seen[0]() is None
        y.sum().backward()
        assert len(seen) == 2 and seen[1]() is None
    finally:
        gc.enable()
    assert nf.allclose(x.grad, x.exp().cos() * x.exp())


def test_a_compiled_step_needs_a_smaller_arena():
    model, x = nn.Sequential(*(block(32) for _ in range(16))), nf.randn(2048, 32)
    sizes = []
    for parts in (1, 4):
        step = nf.compile(
            lambda parts=parts: checkpoint_sequential(model, parts, x).sum().backward()
        )
        model.zero_grad()
        step()
        sizes += [a.nbytes for a in next(iter(step._used)).executable.replay.arenas.values()]
    assert sizes[1] < sizes[0] / 2


def test_a_function_that_cannot_be_repeated_is_named():
    x = nf.randn(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        checkpoint(lambda x: x.relu_().exp(), x * 2).sum().backward()
    functions = [nf.sin, nf.exp]
    with pytest.raises(RuntimeError, match="ran other ops"):
        checkpoint(lambda x: functions.pop()(x), x).sum().backward()
    with pytest.raises(ValueError, match="2 layers make no 3 parts"):
        checkpoint_sequential([nf.sin, nf.exp], 3, x)
    assert x.grad is None


def test_a_compiled_module_keeps_its_gradients(device):
    class Body(nn.Linear):
        def forward(self, x):
            return checkpoint(lambda x: super(Body, self).forward(x).tanh(), x)

    body, x = Body(3, 3).to(device), nf.randn(2, 3, device=device)
    eager, compiled = (nf.autograd.grad(f(x).sum(), body.weight) for f in (body, nf.compile(body)))
    nf.testing.assert_close(compiled, eager)
