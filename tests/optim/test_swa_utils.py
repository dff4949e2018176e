"""Weight averaging (SWA and EMA), `update_bn` and `SWALR`."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import nn, optim
from nnframe.optim import swa_utils

KINDS = {
    "mean": lambda swa: {},
    "mean of buffers too": lambda swa: {"avg_fn": swa.get_swa_avg_fn(), "use_buffers": True},
    "ema": lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)},
    "ema one by one": lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.7)},
    "a user's": lambda swa: {"avg_fn": lambda old, new, n: old + new / n},
}
BATCHES = np.random.default_rng(0).standard_normal((4, 8, 3), np.float32)


def make(m, device="cpu"):
    model = m.nn.Sequential(m.nn.Linear(3, 2, bias=False), m.nn.BatchNorm1d(2))
    model[0].weight.data.copy_(m.tensor(BATCHES[0, :2]))
    return model.to(device)


def averaged(m, kind, wrap=lambda step: step, device="cpu"):
    model, swa = make(m, device), m.optim.swa_utils
    optimizer = m.optim.SGD(model.parameters(), 0.1)
    average = swa.AveragedModel(model, **KINDS[kind](swa))

    @wrap
    def step(x):
        optimizer.zero_grad()
        model(x).sin().sum().backward()
        optimizer.step()
        average.update_parameters(model)

    for x in BATCHES:
        step(m.tensor(x, device=device))
    return average


def assert_same(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key].tolist(), value, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", KINDS)
def test_averages_follow_pytorch(kind, wrap, device):
    assert_same(averaged(nf, kind, wrap, device), averaged(torch, kind))


def test_an_average_resumes_from_a_file():
    first, second = averaged(nf, "mean"), swa_utils.AveragedModel(make(nf))
    nf.save(first.state_dict(), file := io.BytesIO())
    file.seek(0)
    second.load_state_dict(nf.load(file))
    for average in (first, second):
        average.update_parameters(make(nf))
    assert all(map(nf.equal, first.state_dict().values(), second.state_dict().values()))


def test_constant_buffers_stay_as_they_are():
    model = nn.Module()
    for name, values in {"mask": [-nf.inf, 0], "places": [3, 7], "flags": [True, False]}.items():
        model.register_buffer(name, nf.tensor(values))
    average = swa_utils.AveragedModel(model, avg_fn=swa_utils.get_ema_avg_fn(), use_buffers=True)
    for _ in range(3):
        average.update_parameters(model)
    assert all(map(nf.equal, average.module.buffers(), model.buffers()))


def test_another_model_is_not_averaged_in():
    average = averaged(nf, "mean")
    with pytest.raises(ValueError, match="do not have the shapes"):
        average.update_parameters(nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(1)))
    assert_same(average, averaged(torch, "mean"))


def test_update_bn_follows_pytorch(device):
    ours, theirs = averaged(nf, "ema", device=device).eval(), averaged(torch, "ema")
    swa_utils.update_bn([(nf.tensor(x), None) for x in BATCHES], ours, device)
    torch.optim.swa_utils.update_bn(torch.tensor(BATCHES), theirs)
    assert_same(ours, theirs)
    assert (ours.module[1].training, ours.module[1].momentum) == (False, 0.1)


@pytest.mark.parametrize(("widths", "words"), [((), "no batch"), ((3, 4), "4")])
def test_a_failed_update_bn_keeps_the_statistics(widths, words):
    average = averaged(nf, "ema")
    with pytest.raises(ValueError, match=words):
        swa_utils.update_bn([nf.randn(8, width) for width in widths], average)
    assert_same(average, averaged(torch, "ema"))
    assert average.module[1].momentum == 0.1


@settings(max_examples=20)
@given(st.integers(0, 6), st.sampled_from(["cos", "linear"]), st.floats(0, 1))
def test_swalr_follows_pytorch(epochs, strategy, goal):
    def rates(m):
        groups = [{"params": m.ones(1, requires_grad=True), "lr": lr} for lr in (0.1, 0.5)]
        optimizer = m.optim.SGD(groups)
        schedule = m.optim.swa_utils.SWALR(optimizer, [goal, 0.2], epochs, strategy)
        for _ in range(8):
            yield schedule.get_last_lr()
            optimizer.step()
            schedule.step()
            schedule.load_state_dict(schedule.state_dict())

    np.testing.assert_allclose(list(rates(nf)), list(rates(torch)), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: swa_utils.get_ema_multi_avg_fn(999), "from 0 to 1"),
        (lambda model: swa_utils.AveragedModel(model, None, max, max), "not both"),
        (lambda model: swa_utils.SWALR(optim.SGD(model.parameters()), 0.1, 2, "exp"), "linear"),
        (lambda model: swa_utils.SWALR(optim.SGD(model.parameters()), [0.1, 0.2]), "swa_lr"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call(make(nf))
