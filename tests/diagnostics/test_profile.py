"""The profiler."""

import json
from itertools import pairwise

import nnframe as nf
from nnframe import nn
from tests.diagnostics.steps import both_ways, step_of


@both_ways
def test_profile(device, compile, tmp_path):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 5)).to(device)
    twin = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 5)).to(device)
    twin.load_state_dict(model.state_dict())
    step, unobserved, x = step_of(model, compile), step_of(twin, compile), nf.randn(8, 2, 5, 5)
    with nf.profile() as profile:
        step(x.to(device)), step(x.to(device))
    unobserved(x.to(device)), unobserved(x.to(device))
    assert all(map(nf.equal, model.parameters(), twin.parameters()))

    assert profile.layers["3 (Linear)"].flops == 2 * 3 * (2 * 8 * 36 * 5)
    assert profile.layers["0 (Conv2d)"].flops == 2 * 2 * (2 * 8 * 36 * 18)
    assert profile.layers["Adam"].seconds > 0 and profile.transfers.calls == 2 * (device != "cpu")
    assert all(
        words in profile.table(rows=99) for words in ("conv_weight_grad", "FLOP/s", "0 (Conv2d)")
    )

    profile.export_chrome_trace(tmp_path / "trace.json")
    spans = [
        e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if "ts" in e
    ]
    assert len(spans) == sum(totals.calls for totals in profile.ops.values())
    assert all(a["ts"] + a["dur"] < b["ts"] for a, b in pairwise(spans) if a["tid"] == b["tid"])


def test_profile_shows_a_fall_to_numpy_and_sees_scans():
    with nf.profile() as profile:
        nf.linalg.inv(nf.eye(2))
        nf.scan(lambda total, x: (total + x, x), nf.zeros(2), nf.ones(5, 2))
    assert any(kernel.startswith("numpy") for _, kernel in profile.ops)
    assert any(op.startswith("repeat") for op, _ in profile.ops)


def test_profile_tells_models_apart_and_shows_time_in_python(monkeypatch):
    class Slow(nn.Module):
        def forward(self, x):
            clock[0] += 5
            return x + 1

    clock = [0]
    monkeypatch.setattr("nnframe.diagnostics.profiler.time.perf_counter", lambda: clock[0])
    first, second = nn.Sequential(nn.Tanh(), Slow()), nn.Sequential(nn.Tanh())
    with nf.profile() as profile:
        second(first(nf.ones(1)))
    assert profile.layers["1 (Slow)"].python == 5 and "0 (Tanh) of model 2" in profile.layers
    assert str(profile).split("\n\n")[1].splitlines()[1].startswith("1 (Slow)")
