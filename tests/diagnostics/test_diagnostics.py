import inspect
import io
import json
import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, models, nn, optim
from nnframe.core.modes import observers
from nnframe.diagnostics import environment
from tests.support import small_device

both_ways = pytest.mark.parametrize("compile", [False, True])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


class Root(nn.Module):
    def forward(self, x):
        x = x.relu()
        return x.sqrt() * x


def step_of(model, compile, optimizer=None):
    optimizer = optimizer or optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return nf.compile(step, disable=not compile)


@both_ways
def test_an_anomaly_in_the_forward_pass(device, compile):
    class Log(nn.Module):
        def forward(self, x):
            return (x - 9).log() + 1

    step = step_of(nn.Sequential(nn.Linear(2, 2), nn.Sequential(Log())).to(device), compile)
    with nf.detect_anomaly(), pytest.raises(FloatingPointError) as caught:
        step(nf.ones(3, 2, device=device))
    first, given, result = str(caught.value).splitlines()
    assert first == f"log gave NaN in the forward pass of 1.0 (Log), at {line_of(Log, 'log()')}."
    assert "6 negative" in given and "6 NaN" in result and not observers


@both_ways
def test_an_anomaly_in_the_backward_pass_names_the_forward_line(device, compile):
    step = step_of(nn.Sequential(nn.Linear(2, 9), Root()).to(device), compile)
    with nf.autograd.detect_anomaly(), pytest.raises(FloatingPointError) as caught:
        step(nf.ones(3, 2, device=device))
    where = f"backward pass of 1 (Root), at {line_of(Root, 'sqrt')}"
    assert str(caught.value).startswith(f"the gradient of sqrt gave NaN in the {where}")


@both_ways
def test_an_anomaly_in_the_optimizer_leaves_the_weights(device, compile):
    model = nn.Linear(2, 2).to(device)
    before = model.state_dict(copy=True)
    step = step_of(model, compile, optim.SGD(model.parameters(), lr=1e38, momentum=0.9))
    with (
        nf.detect_anomaly(),
        pytest.raises(FloatingPointError, match=r"^SGD gave an inf.* optimiz"),
    ):
        step(nf.full((3, 2), 99.0, device=device))
    assert all(nf.equal(x, before[key]) for key, x in model.state_dict().items())


def test_bad_data_is_blamed(device):
    for value in math.nan, math.inf:
        with nf.detect_anomaly(), pytest.raises(FloatingPointError, match="Input 0 was not finite"):
            nn.Linear(1, 1).to(device)(nf.tensor([[value]], device=device))


def test_masks_are_no_anomalies(device):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).to(device)
    x = nf.randn(2, 4, 8, device=device)
    with nf.detect_anomaly():
        mask = nn.Transformer.generate_square_subsequent_mask(4, device=device)
        padding = nf.tensor([[False] * 4, [False, True, True, True]], device=device)
        layer(x, mask.isinf(), padding).sum().backward()
        scores = x.requires_grad_().masked_fill(padding[..., None], -math.inf)
        (scores * 2).softmax(1).square().sum().backward()
        nearest = (nf.full((8,), math.inf, device=device) * 2).minimum(x[0, 0])
        with pytest.raises(FloatingPointError, match="sub gave NaN"):
            scores - scores
    assert nf.equal(nearest, x[0, 0]) and x.grad.isfinite().all()


def test_pytorchs_switch():
    nf.autograd.set_detect_anomaly(True)
    with nf.autograd.set_detect_anomaly(False):
        assert nf.zeros(1).log().isinf()
    with pytest.raises(FloatingPointError, match="log gave an infinity"):
        nf.zeros(1).log()
    nf.autograd.set_detect_anomaly(False)
    assert not observers


@given(arrays(np.float32, array_shapes(min_dims=0, min_side=0)))
def test_describe(device, array):
    found, finite = nf.describe(nf.tensor(array, device=device)), array[np.isfinite(array)]
    kinds = np.isnan(array), np.isinf(array), array == 0, array > 0, array < 0
    assert found[5:] == tuple(kind.sum() for kind in kinds)
    if len(wide := finite.astype(np.float64)) > 1:
        expected = wide.min(), wide.max(), wide.mean(), wide.std(ddof=1)
        assert found[1:5] == pytest.approx(expected, abs=np.abs(wide).max() * 1e-12)
    else:
        assert math.isnan(found.std) and math.isnan(found.min) == (len(wide) == 0)


def test_describe_as_text():
    text = "float32[4]: from -1 to 3, mean 1, std 2.828, 1 NaN, 1 infinite, 2 positive, 1 negative"
    assert str(nf.describe(nf.tensor([-1, 3, math.nan, math.inf]))) == text
    assert nf.describe(nf.tensor([True, False])).zero == 1
    with pytest.raises(TypeError, match="expected an nnframe Tensor"):
        nf.describe([1])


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
    assert any(op == "loop" for op, _ in profile.ops)


@both_ways
def test_debug_mode_names_the_op_that_fails(device, compile):
    model = nn.Sequential(nn.Embedding(3, 2), nn.Tanh()).to(device).requires_grad_(False)
    with nf.debug_mode(log := io.StringIO()), pytest.raises(IndexError) as caught:
        nf.compile(model, disable=not compile)(nf.tensor([3], device=device))
    last = log.getvalue().splitlines()[-1]
    assert last.startswith("gather(") and "0 (Embedding)" in last
    assert caught.value.__notes__ == [f"It was raised by {last}."]


@both_ways
def test_a_leak_is_traced_to_its_line(device, compile):
    def forward(x):
        hidden = model(x)
        return hidden.tanh()

    model, x, kept = nn.Linear(8, 8).to(device), nf.ones(4, 8, device=device), []
    run = nf.compile(forward, disable=not compile)
    with nf.track_tensors() as tracker, nf.no_grad():
        kept.append(run(x))
        tracker.mark()
        kept += [run(x) for _ in range(3)]
    line = line_of(forward, "tanh")
    assert tracker.growth() == {line: 3 * 128} and tracker.live()[line] == 4 * 128
    assert str(tracker).splitlines()[1].split()[:6] == ["+384", "B", "512", "B", "4", line]
    kept.clear()
    assert not tracker.growth()


def test_summary_runs_nothing():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 2))
    model[0].requires_grad_(False)
    x = nf.ones(1, 3, 8, 8).expand(10**5, 3, 8, 8)
    with nf.profile() as profile:
        found = nf.summary(model, x)
    assert not profile.ops and not model[1].running_mean.any() and model[3].weight.grad is None
    assert found.rows[0] == ("0 (Conv2d)", ((10**5, 8, 6, 6),), 224, 2 * 10**5 * 288 * 27)
    assert (found.parameters, found.trainable) == (818, 594) and found.peak_bytes > 2**28
    assert "818 parameters, 594 of them trainable" in repr(found) and not model._forward_hooks
    assert nf.summary(nf.compile(model), x).rows == found.rows


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(300, 200), nn.ReLU(), nn.Linear(200, 10)), (64, 300)),
        (models.resnet20, (8, 3, 16, 16)),
        (lambda: nn.TransformerEncoderLayer(32, 4, 64), (24, 8, 32)),
    ],
)
@pytest.mark.parametrize("place", ["small", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_summary_foresees_the_peak(make, shape, place):
    with small_device.plugged_in() as small:
        place = small if place == "small" else place
        nf.empty(1, device=place)
        before = cuda.memory_allocated(place)
        model, x = make().to(place), nf.randn(shape, device=place)
        estimate, step = nf.summary(model, x).peak_bytes, step_of(model, False)
        step(x)
        cuda.reset_peak_memory_stats(place)
        step(x)
        assert estimate == pytest.approx(cuda.max_memory_allocated(place) - before, rel=0.15)


def test_pictures(tmp_path):
    model = nn.ModuleDict({'<b>"x\\l': nn.Linear(2, 2)})
    (layer,) = model.values()
    source = nf.draw(layer(nf.ones(1, 2)).relu(), tmp_path / "tape.dot", model=model).source
    assert r'"<b>\"x\\l.weight\nfloat32[2, 2]"' in source and source.count("->") == 3
    assert (tmp_path / "tape.dot").read_text() == source

    compiled = nf.compile(nn.Sequential(layer, nn.Tanh(), layer))
    with pytest.raises(ValueError, match="Call it first"):
        nf.draw(compiled)
    compiled(nf.ones(1, 2))
    assert nf.draw(compiled).source.count("->") == 2

    y = layer.bias
    for _ in range(2001):
        y = y + 1
    with pytest.raises(ValueError, match="more than 2000 ops"):
        nf.draw(y)


def test_the_environment_report(capsys, monkeypatch):
    monkeypatch.setattr(environment, "COPIED", 1 << 20)
    assert environment.main() == 0
    report = capsys.readouterr().out
    assert f"nnframe {nf.__version__}" in report and "threads" in report and "GB/s" in report
    assert cuda.is_available() or "is not available:" in report
    monkeypatch.setattr(nn.LSTM, "forward", lambda self, x: F.linear(x, nf.ones(1, 99)))
    assert environment.main() > 0 and "cpu FAILED: ShapeError" in capsys.readouterr().out


def test_a_mask_that_reaches_a_loss_or_a_product_is_an_anomaly(device):
    logits = nf.tensor([[-math.inf, 0.0]], device=device)
    with nf.detect_anomaly():
        assert F.cross_entropy(logits, nf.tensor([1], device=device)) == 0
        with pytest.raises(FloatingPointError, match="gave an infinity"):
            F.cross_entropy(logits, nf.tensor([0], device=device))
        with pytest.raises(FloatingPointError, match="matmul gave an infinity"):
            logits @ nf.ones(2, 2, device=device)


def test_no_optimizer_raises_a_false_alarm(device):
    for kind in optim.RAdam, optim.NAdam, optim.Adamax, optim.Adadelta, optim.RMSprop:
        model = nn.Linear(2, 2).to(device)
        with nf.detect_anomaly():
            step_of(model, False, kind(model.parameters()))(nf.ones(3, 2, device=device))
        assert model.weight.isfinite().all()


class Scanning(nn.Linear):
    def forward(self, xs):
        return nf.scan(lambda h, x: (F.linear(h, self.weight).tanh() + x, None), xs[0], xs)[0]


def test_scans_and_checkpoints_are_counted(device):
    class Forgetful(nn.Sequential):
        def forward(self, x):
            return nf.utils.checkpoint.checkpoint(self[0], x)

    xs, flops = nf.ones(50, 4, 16, device=device), 2 * 50 * 4 * 16 * 16
    for model in (
        nn.Sequential(Scanning(16, 16)).to(device),
        Forgetful(nn.Linear(16, 16)).to(device),
    ):
        assert nf.summary(model, xs).flops == flops
        with nf.profile() as profile:
            model(xs).sum().backward()
        assert [x.flops for x in profile.layers.values() if x.flops] == [3 * flops]
    with nf.track_tensors() as tracker:
        kept = Scanning(16, 16).to(device)(xs).sum()
    assert kept.requires_grad and tracker.live().total() >= xs.numel() * 4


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


def test_summary_leaves_hooks_alone():
    model, seen = nn.Linear(2, 2), []
    model.register_forward_hook(lambda *args: seen.append(args))
    nf.summary(model, nf.ones(2))
    model(nf.ones(2))
    assert len(seen) == 1
