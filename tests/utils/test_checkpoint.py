"""Activation checkpointing."""

import copy
import gc
import weakref

import pytest

import nnframe as nf
from nnframe import nn
from nnframe.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.support.compiled import last_replay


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


class Stateful(nn.Linear):
    """A layer whose result depends on state that each call changes."""

    def __init__(self, use):
        super().__init__(3, 3)
        self.register_buffer("state", nf.ones(3))
        self.use, self.generator, self.started = use, None, []

    def forward(self, x):
        return self.use(self, super().forward(x)).tanh()


def with_new_data(layer, y):
    layer.state.data = layer.state * 2
    return y * layer.state.clone()


def with_new_buffer(layer, y):
    layer.state = layer.state + y.detach().mean(0)
    return y * layer.state


def with_a_python_counter(layer, y):
    layer.calls = getattr(layer, "calls", 0) + 1
    return nn.Softmax(1)(y * layer.calls)


def initialised_once(layer, y):
    if not layer.started:
        layer.started.append(layer.state.copy_(y.detach().std(0)))
    return y / layer.state


def compiled_inside(layer, y):
    return nf.compile(lambda y: y * layer.state.add_(1).clone())(y)


def scanned(layer, y):
    return nf.scan(lambda h, x: (h, x * layer.state.add_(0.1).clone()), y[0], y)[1]


def drawn(layer, y):
    return y * nf.rand(3, generator=layer.generator, device=y.device)


BLOCKS = {
    "spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(3, 3)),
    "parametrization": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)),
    "batch norm": lambda: nn.BatchNorm1d(3),
    "cumulative batch norm": lambda: nn.BatchNorm1d(3, momentum=None),
    "counter": lambda: Stateful(lambda layer, y: y * layer.state.add_(1).clone()),
    "slice": lambda: Stateful(lambda layer, y: y * layer.state[:1].mul_(2).clone()),
    "generator": lambda: Stateful(drawn),
    "scan": lambda: Stateful(scanned),
}
EAGER_BLOCKS = {
    use.__name__: lambda use=use: Stateful(use)
    for use in (
        with_new_data,
        with_new_buffer,
        with_a_python_counter,
        initialised_once,
        compiled_inside,
    )
}


@pytest.mark.parametrize(
    ("name", "compiled"),
    [*((name, False) for name in BLOCKS | EAGER_BLOCKS), *((name, True) for name in BLOCKS)],
)
def test_a_block_with_state_can_be_called_twice_before_backward(name, compiled, device):
    def run(call):
        nf.manual_seed(1)
        layer, x = (BLOCKS | EAGER_BLOCKS)[name]().to(device), nf.randn(4, 3, device=device)
        layer.generator = nf.Generator(device).manual_seed(2)

        def step():
            (call(layer, x).sin() * call(layer, x + 1).exp()).sum().backward()

        nf.compile(step, disable=not compiled)()
        state = [*layer.buffers(), layer.generator.get_state()]
        return state + [p.grad for p in layer.parameters()]

    plain = run(lambda layer, x: layer(x))
    nf.testing.assert_close(run(checkpoint), plain)
    nf.testing.assert_close(run(lambda layer, x: checkpoint(checkpoint, layer, x)), plain)


def test_a_block_may_write_to_its_argument_and_save_its_state():
    x, scale = nf.tensor([-1.0, 1], requires_grad=True), nf.ones(2)
    checkpoint(lambda y, scale: y.add_(1).square() * scale.add_(1), x * 2, scale).sum().backward()
    assert (x.grad.tolist(), scale.tolist()) == ([-8, 24], [2, 2])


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
        sizes += [a.nbytes for a in last_replay(step).arenas.values()]
    assert sizes[1] < sizes[0] / 2


def test_a_function_that_cannot_be_repeated_is_named():
    x = nf.randn(3, requires_grad=True)
    shift = nf.zeros(3)
    y = checkpoint(lambda x: (x + shift).exp(), x)
    shift += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()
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
