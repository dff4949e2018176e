"""What recurrent layers add to PyTorch's, and their traps. The op table has their values."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import nn
from nnframe.nn.utils import rnn as packing
from tests.support.compiled import last_replay, programs

KINDS = {
    "LSTM": lambda **options: nn.LSTM(3, 4, **options),
    "projected": lambda **options: nn.LSTM(3, 4, proj_size=2, **options),
    "GRU": lambda **options: nn.GRU(3, 4, **options),
    "RNN": lambda **options: nn.RNN(3, 4, **options),
}
kinds = pytest.mark.parametrize("kind", KINDS)


def listed(state):
    return list(state) if isinstance(state, tuple) else [state]


def as_state(parts):
    return tuple(parts) if len(parts) == 2 else parts[0]


def assert_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a.tolist(), b.tolist(), atol=tolerance, equal_nan=False)


@kinds
@pytest.mark.parametrize("steps", [5, 9])
def test_each_ragged_row_equals_its_run_alone(kind, steps, backend):
    rnn = KINDS[kind](num_layers=2, bidirectional=True, device=backend)
    x, lengths = nf.randn(steps, 3, 3, device=backend), [0, 3, 2]
    first = [nf.randn_like(state).requires_grad_() for state in listed(rnn(x)[1])]
    for n, length in enumerate(lengths):
        x[length:, n] = nf.nan
    y, last = rnn(x, as_state(first), lengths)
    for n, length in enumerate(lengths):
        own = [state[:, n] for state in first]
        alone, end = rnn(x[:length, n], as_state(own)) if length else (y[:0, n], tuple(own))
        assert_close([y[:length, n], *(s[:, n] for s in listed(last))], [alone, *listed(end)])
        assert not y[length:, n].any()
    (y.sum() + listed(last)[0].sum()).backward()
    assert all(p.grad.isfinite().all() for p in rnn.parameters())
    assert (first[0].grad[:, 0] == 1).all()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("bad", [6, -1])
def test_a_length_past_the_input_is_refused(bad, compiled, device):
    lstm, x = nn.LSTM(3, 4, device=device), nf.randn(5, 3, 3, device=device)
    run = nf.compile(lstm, disable=not compiled)
    with pytest.raises(nf.errors.Error, match=f"LSTM.*length.* {bad}.*0 to 5"):
        run(x, lengths=nf.tensor([0, bad, 2], device=device))[0].tolist()
    assert run(x, lengths=nf.tensor([0, 5, 2], device=device))[0][4, 1].all()


@kinds
def test_lengths_change_without_a_new_trace(kind, device):
    rnn, x = KINDS[kind](bidirectional=True, device=device), nf.randn(8, 3, 3, device=device)

    def both_passes(lengths):
        y = rnn(x, lengths=lengths)[0]
        return y, *nf.autograd.grad((y * y).sum(), list(rnn.parameters()))

    compiled = nf.compile(both_passes)
    for lengths in [8, 3, 1], [0, 8, 2], [1, 1, 7], [8, 8, 8]:
        lengths = nf.tensor(lengths, device=device)
        assert_close(compiled(lengths), both_passes(lengths))
    assert len(programs(compiled)) == 1


@kinds
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("lengths", [None, [9, 0, 4]])
def test_without_sequences(kind, bidirectional, layers, lengths, device, monkeypatch):
    monkeypatch.setattr(nn.modules.rnn.sequence, "PIECE", 100)
    rnn = KINDS[kind](num_layers=layers, bidirectional=bidirectional, batch_first=True).to(device)
    x, width = nf.randn(3, 9, 3, device=device), rnn.proj_size or 4
    first = as_state([nf.randn_like(state) for state in listed(rnn(x)[1])])
    y, state = rnn(x, first, lengths)
    ends = nf.stack([y[n, length - 1] for n, length in enumerate(lengths or [9] * 3)])
    expected = nf.cat([ends[:, :width], y[:, 0, width:]], 1)
    for grad in True, False:
        with nf.set_grad_enabled(grad):
            last, same = rnn(x, first, lengths, return_sequences=False)
        assert_close([last, *listed(same)], [expected, *listed(state)])
        assert last.requires_grad is grad


def test_inference_without_sequences_takes_memory_that_does_not_grow_with_the_length():
    lstm = nn.LSTM(1, 256, 2)

    def arena(steps):
        run = nf.compile(nf.no_grad()(lambda x: lstm(x, return_sequences=False)[0]))
        run(nf.zeros(steps, 64, 1))
        return last_replay(run).arenas[nf.device("cpu")].nbytes

    assert arena(1024) < 1.1 * arena(128)


@kinds
def test_packed_sequences_run_as_in_pytorch(kind, device):
    ours = KINDS[kind](num_layers=2, bidirectional=True, batch_first=True).to(device)
    theirs = eval(f"torch.nn.{ours!r}")
    theirs.load_state_dict({k: torch.tensor(v.tolist()) for k, v in ours.state_dict().items()})
    rows, results = [torch.randn(length, 3).tolist() for length in (2, 5, 1, 4)], []
    for m, rnn, where in (nf, ours, device), (torch, theirs, "cpu"):
        packed = m.nn.utils.rnn.pack_sequence(list(map(m.tensor, rows)), enforce_sorted=False)
        y, state = rnn(packed.to(where), rnn(packed.to(where))[1])
        grads = m.autograd.grad(y.data.square().sum(), list(rnn.parameters()))
        results.append([*y, *listed(state), *m.nn.utils.rnn.pad_packed_sequence(y, True), *grads])
    assert_close(*results)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=7))
def test_packing_and_unpacking_are_inverses(lengths):
    rows = [nf.randn(length, 2) for length in lengths]
    packed = packing.pack_sequence(rows, enforce_sorted=False)
    assert len(packed.data) == sum(lengths) == packed.batch_sizes.sum()
    assert_close(packing.unpack_sequence(packed), rows, 0)


def test_tied_masked_and_rewritten_weights_are_never_stale(backend):
    lstm, x = nn.LSTM(4, 4, 2, device=backend).eval(), nf.randn(5, 2, 4, device=backend)
    lstm(x)
    lstm.flatten_parameters()
    lstm.weight_hh_l0.data.mul_(2)
    plain, mask = copy.deepcopy(lstm), (nf.rand(16, 4, device=backend) < 0.5).float()
    raw = lstm.weight_hh_l0
    lstm.weight_hh_l1 = raw
    del lstm._parameters["weight_hh_l0"]
    assert [*lstm._parameters] == [
        *lstm._all_weights[0][:1],
        *lstm._all_weights[0][2:],
        *lstm._all_weights[1],
    ]
    lstm.weight_hh_l0 = raw * mask
    plain.weight_hh_l1.data.copy_(raw)
    plain.weight_hh_l0.data.mul_(mask)
    for model in lstm, plain:
        model(x)[0].square().sum().backward()
    assert_close([raw.grad], [plain.weight_hh_l0.grad * mask + plain.weight_hh_l1.grad])


def test_a_very_long_sequence(device):
    nf.set_tf32(None)
    gru, x = nn.GRU(2, 8, device=device), nf.randn(70_000, 1, 2, device=device).requires_grad_()
    y = gru(x)[0]
    y[-1].sum().backward()
    assert_close([y[-1]], [gru(x[-200:])[0][-1]], 1e-3)
    assert x.grad[-1].all()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def systemml_step(x, h, c, w, b):
    i, f, o, g = np.split(np.hstack([x, h]) @ w + b, 4, axis=1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def keras_step(x, h, c, kernel, recurrent, bias):
    i, f, g, o = np.split(x @ kernel + h @ recurrent + bias, 4, axis=1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def keras_gru_step(x, h, c, kernel, recurrent, bias):
    xz, xr, xn = np.split(x @ kernel + bias[0], 3, axis=1)
    hz, hr, hn = np.split(h @ recurrent + bias[1], 3, axis=1)
    z = sigmoid(xz + hz)
    return z * h + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn), c


def keras_simple_step(x, h, c, kernel, recurrent, bias):
    return np.tanh(x @ kernel + h @ recurrent + bias), c


@pytest.mark.parametrize(
    ("kind", "layout", "step"),
    [
        ("LSTM", "systemml", systemml_step),
        ("LSTM", "keras", keras_step),
        ("GRU", "keras", keras_gru_step),
        ("RNN", "keras", keras_simple_step),
    ],
)
def test_layouts_follow_their_own_equations(kind, layout, step, device):
    rnn = KINDS[kind](num_layers=2, bidirectional=True, dtype=nf.float64, device=device)
    x = np.random.default_rng(0).standard_normal((5, 2, 3))

    def direction(x, arrays):
        h = c = np.zeros((2, 4))
        for row in x:
            h, c = step(row, h, c, *arrays)
            yield h

    def by_equations(arrays):
        y, each = x, len(arrays) // 4
        for i in 0, 2 * each:
            ahead = list(direction(y, arrays[i : i + each]))
            back = list(direction(y[::-1], arrays[i + each : i + 2 * each]))
            y = np.concatenate([ahead, back[::-1]], axis=2)
        return y

    exported = rnn.export_weights(layout)
    assert_close([rnn(nf.tensor(x, device=device))[0]], [by_equations(exported)], 1e-12)
    others = [np.cos(7 * array) / 2 for array in exported]
    rnn.import_weights(layout, others)
    assert_close([rnn(nf.tensor(x, device=device))[0]], [by_equations(others)], 1e-12)


@kinds
@pytest.mark.parametrize("bias", [True, False])
def test_the_cudnn_layout_comes_back_whole(kind, bias):
    source, target = (KINDS[kind](num_layers=2, bidirectional=True, bias=bias) for _ in range(2))
    target.import_weights("cudnn", source.export_weights("cudnn"))
    assert_close(target.parameters(), source.parameters(), 0)


def test_the_cudnn_layout_of_one_layer():
    lstm = nn.LSTM(3, 4)
    (flat,) = lstm.export_weights("cudnn")
    assert flat.tolist() == nf.cat([p.flatten() for p in lstm.parameters()]).tolist()
    assert flat.shape == ((3 + 4 + 2) * 16,)


@pytest.mark.parametrize(
    ("layout", "damage", "words"),
    [
        ("keras", lambda arrays: arrays[:-1], "arrays of the shapes"),
        ("keras", lambda arrays: [*arrays[:-1], arrays[-1] + 1], "bias=False"),
        ("keras", lambda arrays: [*arrays[:-1], arrays[-1].astype(str)], "str"),
        ("caffe", lambda arrays: arrays, '"cudnn", "systemml" or "keras"'),
    ],
)
def test_a_refused_import_changes_nothing(layout, damage, words):
    lstm = nn.LSTM(3, 4, 2, bias=False)
    before = lstm.state_dict(copy=True)
    with pytest.raises(nf.errors.Error, match=words):
        lstm.import_weights(layout, damage([2 * x for x in lstm.export_weights("keras")]))
    assert_close(lstm.parameters(), before.values(), 0)


X = np.zeros((5, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nn.GRU(3, 4, proj_size=2), "only an LSTM"),
        (lambda x: nn.LSTM(3, 4, proj_size=4), "hidden_size - 1"),
        (lambda x: nn.RNN(3, 4, nonlinearity="gelu"), '"tanh" or "relu"'),
        (lambda x: nn.LSTM(3, 4, 0), "num_layers"),
        (lambda x: nn.LSTM(3, 4.0), "hidden_size must be an integer"),
        (lambda x: nn.LSTM(3, 4, 2, 0.5), "dropout by name"),
        (lambda x: nn.GRUCell(3, 0), "at least 1"),
        (lambda x: nn.GRU(4, 4)(x), "last dim must be input_size"),
        (lambda x: nn.GRU(3, 4)(x[:0]), "no steps"),
        (lambda x: nn.GRU(3, 4)(x.double()), "input is float64 but the weight is float32"),
        (lambda x: nn.GRU(3, 4)(x, nf.zeros(1, 2, 4).half()), "state is float16"),
        (lambda x: nn.GRU(3, 4)(x, (nf.zeros(1, 2, 4),) * 2), "one tensor"),
        (lambda x: nn.LSTM(3, 4)(x, nf.zeros(2, 1, 2, 4)), r"a pair \(h, c\)"),
        (lambda x: nn.LSTM(3, 4)(x, lengths=[1, 2, 3]), "2 sequences need 2 lengths"),
        (lambda x: nn.LSTM(3, 4)(x, lengths=[1.5, 2]), "integers"),
        (lambda x: nn.LSTMCell(3, 4)(x), "a single step"),
        (lambda x: nn.GRU(3, 4).export_weights("systemml"), "has no GRU"),
        (lambda x: nn.LSTM(3, 4, proj_size=2).export_weights("keras"), "has no projection"),
        (lambda x: packing.pack_padded_sequence(x, [5, 0]), "from 1 to 5"),
        (lambda x: packing.pad_sequence([x, x[0]]), "one shape"),
        (lambda x: packing.pad_packed_sequence(x), "expected a PackedSequence"),
        (lambda x: nn.GRU(3, 4)(packing.PackedSequence(x[:, 0], nf.tensor([2, 3]))), "never grow"),
    ],
)
def test_errors_name_their_cause(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call(nf.tensor(X))
