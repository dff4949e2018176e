"""`autocast` and `GradScaler`."""

import contextlib
import copy

import pytest
import torch

import nnframe as nf
from nnframe import nn, optim
from nnframe.nn import functional as F

# Each gets the library and a float32 tensor (2, 4, 4), with its bfloat16 copy.
CALLS = {
    "matmul": lambda m, x, low: x @ x,
    "mixed matmul": lambda m, x, low: m.bmm(low, x),
    "float64": lambda m, x, low: x.double() @ x.double(),
    "linear": lambda m, x, low: m.nn.functional.linear(x, x[0], bias=x[0, 0]),
    "baddbmm": lambda m, x, low: m.baddbmm(x, x, x, beta=2),
    "einsum": lambda m, x, low: m.einsum("bij,bjk->bik", x, x),
    "conv": lambda m, x, low: m.nn.functional.conv1d(x, x, x[0, 0, :2]),
    "transposed": lambda m, x, low: m.nn.functional.conv_transpose1d(x, x.transpose(0, 1)),
    "attention": lambda m, x, low: m.nn.functional.scaled_dot_product_attention(x, low, x),
    "prelu": lambda m, x, low: m.nn.functional.prelu(low, x[0, 0]),
    "mse": lambda m, x, low: m.nn.functional.mse_loss(low, low * 2),
    "cross_entropy": lambda m, x, low: m.nn.functional.cross_entropy(low, x.argmax(1)),
    "cdist": lambda m, x, low: m.cdist(low, x * 2),
    "softmax": lambda m, x, low: low.softmax(-1),
    "sum": lambda m, x, low: low.sum(0),
    "exp": lambda m, x, low: low.exp(),
    "layer_norm": lambda m, x, low: m.nn.functional.layer_norm(low, (4,), x[0, 0], x[0, 1]),
    "relu": lambda m, x, low: low.relu(),
    "add": lambda m, x, low: low + x,
}
CPU_CALLS = {
    "mv": lambda m, x, low: m.mv(x[0], x[1, 0]),
    "addmv": lambda m, x, low: m.addmv(x[1, 1], x[0], x[1, 0]),
    "avg_pool3d": lambda m, x, low: m.nn.functional.avg_pool3d(low[None], 2),
    "adaptive_max_pool3d": lambda m, x, low: m.nn.functional.adaptive_max_pool3d(low[None], 1),
    "reflect": lambda m, x, low: m.nn.functional.pad(low, (1, 2), "reflect"),
    "replicate": lambda m, x, low: m.nn.functional.pad(low, (1, 2), "replicate"),
    "trace": lambda m, x, low: low[0].trace(),
    "dot": lambda m, x, low: m.dot(x[0, 0], x[1, 0]),
    "low dot": lambda m, x, low: m.dot(low[0, 0], low[1, 0]),
    "tensordot": lambda m, x, low: m.tensordot(x[0], x[1]),
    "bilinear": lambda m, x, low: m.nn.functional.bilinear(x[0], x[1], x),
    "quantile": lambda m, x, low: low[0, 0].quantile(0.3),
    "polar": lambda m, x, low: m.polar(low, low).imag,
    "index_copy": lambda m, x, low: low.index_copy(0, m.tensor([1]), x[:1]),
    "local_response_norm": lambda m, x, low: m.nn.functional.local_response_norm(low[None], 2),
    "unpool": lambda m, x, low: m.nn.functional.max_unpool1d(low, m.arange(4).expand(2, 4, 4), 2),
    "GRU": lambda m, x, low: layer(m, "GRU")(x)[0],
    "low GRU": lambda m, x, low: layer(m, "GRU")(low)[0],
    "GRU with a state": lambda m, x, low: layer(m, "GRU")(low, x[:1])[0],
    "RNN": lambda m, x, low: layer(m, "RNN")(x)[0],
    "packed LSTM": lambda m, x, low: layer(m, "LSTM")(packed(m, x))[1][0],
    "LSTMCell": lambda m, x, low: layer(m, "LSTMCell")(low[0], (x[0], x[1]))[0],
    "GRUCell": lambda m, x, low: layer(m, "GRUCell")(x[0]),
    "GRUCell with a low state": lambda m, x, low: layer(m, "GRUCell")(x[0], low[1]),
    "RNNCell": lambda m, x, low: layer(m, "RNNCell")(x[0], x[1]),
}


def packed(m, x):
    return m.nn.utils.rnn.pack_padded_sequence(x, [4, 2], batch_first=True)


def layer(m, name):
    made = getattr(m.nn, name)(4, 4)
    for p in made.parameters():
        p.data = m.arange(p.numel()).sin().view(p.shape) / 2
    return made


@pytest.mark.parametrize("name", CALLS)
def test_dtypes_and_values_are_pytorchs(name, device):
    compare_with_pytorch(CALLS[name], device)


@pytest.mark.parametrize("name", CPU_CALLS)
def test_a_cpu_keeps_float32_where_pytorchs_does(name):
    compare_with_pytorch(CPU_CALLS[name], "cpu")


def compare_with_pytorch(call, device):
    values, results = nf.rand(2, 4, 4).tolist(), []
    for m in (nf, torch):
        x = m.tensor(values, device=device, requires_grad=True)
        with m.autocast(device, m.bfloat16):
            y = call(m, x, x.bfloat16())
        y.float().square().sum().backward()
        results.append((str(y.dtype).split(".")[1], y.tolist(), x.grad.tolist()))
    assert results[0][0] == results[1][0]
    for ours, theirs in zip(results[0][1:], results[1][1:]):  # within a few bfloat16 roundings
        scale = float(torch.tensor(theirs).abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0.04 * scale)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.lstm, self.cell = nn.LSTM(9, 8, bias=False), nn.GRUCell(8, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        steps, _ = self.lstm(self.image(x).flatten(2).transpose(0, 1))
        state = nf.zeros(len(x), 8, device=x.device)
        for step in self.encoder(steps):
            state = self.cell(step, state)
        return self.head(state)


@pytest.mark.parametrize("dtype", [nf.bfloat16, nf.float16])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_trains_on_float32_weights(dtype, compiled, device):
    model = Mixed().to(device)
    optimizer, scaler = optim.Adam(model.parameters(), 1e-2), nf.amp.GradScaler(device)
    x, y = nf.randn(6, 1, 8, 8, device=device), nf.arange(6, device=device) % 3

    @nf.compile(disable=not compiled)
    def step():
        optimizer.zero_grad()
        with nf.autocast(device, dtype):
            loss = F.cross_entropy(logits := model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        return loss, logits

    expected = float(F.cross_entropy(copy.deepcopy(model)(x), y))
    losses, logits = zip(*(step() for _ in range(30)))
    assert (losses[0].dtype, logits[0].dtype) == (nf.float32, dtype)
    assert float(losses[0]) == pytest.approx(expected, abs=0.02)
    assert losses[-1] < losses[0] / 3
    assert {p.grad.dtype for p in model.parameters()} == {nf.float32}


def test_nesting_decorating_and_compiling():
    layer, x = nn.Linear(2, 2), nf.ones(2)
    compiled = nf.compile(layer)
    for run in (layer, compiled):
        with nf.autocast("cpu"):
            assert run(x).dtype is nf.bfloat16 and nf.is_autocast_enabled("cpu")
            with nf.autocast("cpu", enabled=False):
                assert run(x).dtype is nf.float32
        with nf.cuda.amp.autocast():
            assert run(x).dtype is nf.float32 and nf.get_autocast_dtype("cuda") is nf.float16
        assert nf.autocast("cpu", nf.float16)(lambda run=run: run(x))().dtype is nf.float16
        assert run(x).dtype is nf.float32
    with pytest.raises(TypeError, match="bfloat16 or float16"):
        nf.autocast("cpu", nf.int8)


def test_a_weight_that_changes_inside_the_block_is_cast_again():
    layer, x = nn.Linear(1, 1, bias=False), nf.ones(1)
    with nf.autocast("cpu"):
        for value in (1, 2):
            nn.init.constant_(layer.weight, value)
            (layer(x) + layer(x)).backward()
            assert layer(x) == value and layer.weight.grad == 2 * value


class Plain(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {})

    @nf.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.sub_(p.grad, alpha=0.1)


@pytest.mark.parametrize("kind", ["Adam", "SGD", "plain"])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_scaler_skips_backs_off_and_grows_as_pytorchs(kind, compiled, device):
    def run(m, optimizer_class):
        w = m.ones(3, device=device, requires_grad=True)
        optimizer = optimizer_class([w], lr=0.1)
        scaler = m.amp.GradScaler(device, init_scale=8.0, growth_interval=2)

        def step(factor):
            optimizer.zero_grad()
            scaler.scale((w * w * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()

        step = nf.compile(step) if compiled and m is nf else step
        history = []
        for factor in (m.inf, 1, 2, 3, m.nan, m.inf, 1):
            step(m.tensor([1.0, factor, 1.0], device=device))
            history.append([*w.tolist(), scaler.get_scale()])
        return history, scaler.state_dict()

    ours = run(nf, getattr(optim, kind, Plain))
    theirs = run(torch, getattr(torch.optim, kind, torch.optim.SGD))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)
    (other := nf.GradScaler(device)).load_state_dict(theirs[1])
    assert other.state_dict() == theirs[1]


def test_misuse_of_the_scaler_is_named():
    w = nf.ones(2, requires_grad=True)
    optimizer, scaler = optim.SGD([w], 1), nf.GradScaler("cpu")
    scaler.scale(w.sum()).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(optimizer)
    assert w.tolist() == w.grad.tolist() == [1, 1]
    scaler.step(optimizer)
    for again in (scaler.step, scaler.unscale_):
        with pytest.raises(RuntimeError, match=r"already.*update"):
            again(optimizer)
    assert w.tolist() == [0, 0]
    half = nf.ones(2, dtype=nf.float16, requires_grad=True)
    half.sum().backward()
    with pytest.raises(TypeError, match="Keep the weights in float32"):
        scaler.step(optim.SGD([half], 1))
    with pytest.raises(ValueError, match="growth_factor > 1"):
        nf.GradScaler("cpu", growth_factor=0.5)
    has_gpu = nf.cuda.is_available()
    with contextlib.nullcontext() if has_gpu else pytest.warns(match="no GPU"):
        assert nf.cuda.amp.GradScaler().is_enabled() == has_gpu


def test_a_scale_set_by_hand_leaves_the_count_of_good_steps():
    w = nf.ones((), requires_grad=True)
    optimizer, scaler = optim.SGD([w], 1), nf.GradScaler("cpu", growth_interval=2)
    for factor, new_scale in (1, None), (nf.inf, 8.0), (1, None):
        optimizer.zero_grad()
        scaler.scale(w * factor).backward()
        scaler.step(optimizer)
        scaler.update(new_scale)
    assert scaler.get_scale() == 16
