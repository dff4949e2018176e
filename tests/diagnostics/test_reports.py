"""Reports on a tensor, on leaked memory and on the environment."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, nn
from nnframe.diagnostics import environment
from tests.diagnostics.steps import both_ways, line_of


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


def test_the_environment_report(capsys, monkeypatch):
    monkeypatch.setattr(environment, "COPIED", 1 << 20)
    assert environment.main() == 0
    report = capsys.readouterr().out
    assert f"nnframe {nf.__version__}" in report and "threads" in report and "GB/s" in report
    assert cuda.is_available() or "is not available:" in report
    monkeypatch.setattr(nn.LSTM, "forward", lambda self, x: F.linear(x, nf.ones(1, 99)))
    assert environment.main() > 0 and "cpu FAILED: ShapeError" in capsys.readouterr().out
