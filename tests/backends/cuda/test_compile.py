"""Compiled steps on a GPU: implicit GEMM, epilogues, fused reductions, graphs and autotuning."""

import itertools

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, nn, optim
from nnframe.core import settings
from nnframe.core.dispatch import allocate, apply
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import Call, DynamicAddress, Launch, backend_of
from nnframe.core.spec import channels_last
from nnframe.models.resnet import Bottleneck, conv1x1
from nnframe.ops.compiler_ops import EPILOGUE, MAP_REDUCE, Epilogue, MapReduce
from nnframe.ops.indexing.gather_scatter import GATHER, IndexOptions
from nnframe.ops.linalg.matmul import MATMUL, Gemm
from nnframe.ops.nn.batch_norm import BATCH_NORM
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, Conv
from nnframe.ops.reduce.reduction import Reduce
from tests.backends.cuda.compare import TOLERANCES
from tests.support.backends import forget_plans, on_cpu_backend

pytestmark = pytest.mark.gpu


def whole(*shape, seed=0):
    """Small integers, whose products and sums are exact in TF32 and in any order."""
    values = np.random.default_rng([seed, *shape]).integers(-3, 4, shape)
    return nf.tensor(values, dtype=nf.float32)


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def address(tensor):
    return tensor._storage.address + tensor._offset


def backend():
    return backend_of(nf.ones(1, device="cuda").device)


def prepare(op, attrs, inputs, outputs):
    specs = (tuple(x._spec for x in tensors) for tensors in (inputs, outputs))
    return backend().prepare(Call(op, attrs, *specs, settings.current))


def launch(kernel, *tensors):
    workspace = nf.empty(kernel.workspace, dtype=nf.uint8, device="cuda")
    kernel.launch(*map(address, (*tensors, workspace) if kernel.workspace else tensors))


def keep_busy():
    x = nf.ones(4096, 4096, device="cuda")
    for _ in range(10):
        x @ x


# Small products and convolutions in TF32


def conv(**options):
    return lambda *inputs: F.conv2d(*inputs, **options)


TILED = {
    "linear": (F.linear, (64, 200), (48, 200), (48,)),
    "odd linear": (F.linear, (37, 45), (50, 45), (50,)),
    "one row": (F.linear, (1, 45), (50, 45), (50,)),
    "one column": (F.linear, (37, 44), (1, 44), (1,)),
    "depth one": (F.linear, (37, 1), (52, 1), (52,)),
    "deep": (F.linear, (8, 9000), (18, 9000), (18,)),
    "large": (F.linear, (700, 260), (516, 260), (516,)),
    "sliced": (lambda a, b: a[1:, 1:-3] @ b[4:], (38, 48), (48, 52)),
    "stepped": (lambda a, b: a[::2, ::2] @ b[::2, ::3], (38, 48), (48, 50)),
    "expanded": (lambda a, b: a.expand(36, 44) @ b, (44,), (44, 52)),
    "3x3": (conv(padding=1), (9, 16, 12, 12), (16, 16, 3, 3)),
    "many pixels": (conv(padding=1), (16, 20, 30, 28), (36, 20, 3, 3), (36,)),
    "one channel": (conv(padding=2), (3, 1, 13, 11), (8, 1, 5, 5), (8,)),
    "odd channels": (conv(padding=(2, 0)), (5, 21, 9, 11), (50, 21, 5, 3), (50,)),
    "stride 2": (conv(stride=2, padding=1), (4, 16, 13, 16), (32, 16, 3, 3)),
    "odd stride 2": (conv(stride=2, dilation=(1, 2)), (4, 3, 14, 15), (6, 3, 2, 3)),
    "projection": (conv(stride=2), (4, 8, 8, 8), (12, 8, 1, 1)),
    "dilated": (conv(dilation=2, padding=5), (2, 16, 12, 9), (8, 16, 3, 3)),
    "one pixel": (conv(), (4, 10, 1, 1), (6, 10, 1, 1), (6,)),
}


@pytest.mark.parametrize("case", TILED)
def test_tiles_are_exact_on_small_integers(case, monkeypatch):
    from nnframe.backends.cuda.libs import cublaslt
    from nnframe.backends.cuda.libs.cudnn import engines

    nf.set_tf32(True)
    monkeypatch.setattr(cublaslt, "plan", None)
    monkeypatch.setattr(engines, "choose", None)
    function, *shapes = TILED[case]

    def results(device):
        inputs = [whole(*shape).to(device).requires_grad_() for shape in shapes]
        y = function(*inputs)
        return y, *nf.autograd.grad(y, inputs, whole(*y.shape, seed=1).to(device))

    with on_cpu_backend("reference"):  # the CPU's own kernels round, in Winograd's method
        exact = results("cpu")
    for found, expected in zip(results("cuda"), exact, strict=True):
        np.testing.assert_array_equal(array(found), array(expected))


def test_tiles_round_to_nearest_and_keep_what_is_not_finite():
    nf.set_tf32(True)
    column = nf.tensor([[1 + 2**-10 - 2**-13], [np.inf], [0.0], [2.0]], device="cuda")
    column[2] /= 0  # the GPU's own NaN, which has every bit of the fraction set
    found = column @ nf.ones(1, 1, device="cuda")
    np.testing.assert_array_equal(array(found)[:, 0], [1 + 2**-10, np.inf, np.nan, 2])


# Epilogues

PADDED = Conv((1, 1), (1, 1), (1, 1), 1)
INNER = {
    "product": (MATMUL, Gemm(False, True), (37, 44), (52, 44), (52,)),
    "deep product": (MATMUL, Gemm(False, False), (9, 4000), (4000, 7)),
    "conv": (CONV, PADDED, (3, 8, 9, 7), (12, 8, 3, 3), (12,)),
    "input gradient": (CONV_INPUT_GRAD, (PADDED, (3, 5, 9, 7)), (3, 12, 9, 7), (12, 5, 3, 3)),
    "batch norm": (BATCH_NORM, 1e-5, (9, 12, 7, 5), (12,), (12,)),
    "odd batch norm": (BATCH_NORM, 1e-5, (300, 7), (7,), (7,)),
}
EXTRAS = [(add, *rest) for add in (0, 1) for rest in ((0, 0), (1, 0), (0, 1))][1:]


@pytest.mark.parametrize("precision", ["tf32", "float32", "bfloat16"])
@pytest.mark.parametrize("case", INNER)
def test_an_epilogue_equals_the_separate_ops(case, precision):
    nf.set_tf32(precision == "tf32")
    op, attrs, *shapes = INNER[case]
    dtype = nf.bfloat16 if precision == "bfloat16" else nf.float32
    inputs = []
    for i, shape in enumerate(shapes):
        values = whole(*shape, seed=i).to("cuda", nf.float32 if op is BATCH_NORM and i else dtype)
        inputs.append(allocate(values._spec.new(shape, order=channels_last)).copy_(values))
    inputs[0][(0,) * inputs[0].ndim] = float("nan")
    alone = apply(op, tuple(inputs), attrs)
    y, *statistics = alone if op is BATCH_NORM else [alone]
    addend, gate = (allocate(y._spec).copy_(whole(*y.shape, seed=seed)) for seed in (7, 8))

    for add, relu, gated in EXTRAS:
        operands = inputs + [addend] * add + [gate] * gated
        outputs = [allocate(x._spec) for x in (y, *statistics)]
        then = Epilogue(op, attrs, bool(add), bool(relu), bool(gated))
        kernel = prepare(EPILOGUE, then, operands, outputs)
        if kernel is None:
            by_library = precision != "tf32" and op is not CONV and op is not BATCH_NORM
            assert (by_library and (relu or gated or op is not MATMUL)) or (
                op is BATCH_NORM and gated
            )
            continue
        launch(kernel, *operands, *outputs)
        expected = y + addend if add else y
        expected = (
            expected.relu() if relu else nf.where(gate > 0, expected, 0) if gated else expected
        )
        # cuBLASLt adds before it rounds.
        slack = 2**-7 * np.nanmax(np.abs(array(y))) * (op is MATMUL and dtype is nf.bfloat16)
        for found, wanted in zip(outputs, (expected, *statistics), strict=True):
            np.testing.assert_allclose(array(found), array(wanted), rtol=0, atol=slack)


# Sums of groups


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
@pytest.mark.parametrize(
    ("shape", "other", "dims"),
    [
        ((), (), ()),
        ((300001,), (), (0,)),
        ((9001, 7), (7,), (0,)),
        ((37, 45), (37, 1), (1,)),
        ((5, 6, 7, 8), (6, 1, 1), (0, 2, 3)),
        ((5, 6, 7, 8), (5, 1, 7, 8), (1, 3)),
    ],
)
def test_a_group_is_summed_without_being_stored(shape, other, dims, dtype):
    x = whole(*shape[::-1]).to("cuda", dtype).permute(tuple(range(len(shape)))[::-1])
    factor = whole(*other, seed=1).to("cuda", nf.int32)
    steps = (
        ScalarOp("load", dtype, (0,)),
        ScalarOp("load", dtype, (1,)),
        ScalarOp("mul", dtype, (0, 1)),
    )
    values = x * factor
    expected = values.sum(dims) if dims else values
    attrs = MapReduce(FusionGroup(2, steps, (2,)), values._spec, Reduce("sum", dims, False, dtype))
    found = nf.empty(expected.shape, dtype=dtype, device="cuda")
    launch(prepare(MAP_REDUCE, attrs, [x, factor], [found]), x, factor, found)
    np.testing.assert_array_equal(array(found), array(expected))


# Chains


def adding(x, guarded=False):
    """The kernel of (a, b) -> a + b on tensors like `x`."""
    wide = x.dtype.compute
    steps = (
        ScalarOp("load", wide, (0,)),
        ScalarOp("load", wide, (1,)),
        ScalarOp("add", wide, (0, 1)),
    )
    return prepare(MAP, FusionGroup(2, steps, (2,), guarded), [x, x], [x])


def on(*slots):
    return tuple((slot, 0) for slot in slots)


def run(chain, *tensors):
    chain([*map(address, tensors), 0])


@pytest.fixture
def captures(monkeypatch):
    """The graphs that have been made."""
    from nnframe.backends.cuda.runtime import graph_cache

    make, made = graph_cache.Graph, []
    monkeypatch.setattr(graph_cache, "Graph", lambda *of: made.append(make(*of)) or made[-1])
    return made


def diamond(x):
    """On (x, total, left, right, y): total += x, and y = 2 * x + (x + total) by two branches."""
    add = adding(x)
    launches = [
        Launch(add, on(0, 1, 1)),
        Launch(add, on(0, 0, 2)),
        Launch(add, on(0, 1, 3), (0,)),
        Launch(add, on(2, 3, 4), (0, 1, 2)),
    ]
    nbytes = x._spec.nbytes
    return backend().make_runner(
        launches,
        [DynamicAddress(0, 0, nbytes, True, False), DynamicAddress(4, 0, nbytes, False, True)],
    )


@pytest.mark.parametrize(
    ("size", "dtype", "skipped"),
    [(1000, nf.float32, 0), (1001, nf.float32, 1), (1003, nf.uint8, 3), (1 << 20, nf.float32, 0)],
)
def test_moving_addresses_need_no_further_graph(size, dtype, skipped, captures):
    xs = [nf.full((size + skipped,), i, dtype=dtype, device="cuda")[skipped:] for i in range(20)]
    ys = [nf.zeros(size + 4 * skipped, dtype=dtype, device="cuda")[skipped:] for _ in xs]
    state = [nf.zeros(size, dtype=dtype, device="cuda") for _ in range(3)]
    chain = diamond(xs[0])
    keep_busy()  # so that a graph is patched while its earlier launches wait
    for x, y in zip(xs, ys):
        run(chain, x, *state, y)
    assert len(captures) == 1
    for i, (y, total) in enumerate(zip(ys, itertools.accumulate(range(20)))):
        assert (y[:size] == 3 * i + total).all()
        assert not y[size:].any()


def test_counters_that_libraries_clear_are_cleared_for_each_replay():
    """cuBLASLt splits these GEMMs' long sums, and counts the parts in its workspace."""

    def chain(x, w):
        for _ in range(6):
            x = x + (x.t() @ x)[:1] / 4096 @ w
        return x

    compiled, w = nf.compile(chain), nf.randn(768, 768, device="cuda").div(28).bfloat16()
    for _ in range(6):
        x = nf.randn(8192, 768, device="cuda").div(4).bfloat16()
        assert nf.allclose(compiled(x, w), chain(x, w), rtol=0.02, atol=0.02)


def test_operands_that_stay_or_alternate_are_not_copied(captures):
    xs = [nf.ones(1000, device="cuda") for _ in range(2)]
    *state, y = (nf.zeros_like(xs[0]) for _ in range(4))
    chain = diamond(y)
    for i in range(20):
        run(chain, xs[i % 2], *state, y)
    assert (y == 23).all()
    assert len(captures) == 2
    assert not chain._staged


def test_other_addresses_may_change_too(captures):
    from nnframe.backends.cuda.runtime import graph_cache

    x, left, right, y = (nf.ones(100, device="cuda") for _ in range(4))
    totals = [nf.zeros(100, device="cuda") for _ in range(20)]
    chain = diamond(x)
    for total in totals:
        for _ in range(3):
            run(chain, x, total, left, right, y)
    assert nf.stack(totals).eq(3).all()
    assert len(captures) == 20
    assert len(chain._graphs) == graph_cache.MAX_GRAPHS


def test_more_moving_operands_than_one_node_copies():
    rounds = [[nf.full((50,), float(i), device="cuda") for i in range(40)] for _ in range(8)]
    add = adding(rounds[0][0])
    moving = [DynamicAddress(i, 0, 200, True, True) for i in range(40)]
    chain = backend().make_runner([Launch(add, on(i, i, i)) for i in range(40)], moving)
    for tensors in rounds:
        run(chain, *tensors)
    for tensors in rounds:
        assert nf.stack(tensors)[:, -1].tolist() == list(range(0, 80, 2))


def test_calls_on_different_streams_keep_their_order():
    xs = [nf.full((1000,), float(i), device="cuda") for i in range(10)]
    ys, state = ([nf.zeros(1000, device="cuda") for _ in range(count)] for count in (10, 3))
    chain = diamond(xs[0])
    cuda.synchronize()
    for i, (x, y) in enumerate(zip(xs, ys)):
        with cuda.Stream():
            if i % 2 == 0:
                keep_busy()
            run(chain, x, *state, y)
    cuda.synchronize()
    assert [y[0].item() for y in ys] == [3 * i + sum(range(i + 1)) for i in range(10)]


def test_a_guarded_write_waits_for_a_bad_index_on_another_branch():
    slow, table = nf.zeros(1 << 26, device="cuda"), nf.zeros(1, 5, 1, device="cuda")
    index, picked = nf.zeros(1, 1, 1, dtype=nf.int64, device="cuda"), nf.zeros(1, 1, 1).cuda()
    before, after, one = nf.zeros_like(slow), nf.zeros(8, device="cuda"), nf.ones_like(slow)
    gather = prepare(GATHER, IndexOptions("embedding"), [table, index], [picked])
    launches = [
        Launch(adding(before, guarded=True), on(4, 6, 4)),
        Launch(adding(slow), on(0, 0, 0)),
        Launch(gather, on(1, 2, 3), (1,)),
        Launch(adding(after, guarded=True), on(5, 6, 5)),
    ]
    chain, tensors = (
        backend().make_runner(launches, []),
        (slow, table, index, picked, before, after, one),
    )
    for _ in range(3):
        run(chain, *tensors)
    index.fill_(5)
    run(chain, *tensors)
    with pytest.raises(IndexError, match="embedding: index 5"):
        cuda.synchronize()
    assert (before == 4).all()
    assert (after == 3).all()


class Towers(nn.Module):
    """Branches that share nothing but the libraries' handles."""

    def __init__(self):
        super().__init__()
        self.recurrent = nn.ModuleList(nn.LSTM(16, 32) for _ in range(2))
        self.convolutions = nn.ModuleList(nn.Conv1d(12, 12, 3, groups=2) for _ in range(2))
        self.head = nn.Linear(2 * 32 + 2 * 14, 5)

    def forward(self, x):
        parts = [lstm(x)[0].mean(1) for lstm in self.recurrent]
        parts += [layer(x).relu().mean(1) for layer in self.convolutions]
        return self.head(nf.cat(parts, 1))


def test_branches_of_library_calls_train_as_in_eager_mode(captures):
    nf.set_tf32(False)

    def losses(wrap):
        nf.manual_seed(0)
        model = Towers().cuda()
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        labels = nf.arange(20, device="cuda") % 5
        return array(nf.stack([step(whole(20, 12, 16, seed=i).cuda(), labels) for i in range(12)]))

    np.testing.assert_allclose(losses(nf.compile), losses(lambda step: step), rtol=1e-4)
    assert captures


# Tuning


@pytest.fixture
def noise():
    """Load the tuner's own kernel, so that it adds no entry to a test's cache."""
    from nnframe.backends.cuda.runtime.launch import instance

    return instance("noise.cu", "fill_with_noise").address


def test_a_large_product_is_timed_and_stays_right(noise, monkeypatch, tmp_path):
    x, w, bias = (whole(*shape).cuda().half() for shape in ((4096, 512), (1024, 512), (1024,)))
    expected = F.linear(x, w, bias)
    monkeypatch.setenv("NNFRAME_CACHE", str(tmp_path))
    settings.change(benchmark=True)
    found = F.linear(x, w, bias)
    assert len(list((tmp_path / "cuda").iterdir())) == 1
    assert (found - expected).abs().max() <= 2e-3 * expected.abs().max()


def test_a_timed_choice_is_kept_on_disk(noise, monkeypatch, tmp_path):
    from nnframe.backends.cuda.runtime import autotune

    settings.change(benchmark=True, tf32_cudnn=False)
    x, w = (whole(*shape).cuda() for shape in ((8, 16, 20, 20), (16, 16, 3, 3)))
    expected = array(F.conv2d(x, w))  # and our own kernels are loaded
    monkeypatch.setenv("NNFRAME_CACHE", str(tmp_path))
    time, timed = autotune._time, []
    monkeypatch.setattr(autotune, "_time", lambda *args: timed.append(1) or time(*args))

    def was_timed():
        timed.clear()
        forget_plans()
        np.testing.assert_allclose(array(F.conv2d(x, w)), expected, atol=1e-3)
        return bool(timed)

    assert [was_timed(), was_timed()] == [True, False]
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"\xff")
    assert [was_timed(), was_timed()] == [True, False]


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16])
@pytest.mark.parametrize("shape", [(5, 20, 9, 7), (40, 64, 48, 48)])
def test_relus_gradient_moves_into_batch_norms(shape, dtype, capsys):
    nf.set_tf32(False)
    nf.use_deterministic_algorithms(True)
    width = shape[1]
    shortcut = nn.Sequential(conv1x1(width, 2 * width, 2), nn.BatchNorm2d(2 * width))
    blocks = Bottleneck(width, width // 4), Bottleneck(width, width // 2, 2, shortcut)
    model = nn.Sequential(*blocks).cuda()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)

    def gradients(x):
        with nf.autocast("cuda", nf.bfloat16, enabled=dtype is nf.bfloat16):
            loss = F.avg_pool2d(model(x), 2).float().sin().sum()
        return nf.autograd.grad(loss, list(model.parameters()))

    x, compiled = nf.randn(shape, device="cuda", dtype=dtype), nf.compile(gradients)
    x = x.contiguous(memory_format=nf.channels_last)
    for found, expected in zip(compiled(x), gradients(x), strict=True):
        bound = TOLERANCES[dtype] * expected.abs().max().item()
        np.testing.assert_allclose(array(found), array(expected), rtol=0, atol=bound)
    compiled.explain()
    program = capsys.readouterr().out
    is_decomposed = dtype is nf.bfloat16 and x.numel() > 1 << 20
    assert "rectified_norm_grad" in program  # for the narrowest norm at least
    assert ("gated_norm_grad" in program) != is_decomposed
    assert not is_decomposed or "gate cast column_sum" in program
