"""The recorder replays what eager mode does, in fewer launches."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.compiler.memory import Life, place
from nnframe.compiler.recorded import Recorded
from nnframe.models import ConvNet, LSTMLanguageModel


def launches(recorded):
    ((recording,),) = recorded.recordings.values()
    return [step.op.name for step in recording.program.instructions]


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
    for run in (lambda f: f, Recorded):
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
    step = Recorded(optim.AdamW(model.parameters()).step)
    step()
    assert launches(step) == ["map", "map"]  # the step counts, then the parameters


def test_a_chain_is_one_pass_and_dead_code_none():
    chain = Recorded(lambda x, b: (x.sum(), nf.where(x > 0, x.exp(), x * b).half() + 1)[1])
    chain(nf.randn(4, 3), nf.randn(3))
    assert launches(chain) == ["map"]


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
    for run in (program, Recorded(program)):
        nf.manual_seed(2)
        x = nf.randn(7, 3, dtype=nf.float64, device=device)
        outputs = run(x[:3], x[1:4] if aliased else x[4:].clone())
        results.append([y.tolist() for y in outputs] + [x[:3].tolist(), x[3:6].tolist()])
    np.testing.assert_allclose(*results, rtol=1e-9, atol=1e-9)


def test_a_long_chain_is_cut_to_size(backend):
    def long(x):
        for i in range(200):
            x = (x + i).sin()
        return x

    x = nf.randn(5, dtype=nf.float64, device=backend)
    assert nf.allclose(Recorded(long)(x), long(x))


def test_an_argument_that_is_also_captured():
    total = nf.ones(4)
    step = Recorded(lambda x: (total.add_(1), x.flip(0) + x)[1])
    assert [step(x).tolist() for x in (nf.ones(4), total)] == [[2] * 4, [6] * 4]


def test_values_cannot_be_read_or_kept():
    weight, kept = nf.ones(1, requires_grad=True), []

    @Recorded
    def reading():
        (weight * 2).backward()
        kept.append(weight * 2)
        return weight.item()

    with pytest.raises(RuntimeError, match="cannot be read while"):
        reading()
    assert weight.grad is None
    with pytest.raises(RuntimeError, match="Return it from the function"):
        kept[0] + 1


@given(st.lists(st.tuples(st.integers(1, 2000), st.integers(0, 9), st.integers(0, 4)), max_size=20))
def test_live_temporaries_never_overlap(entries):
    lives = [Life(i, size, first, first + span) for i, (size, first, span) in enumerate(entries)]
    offsets, total = place(lives)
    for moment in range(14):
        spans = sorted((offsets[x.key], x.nbytes) for x in lives if x.first <= moment <= x.last)
        ends = [start for start, _ in spans[1:]] + [total]
        assert all(start + size <= end for (start, size), end in zip(spans, ends))
