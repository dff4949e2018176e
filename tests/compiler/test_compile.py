"""A compiled function does what eager mode does, in fewer launches."""

import copy
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workloads import WORKLOADS, Training

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.compiler.explain import title
from nnframe.compiler.memory_plan import Arena, LiveRange
from nnframe.compiler.replay import Replay
from nnframe.core.runtime.launch import LaunchList
from nnframe.core.spec import dense
from nnframe.core.storage import Storage
from nnframe.core.tensor import wrap
from nnframe.models import ConvNet, LSTMLanguageModel
from tests.support.backends import on_cpu_backend
from tests.support.compiled import last_replay


def launches(compiled):
    return [title(instruction) for instruction in last_replay(compiled).program.instructions]


def trainer(model, clear=True):
    optimizer = optim.AdamW(model.parameters(), lr=0.01)

    def step(x, y):
        if clear:
            optimizer.zero_grad()
        logits = model(x)
        loss = F.cross_entropy(logits[0].mean(1) if isinstance(logits, tuple) else logits, y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return optimizer, step


@pytest.mark.parametrize("clear", [True, False], ids=["cleared", "accumulated"])
@pytest.mark.parametrize("kind", ["cnn", "lstm"])
def test_a_whole_training_step_replays(kind, clear, backend):
    if kind == "cnn":
        convnet = ConvNet((2, 8, 8), 5, channels=(3, 4), hidden_size=9, dropout=0.3)
        model, x = nn.Sequential(nn.BatchNorm2d(2), convnet).double(), nf.randn(6, 2, 8, 8).double()
    else:
        model, x = LSTMLanguageModel(5, 3, 4, dropout=0.3).double(), nf.randint(5, (6, 4))
    x, y, histories = x.to(backend), nf.randint(5, (6,), device=backend), []
    for run in (lambda f: f, nf.compile):
        twin = copy.deepcopy(model).to(backend)
        optimizer, step = trainer(twin, clear)
        step, history = run(step), []
        nf.manual_seed(1)
        for i in range(9):
            optimizer.param_groups[0]["lr"] *= 0.8
            twin.train(i != 3)
            next(twin.parameters()).requires_grad_(i != 5)
            if i == 7:
                twin.load_state_dict(model.state_dict())
            history.append(step(x, y) if i != 4 else step(x[:3], y[:3]))
        history += [*twin.state_dict().values(), *(p.grad for p in twin.parameters())]
        histories.append(np.concatenate([np.ravel(value.tolist()) for value in history]))
    np.testing.assert_allclose(*histories, rtol=1e-7, atol=1e-9)


def test_an_optimizer_is_two_launches_for_all_parameters():
    model = ConvNet((1, 4, 4), channels=(2, 2), hidden_size=3)
    model(nf.ones(1, 1, 4, 4)).sum().backward()
    step = nf.compile(optim.AdamW(model.parameters()).step)
    step()
    assert [name[-2:] for name in launches(step)] == ["x8", "x8"]  # step counts, then parameters


def test_a_chain_is_one_pass_and_dead_code_none():
    chain = nf.compile(lambda x, b: (x.sum(), nf.where(x > 0, x.exp(), x * b).half() + 1)[1])
    chain(nf.randn(4, 3), nf.randn(3))
    assert len(launches(chain)) == 1


ACTIONS = [
    lambda a, b: a * 0.5 + b,
    lambda a, b: a.tanh() - b.t(),
    lambda a, b: nf.where(a > b, a, b[0]),
    lambda a, b: a.half().double() * b[1, 1],
    lambda a, b: (a @ b).sin(),
    lambda a, b: a - b.mean(1, True),
    lambda a, b: a.t(),
    lambda a, b: a.copy_(b),
    lambda a, b: a.add_(b, alpha=0.1),
    lambda a, b: (a[1:].sub_(b[:-1]), a)[1],
    lambda a, b: (a[:, 0].fill_(b[2, 2]), b)[1],
]


@settings(max_examples=120)
@given(
    st.lists(
        st.tuples(st.sampled_from(ACTIONS), st.integers(0, 30), st.integers(0, 30)), max_size=25
    ),
    st.booleans(),
)
def test_random_programs(device, script, aliased):
    def program(*known):
        known = list(known)
        for action, i, j in script:
            known.append(action(known[i % len(known)], known[j % len(known)]))
        return known[::-3]

    results = []
    for run in (program, nf.compile(program)):
        nf.manual_seed(2)
        x = nf.randn(7, 3, dtype=nf.float64, device=device)
        outputs = run(x[:3], x[1:4] if aliased else x[4:].clone())
        results.append([y.tolist() for y in outputs] + [x[:3].tolist(), x[3:6].tolist()])
    np.testing.assert_allclose(*results, rtol=1e-9, atol=1e-9)


def test_memory_may_be_read_before_its_first_write(backend):
    def function(x):
        blank = nf.empty_like(x)
        unspecified = blank * 2
        return (blank.copy_(x * 2) + 1).sum(), unspecified

    assert nf.compile(function)(nf.ones(4, device=backend))[0] == 12


def test_a_long_chain_is_cut_to_size(backend):
    def long(x):
        for i in range(200):
            x = (x + i).sin()
        return x

    x = nf.randn(5, dtype=nf.float64, device=backend)
    assert nf.allclose(nf.compile(long)(x), long(x))


@given(st.lists(st.tuples(st.integers(1, 2000), st.integers(0, 9), st.integers(0, 4)), max_size=20))
def test_live_temporaries_never_overlap(entries):
    lives = [
        LiveRange(i, size, first, first + span) for i, (size, first, span) in enumerate(entries)
    ]
    arena = Arena(lives)
    offsets, total = arena.offsets, arena.nbytes
    for moment in range(14):
        spans = sorted((offsets[x.key], x.nbytes) for x in lives if x.first <= moment <= x.last)
        ends = [start for start, _ in spans[1:]] + [total]
        assert all(start + size <= end for (start, size), end in zip(spans, ends))


@pytest.fixture
def poisoned(monkeypatch):
    """Each launch is a part of its own, before which all dead space in the arena becomes NaN."""
    built = Replay.__init__

    def build(self, program, slots, moving=None, shared=None):
        built(self, program, slots, moving, shared)
        if moving is None:
            return

        def run_step(i, addresses):
            for (device, arena), need in zip(self.arenas.items(), self.needs):
                address = self.shared.address(*need)
                space = wrap(
                    Storage(None, address, arena.nbytes),
                    dense((arena.nbytes,), nf.uint8, device),
                )
                dead = np.ones(arena.nbytes, bool)
                for start, stop, first, last in zip(
                    arena.start, arena.stop, arena.first, arena.last
                ):
                    dead[start:stop] &= not first < i <= last
                space.masked_fill_(nf.tensor(dead, device=device), 255)
            LaunchList([self._launch(i, ())])(addresses)

        self.runners = [functools.partial(run_step, i) for i in range(len(self.kernels))]

    monkeypatch.setattr(Replay, "__init__", build)


LAYERS = [
    lambda a, b, w: F.conv2d(a, w, padding=1),
    lambda a, b, w: F.conv2d(a, w, w[:, 0, 0, 0] * 1, padding=1).relu_(),
    lambda a, b, w: (F.conv2d(a, w, padding=1) + b).relu(),
    lambda a, b, w: F.conv2d(a, w, padding=1) + w[:, :1, :1, 0] * 1,
    lambda a, b, w: F.batch_norm(a, None, None, training=True).add_(b).relu_(),
    lambda a, b, w: F.max_pool2d(a.relu(), 3, 1, 1),
    lambda a, b, w: F.max_pool2d(F.conv2d(a, w, w[0, :, 0, 0] * 1, padding=1).relu(), 2).repeat(
        1, 1, 2, 2
    ),
    lambda a, b, w: (a @ w[:, :, 0, 0] + w[0, :, 1, 1] * 1).relu(),
    lambda a, b, w: F.linear(a, w[:, :, 1, 0]) + b,
    lambda a, b, w: a * (b * b).mean((2, 3), True).tanh(),
    lambda a, b, w: a.relu() + a.relu() * b.sigmoid(),
    lambda a, b, w: F.dropout(a, 0.25),
    lambda a, b, w: a.transpose(2, 3),
]
networks = st.lists(
    st.tuples(st.sampled_from(LAYERS), st.integers(1, 3), st.integers(0, 30)),
    min_size=1,
    max_size=6,
)


def check_network(device, script):
    """Compiled in float32 on the device, against the eager reference in float64."""

    def network(x, w):
        known = [x.requires_grad_() * 1]
        w.requires_grad_()
        for layer, i, j in script:
            known.append(layer(known[max(-i, -len(known))], known[j % len(known)], w))
        loss = (known[-1] * x).sum() + known[len(known) // 2].sum()
        return loss, *nf.autograd.grad(loss, (x, w), materialize_grads=True)

    rng = np.random.default_rng(0)
    values = (
        rng.standard_normal((3, 4, 4, 4), np.float32),
        rng.standard_normal((4, 4, 3, 3), np.float32) / 4,
    )
    nf.manual_seed(3)
    got = nf.compile(network)(*(nf.tensor(v, device=device) for v in values))
    with on_cpu_backend("reference"):
        nf.manual_seed(3)
        want = network(*(nf.tensor(v).double() for v in values))
    for a, b in zip(got, want):
        b = b.numpy(force=True)
        np.testing.assert_allclose(a.numpy(force=True), b, atol=2e-4 * max(np.abs(b).max(), 1))


@settings(max_examples=60)
@given(networks)
def test_random_networks(device, script):
    check_network(device, script)


@settings(max_examples=40)
@given(networks)
def test_random_networks_read_no_dead_memory(device, poisoned, script):
    check_network(device, script)


def test_relu_moves_behind_the_pool(device):
    conv = nn.Conv2d(2, 3, 3, device=device)
    step = nf.compile(lambda x: F.max_pool2d(conv(x).relu(), 2).square().sum().backward())
    step(nf.randn(2, 2, 8, 8, device=device))
    large = [
        i.op.name
        for i in last_replay(step).program.instructions
        if any(r.spec.shape == (2, 3, 6, 6) for r in i.operands)
    ]
    assert large == ["conv", "max_pool", "max_pool_grad", "conv_weight_grad"]


def test_a_repeated_expression_is_computed_once():
    twice = nf.compile(lambda x: (x @ x).sum() * (x @ x).sum())
    assert twice(nf.eye(2)).item() == 4
    assert launches(twice) == ["matmul", "sum", "map[mul]"]


def test_recomputing_changes_no_gradient(device):
    def block():
        return nn.Conv2d(16, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()

    model = nn.Sequential(*(layer for _ in range(12) for layer in block())).double().to(device)
    x = nf.randn(8, 16, 32, 32, dtype=nf.float64, device=device)

    def gradients(x):
        return nf.autograd.grad(model(x).sin().mean(), list(model.parameters()))

    compiled = nf.compile(gradients)
    for got, want in zip(compiled(x), gradients(x)):
        assert nf.allclose(got, want, rtol=1e-8, atol=1e-12)
    remade = [name for name in launches(compiled) if name.endswith("mul add relu]")]
    assert len(remade) >= 8


@pytest.mark.parametrize(
    ("name", "cpu", "cuda"),
    [
        ("mlp", 16, 16),
        ("cnn", 27, 28),
        ("resnet20", 137, 127),
        ("charlstm", 37, 34),
        ("wordlstm", 33, 50),
    ],
)
def test_the_workloads_launches_are_pinned(name, cpu, cuda, device):
    """Each is one part, so one native call or one graph. Lower a number when a pass improves."""
    nf.set_tf32(True)
    training = Training("nnframe", WORKLOADS[name], device)
    step = nf.compile(training.step)
    step(*training.batch)
    # The CPU's charlstm trades long products for short steps, and the GPU's wordlstm pads them.
    assert len(launches(step)) == {"cpu": cpu, "cuda": cuda}[device]
    assert len(last_replay(step).parts) == 1


def test_freezing_is_noticed_after_a_model_was_converted():
    model = nn.Linear(2, 2).double()
    _, step = trainer(model)
    step, batch = nf.compile(step), (nf.ones(1, 2).double(), nf.tensor([0]))
    step(*batch)
    before = model.weight.requires_grad_(False).clone()
    step(*batch)
    assert nf.equal(model.weight, before)


def test_a_gradient_leaves_a_compiled_function_once_by_each_way():
    w = nf.ones(2, requires_grad=True)
    doubled = w * 2
    nf.compile(lambda x: x * w + x * doubled)(nf.ones(2)).sum().backward()
    assert w.grad.tolist() == [3, 3]


def test_nothing_is_frozen_by_capture(maybe_compile, backend):
    x = nf.zeros((), device=backend, requires_grad=True)
    optimizer = optim.SGD([x], lr=0.1)

    @maybe_compile
    def step():
        optimizer.zero_grad()
        x.backward()
        optimizer.step()

    step()
    optimizer.param_groups[0]["lr"] = 0.01
    step()
    assert x.item() == pytest.approx(-0.11)


def test_nothing_is_overwritten_by_replay(maybe_compile, backend):
    increment = maybe_compile(lambda x: x + 1)
    first = increment(nf.tensor([1.0], device=backend))
    increment(nf.tensor([5.0], device=backend))
    assert first.tolist() == [2]
