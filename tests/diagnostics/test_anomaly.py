"""`detect_anomaly` and `debug_mode` name the op and the line at fault."""

import io
import math

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.core.modes import observers
from tests.diagnostics.steps import both_ways, line_of, step_of


class Root(nn.Module):
    def forward(self, x):
        x = x.relu()
        return x.sqrt() * x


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


@both_ways
def test_debug_mode_names_the_op_that_fails(device, compile):
    model = nn.Sequential(nn.Embedding(3, 2), nn.Tanh()).to(device).requires_grad_(False)
    with nf.debug_mode(log := io.StringIO()), pytest.raises(IndexError) as caught:
        nf.compile(model, disable=not compile)(nf.tensor([3], device=device))
    last = log.getvalue().splitlines()[-1]
    assert last.startswith("gather(") and "0 (Embedding)" in last
    assert caught.value.__notes__ == [f"It was raised by {last}."]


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
