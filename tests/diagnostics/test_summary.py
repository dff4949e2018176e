"""Summaries and pictures of a model."""

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, models, nn
from tests.diagnostics.steps import step_of
from tests.support import small_device


def test_summary_leaves_no_tensor_in_a_models_containers():
    class Caching(nn.Linear):
        def forward(self, x):
            self.state["seen"].append(x.sum())
            return super().forward(x) * self.state.setdefault("scale", nf.full((), 2.0))

    model, x = Caching(3, 2), nf.ones(4, 3)
    model.state = {"seen": []}
    nf.summary(model, x)
    assert model.state == {"seen": []}
    assert nf.allclose(model(x), 2 * F.linear(x, model.weight, model.bias))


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


def test_summary_leaves_hooks_alone():
    model, seen = nn.Linear(2, 2), []
    model.register_forward_hook(lambda *args: seen.append(args))
    nf.summary(model, nf.ones(2))
    model(nf.ones(2))
    assert len(seen) == 1
