"""Layers and containers behave like PyTorch's, given its weights."""

import copy
import inspect
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn, optim

LAYERS = [
    (lambda nn: nn.Linear(5, 3, bias=False), (2, 4, 5)),
    (lambda nn: nn.Conv1d(4, 6, 3, 2, 2, groups=2, padding_mode="circular"), (2, 4, 9)),
    (lambda nn: nn.Conv2d(2, 3, (2, 3), padding="same", padding_mode="reflect"), (2, 2, 5, 6)),
    (lambda nn: nn.Conv2d(2, 3, 3, padding=(1, 2), padding_mode="replicate"), (2, 5, 6)),
    (lambda nn: nn.BatchNorm1d(4, momentum=None, affine=False), (6, 4)),
    (lambda nn: nn.BatchNorm2d(3, eps=0.1), (2, 3, 4, 5)),
    (lambda nn: nn.BatchNorm2d(3, track_running_stats=False), (2, 3, 4, 5)),
    (lambda nn: nn.LSTM(3, 4, 3, bidirectional=True, batch_first=True), (2, 5, 3)),
    (lambda nn: nn.LSTM(3, 4, 2, bias=False), (5, 3)),
    (lambda nn: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2), (9, 2, 3)),
    (lambda nn: nn.GRU(3, 4, 2, bias=False, batch_first=True, bidirectional=True), (2, 5, 3)),
    (lambda nn: nn.RNN(3, 4, 2, "relu"), (5, 3)),
    (lambda nn: nn.LSTMCell(3, 4, bias=False), (3,)),
    (lambda nn: nn.GRUCell(3, 4), (2, 3)),
    (lambda nn: nn.RNNCell(3, 4, nonlinearity="relu"), (2, 3)),
    (lambda nn: nn.LayerNorm((3, 4), bias=False), (2, 3, 4)),
    (
        lambda nn: nn.Sequential(nn.PReLU(3), nn.MaxPool2d(3, 2, ceil_mode=True), nn.Flatten()),
        (2, 3, 6, 6),
    ),
    (
        lambda nn: nn.Sequential(nn.AvgPool1d(2), nn.Unflatten(1, (2, 2)), nn.LogSoftmax(1)),
        (2, 4, 6),
    ),
    (
        lambda nn: nn.Sequential(nn.Identity(7), nn.AdaptiveMaxPool2d(2), nn.LeakyReLU(0.2, True)),
        (3, 5, 5),
    ),
    (lambda nn: nn.TransformerEncoderLayer(4, 2, 6, 0.0, nn.PReLU(), bias=False), (3, 2, 4)),
    (lambda nn: nn.Conv3d(2, 4, (2, 3, 1), 2, 1, padding_mode="replicate"), (2, 3, 4, 3)),
    (lambda nn: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2), (4, 5)),
    (lambda nn: nn.ConvTranspose2d(3, 2, 4, 2, 1), (2, 3, 3, 4)),
    (lambda nn: nn.ConvTranspose3d(2, 3, 2, 2, bias=False, dilation=2), (2, 2, 3, 2)),
    (lambda nn: nn.Sequential(nn.GroupNorm(2, 4), nn.RMSNorm(5), nn.InstanceNorm1d(4)), (2, 4, 5)),
    (lambda nn: nn.InstanceNorm2d(3, affine=True, track_running_stats=True), (2, 3, 4, 5)),
    (lambda nn: nn.InstanceNorm3d(2, momentum=0.5, track_running_stats=True), (2, 3, 2, 2)),
    (lambda nn: nn.Sequential(nn.MaxPool3d(2, 1), nn.AvgPool3d(2, 1, 1)), (2, 3, 4, 3)),
    (lambda nn: nn.Sequential(nn.AdaptiveMaxPool3d(3), nn.AdaptiveAvgPool3d(2)), (2, 3, 4, 5)),
    (lambda nn: nn.Sequential(nn.Upsample(5, mode="bicubic"), nn.Unfold(2)), (2, 2, 3, 4)),
    (lambda nn: nn.Sequential(nn.UpsamplingBilinear2d(4), nn.PixelUnshuffle(2)), (1, 2, 3, 3)),
    (lambda nn: nn.Sequential(nn.UpsamplingNearest2d(None, 2), nn.PixelShuffle(2)), (1, 4, 2, 3)),
    (lambda nn: nn.Sequential(nn.Fold(3, 2), nn.Threshold(0.1, 2), nn.Softmin(1)), (2, 8, 4)),
    (lambda nn: nn.Sequential(nn.Hardshrink(), nn.Softshrink(0.2), nn.Tanhshrink()), (9,)),
    (lambda nn: nn.Sequential(nn.LocalResponseNorm(3, 0.5), nn.Softmax2d()), (2, 4, 2, 3)),
    (lambda nn: paddings(nn, "1d", (2, 1)), (2, 3)),
    (lambda nn: paddings(nn, "2d", (1, 0, 1, 2)), (2, 2, 4, 3)),
    (lambda nn: paddings(nn, "3d", 1), (1, 2, 3, 2)),
    (lambda nn: nn.utils.weight_norm(nn.Conv1d(2, 3, 2)), (2, 2, 4)),
    (lambda nn: nn.utils.weight_norm(nn.GRU(3, 2), "weight_hh_l0", None), (4, 2, 3)),
    (lambda nn: nn.utils.spectral_norm(nn.ConvTranspose2d(2, 3, 2), "weight", 9), (2, 2, 3, 3)),
]
RETIRED = ("_stacklevel", "min_value", "max_value")  # private or deprecated in PyTorch


def paddings(nn, suffix, widths):
    kinds = ("Reflection", "Circular", "Replication", "Zero")
    layers = [getattr(nn, f"{kind}Pad{suffix}")(widths) for kind in kinds]
    return nn.Sequential(*layers, getattr(nn, f"ConstantPad{suffix}")(widths, 1.5))


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(("make", "shape"), LAYERS)
def test_layers_follow_pytorch_with_its_weights(make, shape, backend):
    ours, theirs = make(nn).to(backend), make(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    for training in (True, True, False):
        x = torch.randn(shape)
        got = first(ours.train(training)(nf.tensor(x, device=backend)))
        want = first(theirs.train(training)(x))
        np.testing.assert_allclose(got.numpy(force=True), want.detach(), atol=2e-5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key].cpu(), value, atol=1e-6)


def default(parameter):
    """A function, such as an activation, counts by its name."""
    return getattr(parameter.default, "__name__", parameter.default)


@pytest.mark.parametrize(
    "space", ["nn", "nn.functional", "nn.grad", "nn.init", "nn.utils", "optim"]
)
def test_arguments_and_defaults_are_pytorchs(space):
    ours, theirs = (eval(f"{library}.{space}") for library in ("nf", "torch"))
    differences, compared = [], 0
    for name in ours.__all__:
        try:
            mine, wanted = (inspect.signature(getattr(m, name)).parameters for m in (ours, theirs))
        except (TypeError, ValueError):  # a module, or one of PyTorch's built-ins
            continue
        if any(
            p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in (*mine.values(), *wanted.values())
        ):
            continue
        compared += 1
        public = [(key, default(p)) for key, p in wanted.items() if key not in RETIRED]
        if [(key, default(p)) for key, p in mine.items()][: len(public)] != public:
            differences.append((name, list(mine), list(wanted)))
    assert differences == []
    assert compared >= len(ours.__all__) / 3


def test_same_padding_with_a_stride(device):
    conv, x = nn.Conv2d(1, 1, 3, 2, "same", device=device), nf.randn(1, 1, 6, 7, device=device)
    padded = nn.functional.pad(x, (1, 1, 0, 1))
    assert conv(x).shape == (1, 1, 3, 4)
    assert nf.allclose(conv(x), nn.functional.conv2d(padded, conv.weight, conv.bias, 2), atol=1e-6)


def test_output_size_chooses_the_output_padding(device):
    layer, x = nn.ConvTranspose2d(1, 1, 3, 2, 1, device=device), nf.ones(1, 1, 3, 3, device=device)
    assert layer(x, output_size=(1, 1, 6, 5)).shape == (1, 1, 6, 5)
    with pytest.raises(ValueError, match=r"between \(5, 5\) and \(6, 6\)"):
        layer(x, output_size=(7, 5))


def test_embedding_options(device):
    table = nf.tensor([[3.0, 4], [0.3, 0.4], [6, 8]], device=device)
    layer = nn.Embedding.from_pretrained(table, max_norm=1)
    layer(nf.tensor([0, 1, 0], device=device, dtype=nf.int32))
    assert not layer.weight.requires_grad
    assert table.flatten().tolist() == pytest.approx([0.6, 0.8, 0.3, 0.4, 6, 8])
    assert not nn.Embedding(3, 2, padding_idx=-1).weight[2].any()


def test_containers():
    a, b, c = nn.Linear(1, 1), nn.ReLU(), nn.Tanh()
    layers = nn.ModuleList([a]).append(c).insert(1, b)
    assert (list(layers), layers[-1], list(layers[1:])) == ([a, b, c], c, [b, c])
    del layers[0]
    assert list(dict(layers.named_children())) == ["0", "1"]
    named = nn.Sequential(OrderedDict(act=b, fc=a, again=b))
    assert (len(named), named.fc, list(named[1:].state_dict())) == (3, a, ["fc.weight", "fc.bias"])
    table = nn.ModuleDict(
        {"p": nn.ParameterList([nf.ones(1)]), "q": nn.ParameterDict({"w": a.bias})}
    )
    assert "p" in table
    assert list(table.state_dict()) == ["p.0", "q.w"]
    with pytest.raises(TypeError, match="must be a Module"):
        nn.Sequential(nn.ReLU)


def test_state_dict_is_live_unless_copied():
    layer = nn.Linear(2, 2)
    live, snapshot, twin = layer.state_dict(), layer.state_dict(copy=True), copy.deepcopy(layer)
    layer.apply(lambda module: nn.init.zeros_(module.weight))
    assert not live["weight"].any()
    assert nf.equal(snapshot["weight"], twin.weight)
    assert twin.weight.any()


def test_a_failed_load_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.state_dict(copy=True)
    with pytest.raises(ValueError, match=r"bias: it is \(4,\) in the dict but \(3,\)"):
        layer.load_state_dict({"weight": nf.zeros(3, 2), "bias": nf.zeros(4)})
    partial = {"weight": np.zeros((3, 2)), "extra": 1}
    with pytest.raises(RuntimeError, match=r"Missing key\(s\): bias. Unexpected key\(s\): extra"):
        layer.load_state_dict(partial)
    assert nf.equal(layer.weight, before["weight"])
    assert layer.load_state_dict(partial, strict=False) == (["bias"], ["extra"])
    assert not layer.weight.any()


def test_moving_keeps_parameters_and_gradients(device):
    layer = nn.Conv2d(2, 2, 2)
    weight = layer.weight
    layer(nf.ones(2, 2, 2)).sum().backward()
    layer.to(device, nf.float64)(nf.ones(2, 2, 2, dtype=nf.float64, device=device)).sum().backward()
    assert layer.weight is weight
    assert weight.grad.dtype is nf.float64
    assert (weight.grad == 2).all()


def test_an_error_names_its_layer():
    model = nn.Sequential(OrderedDict(features=nn.Sequential(nn.Conv2d(1, 32, 5))))
    with pytest.raises(ValueError, match=r"3 channels but the weight expects 1") as caught:
        model(nf.zeros(64, 3, 28, 28))
    assert "in_channels=3" in str(caught.value)
    assert str(caught.value).endswith("In features.0 (Conv2d).")
    with pytest.raises(TypeError, match="would stop training"):
        model.features[0].weight = nf.zeros(1)


def test_printing():
    def make(nn):
        inner = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1, bias=False), nn.ReLU(inplace=True))
        return nn.Sequential(inner, nn.Linear(2, 3), nn.LSTM(3, 4, 2), nn.Embedding(5, 6))

    assert repr(make(nn)) == repr(make(torch.nn))


def test_members_are_found_and_replaced_by_name():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Sequential(nn.ReLU()), nn.ReLU())
    assert model.get_parameter("0.bias") is model[0].bias
    assert model.get_buffer("0.running_var") is model[0]._buffers["running_var"]
    assert list(model[0]._buffers) == list(torch.nn.BatchNorm1d(2)._buffers)
    step = nf.compile(model.eval())
    assert step(-nf.ones(1, 2)).tolist() == [[0, 0]]
    model.set_submodule("1.0", nn.Identity(), strict=True)
    model._modules["2"] = nn.Hardtanh(-0.5)
    assert step(-nf.ones(1, 2)).tolist() == [[-0.5, -0.5]]
    with pytest.raises(AttributeError, match=r"nearest that it has: bias"):
        model.get_parameter("0.biass")
    assert len(nn.ModuleList(model) + nn.ModuleList(model)) == 6


def test_a_buffer_registers_itself():
    module = nn.Module()
    module.kept, module.spare = nn.Buffer(nf.ones(1)), nn.Buffer(nf.ones(1), persistent=False)
    module.kept = module.kept + 1
    module = copy.deepcopy(module).double()
    assert (list(module.state_dict()), module.spare.dtype) == (["kept"], nf.float64)


def test_base_classes_are_where_programs_look_for_them():
    assert isinstance(nn.BatchNorm2d(1), nn.modules.batchnorm._BatchNorm)
    assert isinstance(nn.BCELoss(), nn.modules.loss._WeightedLoss)
    assert list(map(nn.modules.utils._pair, (3, [1, 2]))) == [(3, 3), (1, 2)]


def test_data_parallel_has_pytorchs_keys_and_the_modules_results():
    layer, x = nn.Linear(2, 2), nf.ones(3, 2)
    expected, wrapped = layer(x), nn.DataParallel(layer)
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    nf.testing.assert_close(wrapped(x), expected, check_device=False)


def test_adding_to_a_slice_of_a_sequential_replaces_no_layer():
    _, *layers, new = nn.ReLU(), nn.Tanh(), nn.SiLU(), nn.GELU()
    model = nn.Sequential(_, *layers)
    assert list(model[1:].append(new)) == [*layers, new]
    assert list(model[1:].insert(0, new)) == [new, *layers]


def test_tied_weights(maybe_compile, backend):
    x = nf.zeros((), device=backend, requires_grad=True)
    x.backward()
    maybe_compile(optim.SGD([x, x], lr=0.1).step)()
    assert x.item() == pytest.approx(-0.1)

    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
    model[1].weight = model[0].weight
    model.to(backend).load_state_dict(model.state_dict(copy=True))
    for tied in (model, pickle.loads(pickle.dumps(model))):
        assert tied[1].weight is tied[0].weight
        assert list(tied.state_dict()) == ["0.weight", "1.weight", "1.bias"]
