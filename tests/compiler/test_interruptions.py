"""Errors, Ctrl-C and observers that cut into a compiled function."""

import signal

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.compiler.replay import Replay
from nnframe.errors import AnomalyError


@pytest.mark.parametrize("clears", [False, True])
def test_training_goes_on_after_a_bad_first_batch(clears):
    def train(wrap):
        nf.manual_seed(0)
        model = nn.Linear(4, 3)
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)

        @wrap
        def step(label):
            if clears:
                optimizer.zero_grad(set_to_none=False)
            F.cross_entropy(model(nf.ones(1, 4)), nf.tensor([label])).backward()
            optimizer.step()

        with pytest.raises(IndexError):
            step(9)
        step(0), step(1)
        return model.weight.tolist()

    np.testing.assert_allclose(train(nf.compile), train(lambda f: f), rtol=1e-5)


def interrupt(monkeypatch, owner, name, times):
    original = getattr(owner, name)

    def interrupted(*args):
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)
        return original(*args)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("place", [(Replay, "__init__"), (Replay, "run")])
def test_ctrl_c_loses_no_values(place, monkeypatch):
    state = [nf.ones(2)]
    step = nf.compile(lambda: state.append(state.pop() * 2))
    interrupt(monkeypatch, *place, times=1)
    with pytest.raises(KeyboardInterrupt):
        step()
    assert state[0].tolist() == [2, 2]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_does_not_wait(monkeypatch):
    total = nf.zeros(2)
    interrupt(monkeypatch, Replay, "__init__", times=2)
    with pytest.raises(KeyboardInterrupt):
        nf.compile(lambda: total.add_(1))()
    assert total.tolist() == [0, 0]


def test_a_profile_inside_sees_its_own_block():
    @nf.compile
    def f(x):
        x = x.exp()
        with nf.profile() as profile:
            x = x @ x
        return x.sin(), profile

    for _ in range(3):
        assert [totals.calls for totals in f(nf.ones(4, 4))[1].ops.values()] == [1]


@pytest.mark.parametrize(
    "block", [nf.autograd.detect_anomaly, lambda: nf.autograd.set_detect_anomaly(True)]
)
def test_anomalies_are_detected_inside(block):
    @nf.compile
    def f(x):
        with block():
            return (x * 2).sqrt().nan_to_num()

    assert f(nf.full((2,), 2.0)).tolist() == [2, 2]
    with pytest.raises(AnomalyError, match="sqrt gave NaN"):
        f(-nf.ones(2))
