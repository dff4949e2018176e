"""A compiled function skips the Python of `vmap`'s rules and of walks, and does what eager does."""

import copy

import pytest

import nnframe as nf
from nnframe import func, nn
from nnframe._utils.pytree import tree_leaves
from nnframe.core.caching import effect_cache
from nnframe.core.caching.call_cache import cached, opaque
from nnframe.errors import AutogradError, WriteError
from nnframe.func.batching import Batching
from nnframe.nn import functional as F
from tests.ops.oracle import assert_close, plain
from tests.support.compiled import programs

CALLS = 6  # enough for nested stretches to be noted, and then repeated


def assert_as_eager(step, device="cpu", state=lambda: (), calls=CALLS):
    """`step(i, x, *state())` gets other rows of one tensor at each call."""
    nf.manual_seed(0)
    data, first, results = nf.randn(4 * calls, 3).double().to(device), state(), []
    for function in step, (compiled := nf.compile(step)):
        nf.manual_seed(1)
        own = copy.deepcopy(first)
        found = [function(i, data[4 * i : 4 * i + 4], *own) for i in range(calls)]
        results.append(tree_leaves(found))
    assert_close(results[1], [*map(plain, results[0])], "float64")
    return compiled


def network(device="cpu"):
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double().to(device)


def taken(net):
    grads = [w.grad for w in net.parameters() if w.grad is not None]
    net.zero_grad()
    return grads


def laplacian(i, x, net):
    slope = func.grad(lambda x: net(x)[0])
    (y := nf.vmap(func.grad(lambda x: slope(x)[1] * x[0]))(x)).square().sum().backward()
    return y, taken(net)


def penalty(i, x, net):
    x = x.detach().requires_grad_()
    (slope,) = nf.autograd.grad(net(x).sum(), x, create_graph=True)
    slope.square().sum().backward(inputs=[net[0].weight])
    return slope, taken(net)


def nested(i, x, net):
    inner = nf.vmap(lambda a, b: net(a * b + 2), (0, None))
    (y := nf.vmap(inner, (None, 0))(x, x.cos())).sum().backward()
    return y, taken(net)


def pushed(i, x, net):
    return func.jvp(nf.vmap(net), (x,), (x.sin(),)), func.jacrev(net)(x[0])


def dropped(i, x, net):
    return nf.vmap(lambda x: F.dropout(x) + 1, randomness="different")(x)


@pytest.mark.parametrize("step", [laplacian, penalty, nested, pushed, dropped])
def test_repeated_effects_give_eagers_results_by_one_program(step, device):
    compiled = assert_as_eager(step, device, lambda: [network(device)])
    assert len(programs(compiled)) == 1


@pytest.mark.parametrize("step", [laplacian, nested, dropped])
def test_no_rule_runs_once_the_effects_are_known(step, monkeypatch):
    compiled, x, net = nf.compile(step), nf.randn(4, 3).double(), network()
    for i in range(CALLS):
        compiled(i, x, net)
    monkeypatch.setattr(Batching, "launch", lambda *args: pytest.fail("a rule has run"))
    compiled(0, x, net)


def test_what_changes_between_calls_is_followed():
    def step(i, x, net):
        late = i >= CALLS
        net[1] = nn.Sigmoid() if i == CALLS else net[1]
        net[0].bias.requires_grad_(i != CALLS + 1)
        if i == CALLS + 2:
            net[2].weight.register_hook(lambda g: 2 * g)
        other = x if late else x.clone()
        y = nf.vmap(lambda a, b: net(a * b) * (3 if late else 2), (0, None if i % 2 else 0))
        (loss := y(x, other[0] if i % 2 else other).sum()).backward()
        return loss, taken(net)

    assert_as_eager(step, state=lambda: [network()], calls=CALLS + 4)


def test_results_are_views_and_mirrors_as_they_were():
    def one(x, conv):
        image = conv(x.expand(2, 3, 3) * x[:, None])
        flat = image.flatten()  # which the hidden layout makes a mirror
        flat[3:9].mul_(x[0])
        return image

    def step(i, x, conv):
        (y := nf.vmap(one, (0, None))(x, conv)).square().sum().backward()
        return y, taken(conv)

    assert_as_eager(step, state=lambda: [nn.Conv2d(2, 3, 2).double()])


def test_buffers_are_written_at_each_call():
    def step(i, x, norm, buffers):
        batches = nf.stack([x, x.sin()])
        y = nf.vmap(lambda own, x: func.functional_call(norm, own, x))(buffers, batches)
        return y, [b.clone() for b in buffers.values()]

    def state():
        norms = [nn.BatchNorm1d(3).double() for _ in range(2)]
        return norms[0], func.stack_module_state(norms)[1]

    assert_as_eager(step, state=state)


def test_a_tape_that_outlives_its_call_is_freed_and_checked_as_ever():
    x = nf.randn(4, 3, requires_grad=True)

    @nf.compile
    def slope(spoils=False):
        y = nf.vmap(lambda x: (x * 2).exp())(x)
        if spoils:
            y.detach().zero_()
        return y, nf.autograd.grad(y.sum(), x)[0]

    for _ in range(CALLS):
        y, found = slope()
        assert_close([found], [plain(2 * y)], "float32")
        with pytest.raises(AutogradError, match="second time"):
            y.sum().backward()
    with pytest.raises(AutogradError, match="inplace"):
        slope(True)


def test_a_write_that_was_allowed_is_refused_for_a_shared_tensor():
    @nf.compile
    def add(shared):
        return nf.vmap(lambda x: (nf.zeros(3) if shared is None else shared).add_(x))(nf.ones(4, 3))

    assert all(add(None).sum() == 12 for _ in range(CALLS))
    with pytest.raises(WriteError, match="share"):
        add(nf.zeros(3))


def test_an_opaque_step_without_a_result_runs_at_each_call():
    seen = []
    count = opaque(lambda: seen.append(1))
    doubled = cached(lambda x: count() or x * 2)
    compiled = nf.compile(nf.vmap(doubled))
    assert all(compiled(nf.ones(2)).tolist() == [2, 2] for _ in range(CALLS)) and len(seen) == CALLS


def test_a_full_cache_starts_again(monkeypatch):
    monkeypatch.setattr(effect_cache, "MAX_WORDS", 300)
    assert_as_eager(laplacian, state=lambda: [network()])
