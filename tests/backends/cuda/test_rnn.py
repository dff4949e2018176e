"""Recurrent layers on a GPU: the persistent kernels, the steps one by one, and cuDNN."""

import copy

import numpy as np
import pytest

import nnframe as nf
from nnframe import nn
from nnframe.backends.cuda.ops.rnn import persistent_config
from nnframe.nn.modules.rnn.operands import architecture_of
from nnframe.ops.nn import rnn_cells as cells
from nnframe.ops.nn.rnn import run_layer
from tests.backends.cuda.compare import FLOATS, TOLERANCES, array, captured, normal, results_of
from tests.support.backends import forget_plans

gpu = pytest.mark.gpu
CELLS = [cells.LSTM, cells.GRU, cells.RNN_TANH]
ROUNDED = [nf.float32, nf.float16, nf.bfloat16]  # with TF32, which has the digits of float16
H100 = persistent_config.Card(132, 232448, has_clusters=True)


@pytest.fixture
def kernels(monkeypatch):
    """The names of the recurrent kernels that the test has prepared."""
    from nnframe.backends.cuda.backend import Cuda

    names = set()
    prepare = Cuda.prepare

    def spy(self, call):
        kernel = prepare(self, call)
        if kernel and call.op.name.startswith(("rnn", "recur")):
            names.add(kernel.name)
        return kernel

    monkeypatch.setattr(Cuda, "prepare", spy)
    forget_plans()
    yield names
    forget_plans()


def inputs_for(cell, steps, batch, width, hidden, directions=1, proj=0):
    rows, size = cell.gates * hidden, proj or hidden
    shapes = [(rows, width), (rows, size), (rows,), (rows,), *[(proj, hidden)] * bool(proj)]
    weights = [normal(*s, seed=i) * hidden**-0.5 for i, s in enumerate(shapes * directions)]
    states = [normal(directions, batch, n, seed=i) for i, n in enumerate((size, hidden), 20)]
    return [normal(steps, batch, width), *states[: cell.states], *weights]


def assert_agrees(cell, inputs, dtype, ragged=False, tf32=False):
    """Against the CPU in float64, on the same rounded inputs, relative to the largest value."""
    steps, batch, _ = inputs[0].shape
    lengths = [nf.arange(batch) * 5 % (steps + 1)] * ragged

    def layer(*operands):
        return run_layer(cell, *operands, lengths=[x.to(operands[0].device) for x in lengths])

    nf.set_tf32(None if tf32 else False)
    tolerance = TOLERANCES[nf.float16 if tf32 and dtype is nf.float32 else dtype]
    expected = results_of(layer, inputs, "cpu", nf.float64, dtype)
    found = results_of(layer, inputs, "cuda", dtype, dtype)
    with nf.no_grad():
        found += results_of(layer, inputs, "cuda", dtype, dtype)
    for ours, theirs in zip(found, expected + expected[: 1 + cell.states], strict=True):
        bound = tolerance * np.abs(array(theirs)).max()
        np.testing.assert_allclose(array(ours), array(theirs), rtol=0, atol=bound)


def keep_configs(monkeypatch, wanted):
    from nnframe.backends.cuda.ops.rnn import single_block

    everything = persistent_config.candidates
    monkeypatch.setattr(single_block, "MAX_SEQUENCES", 0)
    monkeypatch.setattr(
        persistent_config, "candidates", lambda *a: list(filter(wanted, everything(*a)))
    )


@gpu
@pytest.mark.parametrize("dtype", ROUNDED, ids=str)
@pytest.mark.parametrize(
    ("cell", "steps", "batch", "hidden"),
    [
        (cells.LSTM, 1, 3, 5),
        (cells.LSTM, 8, 21, 64),
        (cells.GRU, 7, 2, 32),
        (cells.GRU, 13, 21, 33),
        (cells.RNN_TANH, 2, 1, 50),
        (cells.RNN_TANH, 10, 21, 127),
    ],
    ids=str,
)
def test_a_narrow_layer_stays_in_one_block(cell, steps, batch, hidden, dtype, kernels):
    inputs = inputs_for(cell, steps, batch, 9, hidden, directions=2)
    assert_agrees(cell, inputs, dtype, ragged=batch == 21)
    assert kernels == {"persistent in a block"}


@gpu
@pytest.mark.parametrize("dtype", ROUNDED, ids=str)
@pytest.mark.parametrize("cell", CELLS, ids=str)
@pytest.mark.parametrize("clustered", [True, False], ids=["clusters", "grid"])
def test_persistent(cell, dtype, clustered, kernels, monkeypatch):
    keep_configs(monkeypatch, lambda config: config.clustered == clustered)
    inputs = inputs_for(cell, 7, 21, 9, 150, directions=2)
    assert_agrees(cell, inputs, dtype, ragged=dtype is not nf.float16, tf32=True)
    assert kernels == {"persistent in clusters" if clustered else "persistent in a grid"}


@gpu
@pytest.mark.parametrize(
    ("batch", "hidden", "units", "tiles", "clustered", "dtype"),
    [
        (1, 2, 8, 1, True, nf.float32),
        (3, 37, 8, 3, False, nf.float32),
        (9000, 40, 8, 8, True, nf.float16),  # more batches than groups of blocks
        (333, 300, 16, 2, False, nf.float32),
        (19, 500, 32, 1, True, nf.float32),  # weights in shared memory too
        (19, 200, 64, 1, True, nf.bfloat16),
        (64, 1024, 16, 4, False, nf.float32),
        (20, 1500, 16, 3, False, nf.float16),
    ],
)
def test_launch_configs(batch, hidden, units, tiles, clustered, dtype, kernels, monkeypatch):
    keep_configs(monkeypatch, lambda config: config[1:] == (units, tiles, clustered))
    assert_agrees(cells.LSTM, inputs_for(cells.LSTM, 5, batch, 8, hidden), dtype, True, tf32=True)
    assert kernels == {"persistent in clusters" if clustered else "persistent in a grid"}


@gpu
def test_a_config_that_would_not_be_resident_is_never_launched(kernels, monkeypatch):
    from nnframe.backends.cuda.ops.rnn import persistent

    monkeypatch.setattr(persistent, "card", lambda: H100._replace(sm_count=9999))
    keep_configs(monkeypatch, lambda config: config[1:] == (8, 1, False))
    inputs = inputs_for(cells.GRU, 3, 2, 4, 1600)
    assert_agrees(cells.GRU, inputs, nf.float32, ragged=True, tf32=True)
    assert kernels == {"step by step"}


@gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("cell", CELLS[:2], ids=str)
def test_step_by_step(cell, dtype, kernels, monkeypatch):
    keep_configs(monkeypatch, lambda config: False)
    assert_agrees(cell, inputs_for(cell, 7, 5, 9, 13, directions=2), dtype, ragged=True)
    assert kernels == {"step by step"}


@gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("cell", "sizes"),
    [
        (cells.LSTM, (7, 5, 9, 13, 2)),
        (cells.LSTM, (11, 37, 45, 150)),
        (cells.LSTM, (7, 5, 9, 13, 2, 6)),
        (cells.GRU, (7, 5, 9, 13, 2)),
        (cells.RNN_TANH, (2, 5, 9, 13)),
    ],
    ids=str,
)
def test_cudnn_can_be_forced(cell, sizes, dtype, kernels):
    nf.backends.cudnn.force_rnn = True
    assert_agrees(cell, inputs_for(cell, *sizes), dtype)
    assert kernels == {"cuDNN rnn", "cuDNN rnn_grad"}


@gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("forced", [False, True])
def test_lstm_of_one_unit(dtype, forced):
    """Each result is one number, perhaps a small difference of large ones, so all share a scale."""
    nf.set_tf32(False)
    nf.backends.cudnn.force_rnn = forced
    inputs = inputs_for(cells.LSTM, 1, 1, 1, 1)
    ours, theirs = (
        np.concatenate([array(y).ravel() for y in results])
        for where in (("cuda", dtype), ("cpu", nf.float64))
        for results in [results_of(lambda *x: run_layer(cells.LSTM, *x), inputs, *where, dtype)]
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCES[dtype] * np.abs(theirs).max())


@gpu
@pytest.mark.parametrize("steps", [2, 3])
def test_a_batch_larger_than_a_grids_second_axis(steps):
    assert_agrees(cells.LSTM, inputs_for(cells.LSTM, steps, 70001, 2, 3), nf.float64)


@gpu
def test_more_steps_than_cudnn_takes(kernels, monkeypatch):
    from nnframe.backends.cuda.ops.rnn import layer

    monkeypatch.setattr(layer, "MAX_STEPS", 5)
    nf.backends.cudnn.force_rnn = True
    assert_agrees(cells.GRU, inputs_for(cells.GRU, 6, 2, 3, 8), nf.float32, tf32=True)
    assert all(name.startswith("persistent") for name in kernels)


@gpu
@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("hidden", [64, 80])
def test_backward_twice_and_after_a_change_of_settings(hidden, tf32):
    nf.set_tf32(tf32)
    x, h0, c0, *weights = (x.float().cuda() for x in inputs_for(cells.LSTM, 6, 4, 32, hidden, 2))
    loss = run_layer(cells.LSTM, x, h0, c0, *(w.requires_grad_() for w in weights))[0].sum()
    first = nf.autograd.grad(loss, weights, retain_graph=True)
    nf.set_tf32(not tf32)
    assert all(map(nf.equal, first, nf.autograd.grad(loss, weights)))


@gpu
@pytest.mark.parametrize(("hidden", "tf32"), [(16, False), (80, False), (80, True), (650, True)])
def test_graphs_give_the_bits_of_eager_mode(hidden, tf32):
    nf.set_tf32(tf32)
    lstm, x = nn.LSTM(8, hidden, 2, bidirectional=True).cuda(), nf.randn(5, 3, 8, device="cuda")

    def both_passes():
        y = lstm(x)[0]
        return [y, *nf.autograd.grad((y * y).sum(), [lstm.weight_hh_l0])]

    results, replay = captured(both_passes)
    compiled = nf.compile(both_passes)
    for _ in range(6):
        x.mul_(0.9)
        replay()
        for eager, replayed, fused in zip(both_passes(), results, compiled(), strict=True):
            assert nf.equal(replayed, eager)
            np.testing.assert_allclose(array(fused), array(eager), atol=4e-3 * array(eager).max())


@gpu
@pytest.mark.parametrize("hidden", [16, 80, 650])
def test_nan_and_infinity_cannot_stall_the_exchange(hidden):
    gru, x = nn.GRU(4, hidden).cuda(), nf.randn(6, 3, 4, device="cuda")
    x[2, 0], x[3, 1, 0] = nf.nan, nf.inf
    y = gru(x)[0]
    y.sum().backward()
    assert y.isnan().any(2).tolist() == [[t >= 2, False, False] for t in range(6)]


@gpu
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(5, 7),
        lambda: nn.LSTM(5, 7, 3, bidirectional=True),
        lambda: nn.LSTM(5, 7, 2, bidirectional=True, proj_size=3),
        lambda: nn.GRU(5, 7, 2, bidirectional=True),
        lambda: nn.RNN(5, 7, 2),
    ],
)
def test_the_exported_layout_is_cudnns(make):
    """The packing follows the offsets that cudnnGetRNNWeightParams gives."""
    from nnframe.backends.cuda.libs.cudnn import rnn as api
    from nnframe.backends.cuda.ops.rnn import layer

    rnn = make().cuda()
    x = nf.zeros(2, 3, 5, device="cuda")
    form = architecture_of(rnn)
    states = [nf.zeros(len(rnn.all_weights), 3, n)._spec for n in form.state_sizes]
    descriptors = api.RnnDescriptors(
        form.cell, x._spec, states, api.Math.FMA, False, rnn.num_layers
    )
    weights, packed = list(rnn.parameters()), nf.zeros(descriptors.weight_bytes // 4, device="cuda")
    repacker, specs = layer.repacker, [w._spec for w in weights]
    repacker(descriptors, specs, unpack=False)(packed.data_ptr(), *(w.data_ptr() for w in weights))
    np.testing.assert_array_equal(rnn.export_weights("cudnn")[0], packed.cpu().numpy())

    copies = [w.detach().zero_() for w in copy.deepcopy(weights)]
    repacker(descriptors, specs, unpack=True)(packed.data_ptr(), *(w.data_ptr() for w in copies))
    assert all(map(nf.equal, copies, weights))


@pytest.mark.parametrize(
    "card",
    [H100, persistent_config.Card(108, 166912, False), persistent_config.Card(20, 101376, False)],
)
@pytest.mark.parametrize("itemsize", [2, 4])
def test_proposed_configs_fit_the_card(card, itemsize):
    for batch, hidden in (1, 1), (37, 150), (20, 650), (5000, 256), (64, 1024), (3, 9000):
        found = persistent_config.candidates(
            persistent_config.Problem(batch, hidden, itemsize, backward=batch % 2), card
        )
        assert found or hidden > 256
        for config in found:
            assert config.blocks * config.units >= hidden
            assert config.blocks <= (16 * card.has_clusters if config.clustered else card.sm_count)
