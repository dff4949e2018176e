"""Exported graphs, run by ONNX Runtime at sizes other than the example's, and loaded again."""

import math
import operator
from bisect import bisect
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import models, nn
from nnframe._utils.pytree import tree_leaves
from nnframe.onnx import exporting


class Function(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def check(model, path, make, sizes=(1, 5), example=2, **options):
    """`make(size)` gives the arguments."""
    nf.onnx.export(model, make(example), path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    loaded = nf.onnx.load(path)
    for size in sizes:
        arguments = make(size)
        inputs = [x.cpu().clone() for x in tree_leaves(arguments, nf.Tensor)]
        theirs = session.run(None, {k: x.numpy() for k, x in zip(loaded.input_names, inputs)})
        again = [y.numpy(force=True) for y in tree_leaves(loaded(*inputs), nf.Tensor)]
        expected = model.eval()(*arguments if isinstance(arguments, tuple) else [arguments])
        for ours, *others in zip(tree_leaves(expected, nf.Tensor), theirs, again, strict=True):
            for other in others:
                np.testing.assert_allclose(other, ours.numpy(force=True), 1e-4, 1e-4, strict=True)
    return session


def images(*shape):
    return lambda n: nf.randn(n, *shape)


def tokens(n):
    return nf.randint(11, (n, 6))


def with_lengths(n):
    return tokens(n), nf.tensor([3, 0, 6, 1, 4][:n])


MODELS = {
    "MLP": (lambda: models.MLP((12, 8, 3)), images(3, 4)),
    "ConvNet": (lambda: models.ConvNet((1, 9, 9), hidden_size=8, dropout=0.5), images(1, 9, 9)),
    "resnet18": (models.resnet18, images(3, 40, 33)),
    "resnet20": (models.resnet20, images(3, 8, 8)),
    "resnet34": (models.resnet34, images(3, 16, 16)),
    "resnet50": (models.resnet50, images(3, 16, 16)),
    "LSTMLanguageModel": (lambda: models.LSTMLanguageModel(11, 4, 5), tokens),
    "LSTMClassifier": (lambda: models.LSTMClassifier(11, 3, 4, 5, 2, 0.5, True), with_lengths),
    "GPT2": (lambda: models.GPT2(11, 8, 8, 2, 2), tokens),
}


SCANS = {  # which the export cannot write
    "SLSTM": (lambda: models.SLSTM(4, 4), images(5, 4)),
    "LayerNormLSTM": (lambda: models.LayerNormLSTM(4, 4), images(5, 4)),
    "Mamba": (lambda: models.Mamba(4), images(5, 4)),
    "MinGRU": (lambda: models.MinGRU(4, 4), images(5, 4)),
    "RecurrentLanguageModel": (lambda: models.RecurrentLanguageModel(models.Mamba, 11, 4), tokens),
}


def test_the_tables_have_every_model():
    assert {*MODELS, *SCANS, "from_pretrained"} == {*models.__all__}


@pytest.mark.parametrize("name", SCANS)
def test_models_that_scan_are_refused(name, path):
    build, make = SCANS[name]
    with pytest.raises(NotImplementedError, match=r"cannot write .*scan"):
        nf.onnx.export(build(), make(2), path)


@pytest.mark.parametrize("name", MODELS)
def test_models(name, path, device):
    build, make = MODELS[name]
    model = build().to(device)
    for key, x in model.state_dict().items():
        if "bn" in key and x.is_floating_point():
            x.uniform_(0.1, 0.6)

    def placed(n):
        return tuple(x.to(device) for x in tree_leaves(make(n), nf.Tensor))

    session = check(model, path, placed, example=1)
    assert session.get_inputs()[0].shape[0] == session.get_outputs()[0].shape[0] == "batch"
    assert {*nf.onnx.load(path).weights} == {key for key, _ in model.named_parameters()}


@pytest.mark.parametrize("name", ["GPT2", "LSTMClassifier", "LSTMLanguageModel"])
def test_free_steps(name, path):
    free = {"tokens": {0: "batch", 1: "steps"}}
    check(
        MODELS[name][0](),
        path,
        lambda shape: nf.randint(11, shape),
        [(1, 1), (3, 8)],
        (2, 2),
        input_names=["tokens"],
        dynamic_axes=free,
    )


def test_free_image_sizes(path):
    free = {"input": {0: "batch", 2: "height", 3: "width"}}
    model = nn.Sequential(nn.MaxPool2d(3, 2, 1), models.resnet20())
    check(model, path, nf.randn, [(1, 3, 21, 8)], (2, 3, 16, 16), dynamic_axes=free)


def test_a_state_whose_batch_is_dim_1(path):
    def make(n):
        return tokens(n), (nf.randn(2, n, 5), nf.randn(2, n, 5))

    model = MODELS["LSTMLanguageModel"][0]()
    with pytest.raises(ValueError, match=r"(?s)With batch=4, it fails.*dynamic_axes"):
        nf.onnx.export(model, make(2), path)
    free = {"tokens": {0: "n"}, "h": {1: "n"}, "c": {1: "n"}, "logits": {0: "n"}}
    session = check(
        model,
        path,
        make,
        input_names=["tokens", "h", "c"],
        output_names=["logits"],
        dynamic_axes=free,
    )
    assert [(y.name, y.shape) for y in session.get_outputs()[:2]] == [
        ("logits", ["n", 6, 11]),
        ("output_1", [2, "n", 5]),
    ]


LAYERS = [
    (lambda: nn.Conv1d(4, 6, 4, padding="same", groups=2), (4, 9)),
    (lambda: nn.Conv2d(2, 3, 3, 2, 2, 2, padding_mode="reflect"), (2, 7, 6)),
    (lambda: nn.Conv3d(2, 3, 2, padding=1), (2, 3, 3, 3)),
    (lambda: nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), (2, 4, 3)),
    (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 6, 7)),
    (lambda: nn.MaxPool3d(2), (2, 4, 4, 4)),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), (2, 6, 7)),
    (lambda: nn.AvgPool1d(2), (2, 7)),
    (lambda: nn.AdaptiveAvgPool2d((3, 2)), (2, 7, 5)),
    (lambda: nn.AdaptiveMaxPool2d((2, 1)), (2, 4, 5)),
    (lambda: nn.BatchNorm1d(3, affine=False), (3,)),
    (lambda: nn.BatchNorm2d(3, track_running_stats=False), (3, 2, 2)),
    (lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.RMSNorm(3), nn.LayerNorm((4, 3))), (4, 3)),
    (lambda: nn.Sequential(nn.PReLU(), nn.ELU(), nn.Mish(), nn.Hardswish(), nn.GELU()), (5,)),
    (lambda: nn.Sequential(nn.SiLU(), nn.GLU(), nn.Softmax(1), nn.LogSoftmax(0)), (6,)),
    (lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"), (2, 4, 3)),
    (lambda: nn.Sequential(nn.PixelShuffle(2), nn.Unfold(2)), (4, 2, 2)),
    (lambda: nn.GRU(3, 4, 2, batch_first=True, bidirectional=True), (5, 3)),
    (lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True), (5, 3)),
    (lambda: nn.LSTM(3, 4, proj_size=2, batch_first=True), (9, 3)),
    (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (5, 8)),
    (lambda: nn.utils.weight_norm(nn.Linear(3, 2)), (3,)),
    (lambda: nf.compile(nn.Linear(3, 2)), (3,)),
]


@pytest.mark.parametrize("build, shape", LAYERS)
def test_layers(build, shape, path):
    check(build(), path, images(*shape))


def writes(x):
    y = x.new_zeros(len(x), 3, 4)
    before, column = y + 1, y[:, :, 1]
    y[:, 1:] = x[:, :2] * 2
    y.transpose(1, 2)[:, ::2].add_(x[:, :1, :3]).relu_()
    y.diagonal(0, 1, 2).fill_(7)
    y[:, [0, 2]] += x[:, 1:]
    x.mul_(3)
    return before, column, y, x


@pytest.mark.parametrize(
    "function",
    [
        writes,
        lambda x: x.sum().softmax(0),
        lambda x: {"same": x, "twice": [x.mean(), x.var(0, False), x.flip(0)[-1]]},
        lambda x: (x.sort(1), x.topk(2), x.max(1), x.argmin(), x.cumsum(0), x.prod(2), x.amin(1)),
        lambda x: ((x > 0) & ~(x > 1) | (x != x), (x < 0).any(1), x.masked_fill(x < 0, -nf.inf)),
        lambda x: (x // 0.3, x % -0.7, x.fmod(0.5), x.trunc(), (x * 5).long() // -2, x.int() ^ 3),
        lambda x: (lambda i, n: (i << n, i >> n, i >> 1))((x * 99).int(), (x * 30).int()),
        lambda x: (x.half().float(), x.abs().log1p() ** 1.5, x.clamp(-1, 1).acos(), x.double() + 1),
        lambda x: (nf.einsum("nij,nkj->ik", x, x), x.unfold(2, 2, 1), x.tril(), x.repeat(2, 1, 2)),
        lambda x: (x * nf.tensor([1.0, 2, 3, 4]) + len(x), nf.arange(len(x)), nf.tensor(x.shape)),
        lambda x: (
            F.one_hot(x.argmax(2), 4),
            x.scatter_add(1, x.argsort(1), x),
            x.gather(2, (x > 0).long()),
        ),
    ],
)
def test_functions(function, path):
    check(Function(function), path, images(3, 4))


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["t", "cut", "last", "flat", "add", "copy"]), max_size=6))
def test_any_chain_of_views_and_writes(tmp_path_factory, steps):
    def function(x):
        y = whole = x * 1
        for step in steps:
            if step == "t":
                y = y.transpose(1, -1)
            elif step in ("cut", "last"):
                y = y[..., ::2] if step == "cut" else y[:, -1, None]
            else:
                y = y.flatten(1) if step == "flat" else y.add_(1) if step == "add" else y.clone()
        y *= 2
        return whole, y

    check(Function(function), tmp_path_factory.mktemp("chain") / "m.onnx", images(3, 5, 2), [6])


def test_an_autocast_around_the_export_changes_nothing(path):
    model, x = nn.Linear(3, 2), nf.randn(4, 3)
    with nf.autocast("cpu"):
        nf.onnx.export(model, x, path)
    assert nf.allclose(nf.onnx.load(path)(x), model(x))


def test_the_model_stays_as_it_was(path):
    class Remembering(nn.Sequential):
        def forward(self, x, scale):
            self.last = super().forward(x)
            return self.last * scale

    model = Remembering(nn.BatchNorm1d(3), nn.Dropout().eval())
    nf.onnx.export(model, nf.randn(4, 3), path, kwargs={"scale": 2})
    assert [module.training for module in model.modules()] == [True, True, False]
    assert not hasattr(model, "last") and not model[0].running_mean.any()
    assert nf.allclose(nf.onnx.load(path)(nf.ones(1, 3)), nf.full((1, 3), 2.0))


def test_a_cache_keeps_no_traced_tensor(path):
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.masks = {}

        def forward(self, x):
            if (n := x.shape[1]) not in self.masks:
                self.masks[n] = nf.ones(n, n).tril()
            return x @ self.masks[n]

    check(Caching(), path, lambda n: nf.randn(2, n), dynamic_axes={"input": {1: "steps"}})


@pytest.mark.parametrize(
    "function, reason",
    [
        (lambda x: nf.stack([row * 2 for row in x]), "other ops"),
        (lambda x: x * 2 if len(x) < 100 else x, "other ops"),
        (lambda x: x * len(x) ** 2, "no sum of products"),
        (lambda x: x * (1 / len(x)), "no sum of products"),
        (lambda x: x * nf.tensor([[1.0]] * len(x)), "another shape"),
        (lambda x: x.view(6), "it fails"),
    ],
)
def test_what_depends_on_the_batch_size_needs_it_fixed(function, reason, path):
    with pytest.raises(ValueError, match=reason):
        nf.onnx.export(Function(function), nf.randn(2, 3), path)
    assert not path.exists()
    session = check(Function(function), path, images(3), [2], dynamic_axes={})
    assert session.get_inputs()[0].shape == [2, 3]


LIMITS = {"rows": 300}
MANY = Counter(dict.fromkeys(range(100), 0) | {1500: 1})


def is_special(n, sizes=(48, 96)):
    return n in sizes


def is_matched(n):
    match n:
        case 999:
            return True


class Branching(nn.Linear):
    def __init__(self, condition):
        super().__init__(3, 2)
        self.condition, self.config = condition, SimpleNamespace(bucket=77)

    def forward(self, x):
        y = super().forward(x)
        return y if self.condition(self, x) else y - y.mean(0)


@pytest.mark.parametrize("example", [1, 5])
@pytest.mark.parametrize(
    "condition, size",
    [
        (lambda self, x: len(x) == 1, 1),
        (lambda self, x: x.numel() == 21, 7),
        (lambda self, x: len(x) ** 2 == 1369, 37),
        (lambda self, x: x.shape[0] % 64 == 0, 64),
        (lambda self, x: 100 < x.size(0) < 200, 101),
        (lambda self, x: len(x) == self.config.bucket, 77),
        (lambda self, x: len(x) == LIMITS["rows"], 300),
        (lambda self, x: is_special(len(x)), 48),
        (lambda self, x: len(x) ** 2 > 10**10, 2**20),
        (lambda self, x: len(x) ** 2 == 40_000, 200),
        (lambda self, x: x.numel() == 3000, 1000),
        (lambda self, x: len(x) == self.config.bucket * self.in_features, 231),
        (lambda self, x: 0.5 * x.shape[0] == 1234.5, 2469),
        (lambda self, x: math.sqrt(len(x)) == 150, 22500),
        (lambda self, x: 1500 < 2 * len(x) < 1503, 751),
        (lambda self, x: len(x) > 700 and len(x) + 900 in {2500, 1}, 1600),
        (lambda self, x: not len(x) - 150 * len(x.shape) ** 2, 600),
        (lambda self, x: {1500: True}.get(3 * len(x)), 500),
        (lambda self, x: x.shape == (self.in_features**6, 3), 729),
        (lambda self, x: np.prod(x.shape) == 12_000_000, 4_000_000),
        (lambda self, x: is_matched(x.numel()), 333),
    ],
)
def test_a_branch_on_the_batch_size_is_found(condition, size, example, path):
    with pytest.raises(ValueError, match=f"With batch={size}, it"):
        nf.onnx.export(Branching(condition), nf.zeros(example, 3), path)
    assert not path.exists()


@pytest.mark.parametrize(
    "condition, size",
    [
        (lambda self, x: operator.eq(3 * len(x), 1500), 500),
        (lambda self, x: math.isclose(len(x) / 8, b=62.5), 500),
        (lambda self, x: np.isin(x.numel(), [7, 1500]), 500),
        (lambda self, x: [0, 1, 0][bisect([1499, 1502], x.numel())], 500),
        (lambda self, x: not all([x.numel() - 1500, 1]), 500),
        (lambda self, x: Counter({1500: 1})[x.numel()], 500),
        (lambda self, x: Counter({(1500, 3): 1})[x.numel(), 3], 500),
        (lambda self, x: f"n{x.numel()}" in {"n1500"}, 500),
    ],
)
def test_a_branch_through_a_library_call_or_a_key_is_found(condition, size, path):
    with pytest.raises(ValueError, match=f"With batch={size}, it"):
        nf.onnx.export(Branching(condition), nf.zeros(2, 3), path)


@pytest.mark.parametrize(
    "condition, reason",
    [
        (lambda b, t: b * t == 1009, "b=1009, t=1, it|b=1, t=1009, it"),
        (lambda b, t: 2 * b == 400 and 3 * t == 900, "b=200, t=300, it"),
        (lambda b, t: (2 * b, 3 * t) == (400, 900), "b=200, t=300, it"),
        (lambda b, t: (b + 1) * (t + 1) == 131 * 137, "cannot tell|b=13[06], t=13[06]"),
        (lambda b, t: b * 7 % 2000 == 1, r"test_export.py:\d+\), and the search cannot tell"),
        (lambda b, t: (3 * b - 2000) ** 2 < 2, "cannot tell"),
        (lambda b, t: abs(3 * b - 2000) < 2, "b=667, t=5, it"),
        (lambda b, t: MANY[3 * b], "cannot tell"),
    ],
)
def test_a_branch_on_numbers_computed_from_two_sizes(condition, reason, path):
    model, code = Function(lambda x: -x if condition(*x.shape) else x * 2), condition.__code__
    with pytest.raises(ValueError, match=reason):
        nf.onnx.export(model, nf.zeros(2, 5), path, dynamic_axes={"input": {0: "b", 1: "t"}})
    assert condition.__code__ is code


def test_a_computed_branch_without_a_source_is_refused(path):
    model = Function(eval("lambda x: x + 1 if len(x) ** 2 == 40_000 else -x"))
    with pytest.raises(ValueError, match="Define it in a file"):
        nf.onnx.export(model, nf.zeros(2, 3), path)
    check(model, path, images(3), [2], dynamic_axes={})


TABLE = nf.randn(5000, 3)


@pytest.mark.parametrize(
    "function, reason",
    [
        (lambda x: x.squeeze(), r"batch=1, it returns a float32\[3\]"),
        (lambda x: x / max(len(x) - 1, 1), "batch=1, .* other values"),
        (lambda x: x * x.max().item() if len(x) == 1 else x, "batch=1, it cannot be traced"),
        (lambda x: x[:4000], r"returns a float32\[4000, 3\]"),
        (lambda x: (x + TABLE[: len(x)]) * (1 + (len(x) // 45 > 100)), "batch=4999"),
        (lambda x: (x, -x, x if len(x) > 1 else -x), "batch=1"),
    ],
)
def test_other_ways_to_depend_on_a_size(function, reason, path):
    with pytest.raises(ValueError, match=reason):
        nf.onnx.export(Function(function), nf.randn(2, 3), path)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + TABLE[: len(x)],
        lambda x: x[0] if len(x) == 1 else x.mean(0),
        lambda x: x.view(x.size(0), 3, 1) * 1000,
        lambda x: -x if 2 * len(x) == 601 or not x.numel() else x * 2,
        lambda x: x + x if x.numel() == 900 else x * 2,
    ],
)
def test_other_ops_with_the_same_values_are_no_obstacle(function, path):
    check(Function(function), path, images(3), [1, 7, 5000])


def test_a_mask_that_the_longest_input_fills_is_no_obstacle(path):
    """The graphs at 1024 items of 1024 steps are too large to be compared by running them."""
    mask, positions = nf.ones(1, 1024, 1024).tril(), nf.randn(1024, 1)

    def attend(x):
        steps = x.shape[1]
        x = x + positions[:steps]
        return (x @ x.mT).masked_fill(mask[:, :steps, :steps] == 0, -nf.inf).softmax(-1) @ x

    free = {"input": {0: "batch", 1: "steps"}}
    check(Function(attend), path, nf.randn, [(2, 1024, 1), (3, 5, 1)], (2, 8, 1), dynamic_axes=free)


def test_lengths_need_not_suit_every_size_that_is_tried(path):
    def make(steps):
        return nf.randint(11, (2, steps)), nf.tensor([steps, 1])

    free = {"input_0": {0: "batch", 1: "steps"}, "input_1": {0: "batch"}}
    check(MODELS["LSTMClassifier"][0](), path, make, [1, 9], 6, dynamic_axes=free)


def test_log1p_and_expm1_keep_small_values(path):
    x = nf.tensor([1e-12, -1e-8, 3e-5, 0.4, 0, -1, 30, nf.inf])
    nf.onnx.export(Function(lambda x: (x.log1p(), x.expm1())), x, path)
    results = onnxruntime.InferenceSession(path).run(None, {"input": x.numpy()})
    np.testing.assert_allclose(results, [x.log1p().numpy(), x.expm1().numpy()], 1e-5)


def test_free_sizes_that_meet(path):
    model = Function(lambda a, b: a @ b.t() * (2 if len(a) == len(b) else 1))
    arguments = nf.randn(30, 3), nf.randn(50, 3)
    with pytest.raises(ValueError, match="other values"):
        nf.onnx.export(model, arguments, path, dynamic_axes={"input_0": [0], "input_1": [0]})
    free = {"input_0": {0: "n"}, "input_1": {0: "n"}}
    with pytest.raises(ValueError, match=r"input_0 should be of the shape \(50, 3\)"):
        nf.onnx.export(model, arguments, path, dynamic_axes=free)


STATE = nf.zeros(3)


@pytest.mark.parametrize(
    "function, options, error, message",
    [
        (lambda x: x.lgamma(), {}, NotImplementedError, r"lgamma as ONNX.\n.*test_export.py"),
        (lambda x: F.dropout(x), {}, NotImplementedError, "in dropout"),
        (lambda x: nf.scan(lambda c, r: (c + r, c), x[0], x), {}, NotImplementedError, "scan"),
        (lambda x: x if x.sum() > 0 else -x, {}, RuntimeError, "values cannot be read"),
        (lambda x: STATE.add_(x[0]), {}, RuntimeError, "no state"),
        (lambda x: None, {}, ValueError, "returns no tensor"),
        (lambda x: x, {"input_names": ["a", "b"]}, ValueError, "at most 1 distinct"),
        (lambda x: x, {"output_names": ["input"]}, ValueError, "named 'input'"),
        (lambda x: x, {"dynamic_axes": {"x": [0]}}, ValueError, r"inputs are \['input'\]"),
        (lambda x: x, {"dynamic_axes": {"input": [2]}}, IndexError, "dim 2"),
        (lambda x: x, {"opset_version": 11}, NotImplementedError, "opset_version"),
        (lambda x: x, {"export_params": False}, NotImplementedError, "export_params"),
    ],
)
def test_a_refusal_keeps_the_old_file(function, options, error, message, path):
    path.write_text("old")
    with pytest.raises(error, match=message):
        nf.onnx.export(Function(function), nf.randn(2, 3), path, **options)
    assert path.read_text() == "old" and not STATE.any()


def test_a_full_disk_and_too_many_weights(path, monkeypatch):
    def fsync(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OSError, match="nothing was written"):
        nf.onnx.export(nn.Linear(3, 2), nf.randn(1, 3), path)
    monkeypatch.setattr(exporting, "MAX_BYTES", 31)
    with pytest.raises(ValueError, match="take 32 bytes"):
        nf.onnx.export(nn.Linear(3, 2), nf.randn(1, 3), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
