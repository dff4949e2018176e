"""The built-in layers as bases for users' classes: their names, members and hooks."""

import pickle
from importlib import import_module

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn
from nnframe.core.spec import channels_last
from nnframe.nn.modules.batchnorm import _BatchNorm
from nnframe.nn.modules.conv import _ConvNd
from nnframe.nn.modules.utils import _pair
from tests.support.layer_samples import result, samples
from tests.support.paths import FIXTURES

F = nn.functional
pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor is True")

SAMPLES = list(samples())
CLASSES = [
    name
    for name in nn.__all__
    if isinstance(kind := getattr(nn, name), type) and issubclass(kind, nn.Module)
]
UNSAMPLED = {  # the arguments of the classes that have no row in the samples
    "DataParallel": lambda nn: (nn.ReLU(),),
    "RNNBase": lambda nn: ("GRU", 2, 2),
    "RNNCellBase": lambda nn: (2, 2, False, 5),
    "SyncBatchNorm": lambda nn: (2,),
    "TransformerDecoder": lambda nn: (nn.TransformerDecoderLayer(2, 1, 2), 1),
    "TransformerEncoder": lambda nn: (nn.TransformerEncoderLayer(2, 1, 2), 1, nn.LayerNorm(2)),
}
ADDITIONS = {
    nn.RNNBase: {"export_weights", "import_weights"},
    nn.ParameterList: {"insert", "pop"},
    nn.DataParallel: {"output_device", "dim"},  # which PyTorch sets too, where it finds a GPU
}
CONTAINERS = {"ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"}


def pairs(name):
    """Yield instances of a class, each beside PyTorch's."""
    listed = [lambda nn, given=given: given for kind, given, _ in SAMPLES if kind == name]
    for arguments in listed or [UNSAMPLED.get(name, lambda nn: ())]:
        yield tuple(getattr(library, name)(*arguments(library)) for library in (nn, torch.nn))


@pytest.mark.parametrize("name", CLASSES)
def test_no_name_can_collide_with_a_subclass(name):
    for ours, theirs in pairs(name):
        bases = type(ours).__mro__
        mangled = ("__", *(f"_{kind.__name__.lstrip('_')}__" for kind in bases))
        allowed = set(dir(theirs)).union(*(ADDITIONS.get(kind, ()) for kind in bases))
        assert {key for key in dir(ours) if not key.startswith(mangled)} <= allowed


@pytest.mark.parametrize("name", [name for name in CLASSES if name not in CONTAINERS])
def test_bases_members_and_printing_are_pytorchs(name):
    def outline(layer):
        bases = [kind.__name__ for kind in type(layer).__mro__ if kind.__name__ != "Generic"]
        registries = layer._parameters, layer._buffers, layer._modules
        members = [[(key, x is None) for key, x in each.items()] for each in registries]
        return bases, members, list(layer.state_dict()), layer._version, layer.extra_repr()

    for ours, theirs in pairs(name):
        assert outline(ours) == outline(theirs)


def test_each_class_is_in_the_file_where_pytorch_has_it():
    for name in CLASSES:
        home = getattr(torch.nn, name).__module__.replace("torch", "nnframe")
        assert getattr(import_module(home), name) is getattr(nn, name)
    assert set(CLASSES) - set(nn.modules.__all__) == {"DataParallel", "SyncBatchNorm"}
    assert nn.parallel.distributed.DistributedDataParallel is nf.distributed.DataParallel


@pytest.mark.parametrize(("name", "arguments", "inputs"), SAMPLES, ids=[row[0] for row in SAMPLES])
def test_each_argument_reaches_the_result(name, arguments, inputs):
    ours, theirs = (getattr(library, name)(*arguments) for library in (nn, torch.nn))
    if name.startswith("Lazy"):
        result(theirs, inputs, torch.tensor)
    ours.load_state_dict(theirs.state_dict())
    expected = result(theirs, inputs, torch.tensor)
    np.testing.assert_allclose(result(ours, inputs, nf.tensor), expected, rtol=1e-4, atol=2e-5)


def test_every_layer_pickled_in_version_1_runs():
    stored = pickle.loads((FIXTURES / "layers-1.pkl").read_bytes())
    assert len(stored) > 100
    for layer, inputs, expected in stored:
        found = result(layer, inputs, lambda x: x)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5, err_msg=repr(layer))


def test_an_encoder_pickled_in_version_1_takes_a_padding_mask():
    stored = pickle.loads((FIXTURES / "modules-1.pkl").read_bytes())
    encoder, padding = stored["model"].image[9], nf.tensor([[False, False, True]])
    with nf.no_grad():
        assert encoder(nf.randn(1, 3, 4), src_key_padding_mask=padding).isfinite().all()


@pytest.mark.parametrize(
    "make",
    [
        lambda nn, x: nn.Hardtanh(1, 1),
        lambda nn, x: nn.Softmax2d()(x(2, 2, 2, 2, 2)),
        lambda nn, x: nn.CircularPad1d(1)(x(2, 2, 2, 2)),
        lambda nn, x: nn.Unflatten(1, 4),
        lambda nn, x: nn.AvgPool1d(2, divisor_override=1),
        lambda nn, x: nn.TripletMarginLoss(0),
        lambda nn, x: nn.TripletMarginWithDistanceLoss(margin=0),
        lambda nn, x: nn.MultiMarginLoss(3),
        lambda nn, x: nn.MultiMarginLoss(weight=x(2, 2)),
        lambda nn, x: nn.MSELoss(reduction="average")(x(2), x(2)),
        lambda nn, x: nn.LSTM(2, 2, 2, 0.5),
        lambda nn, x: nn.LSTM(2, 2, 2, True, 0.5),
        lambda nn, x: nn.GRU(2, 2, 2, True, True, True),
        lambda nn, x: nn.ConvTranspose1d(1, 1, 1)(x(1, 1, 2), output_size=(1, 2)),
        lambda nn, x: nn.InstanceNorm1d(2).load_state_dict({"running_mean": x(2)}, strict=False),
    ],
)
def test_what_pytorch_refuses_is_refused(make):
    for library in torch, nf:
        with pytest.raises((AssertionError, RuntimeError, TypeError, ValueError)):
            make(library.nn, library.ones)


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "Dropout", "Flatten", "MaxPool2d", "Upsample"])
def test_an_input_given_to_the_class_is_explained(name):
    with pytest.raises(TypeError, match=rf"Make it first: {name}\(\)\(x\)"):
        getattr(nn, name)(nf.ones(1))


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (nn.AlphaDropout(0.3), lambda x: F.alpha_dropout(x, 0.3, True)),
        (nn.FeatureAlphaDropout(0.3), lambda x: F.feature_alpha_dropout(x, 0.3, True)),
        (nn.RReLU(0.2, 0.6), lambda x: F.rrelu(x, 0.2, 0.6, True)),
    ],
)
def test_a_random_layer_draws_only_in_training(layer, function):
    x, results = nf.randn(4, 8, 3), []
    for run in layer, function:
        nf.manual_seed(0)
        results.append(run(x))
    assert nf.equal(*results)
    assert not nf.equal(results[0], layer.eval()(x))


def test_the_triplet_loss_takes_any_distance():
    x, losses = np.random.default_rng(0).normal(size=(3, 9, 4)), []
    for m in torch, nf:
        options = {"distance_function": m.nn.CosineSimilarity(), "margin": 0.5, "swap": True}
        losses.append(m.nn.TripletMarginWithDistanceLoss(**options, reduction="none")(*m.tensor(x)))
    np.testing.assert_allclose(*losses)


def test_a_convolution_can_run_on_another_weight(device):
    class Doubled(nn.Conv2d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, 2 * weight, bias)

    class Own(_ConvNd):
        def forward(self, x):
            x = F.pad(x, self._reversed_padding_repeated_twice, self.padding_mode)
            return F.conv2d(x, 2 * self.weight, self.bias, self.stride)

    layer, x = Doubled(2, 3, 3, padding=(1, 2), padding_mode="reflect"), nf.randn(1, 2, 4, 4)
    own = Own(2, 3, _pair(3), _pair(1), (1, 2), _pair(1), False, _pair(0), 1, True, "reflect")
    own.load_state_dict(layer.state_dict())
    nf.testing.assert_close(layer.to(device)(x.to(device)), own.to(device)(x.to(device)))


@pytest.mark.parametrize("name", ["BatchNorm1d", "InstanceNorm1d", "LayerNorm", "RMSNorm", "PReLU"])
def test_a_subclass_takes_part_in_initialisation(name):
    class Gated(getattr(nn, name)):
        def reset_parameters(self):
            self.gate = nn.Parameter(nf.full((1,), 5.0))
            super().reset_parameters()

    assert Gated(2).gate.item() == 5


def test_subclasses_may_have_their_own_dims_and_reductions():
    class AnyNorm(_BatchNorm):
        def _check_input_dim(self, input):
            pass

    assert AnyNorm(2)(nf.randn(3, 2, 1, 1, 1, 2)).mean().abs() < 1e-5
    assert nn.modules.loss._Loss(reduction="per sample").reduction == "per sample"


def test_a_state_without_the_count_of_batches_loads():
    source, target = (nn.Sequential(nn.BatchNorm1d(2)) for _ in range(2))
    source(nf.randn(4, 2))
    state = source.state_dict()
    del state["0.num_batches_tracked"]
    for given in state, dict(state):
        assert target.load_state_dict(given) == ([], [])
        assert "0.num_batches_tracked" not in given
    assert nf.equal(target[0].running_mean, source[0].running_mean)
    assert target[0].num_batches_tracked == 0


def test_a_transformer_layer_calls_the_blocks_of_a_subclass():
    class Silent(nn.TransformerDecoderLayer):
        def _sa_block(self, x, *masks):
            return 0 * x

        _mha_block = _ff_block = _sa_block

    x = nf.randn(3, 2, 4)
    assert nf.equal(Silent(4, 2, 4, norm_first=True)(x, x), x)


def test_flat_weights_are_never_ignored():
    lstm = nn.LSTM(2, 2, bias=False)
    assert lstm._flat_weights_names == torch.nn.LSTM(2, 2, bias=False)._flat_weights_names
    lstm._flat_weights = [getattr(lstm, name) for name in lstm._flat_weights_names]
    with pytest.raises(ValueError, match="Assign each under its name"):
        lstm._flat_weights = [F.dropout(weight) for weight in lstm._flat_weights]


def test_conversion_to_sync_batch_norm_keeps_tensors_and_ties():
    norm = nn.BatchNorm1d(2, bias=False).eval()
    model = nn.Sequential(norm, nn.Sequential(norm))
    assert nn.SyncBatchNorm.convert_sync_batchnorm(model) is model
    assert type(model[0]) is nn.SyncBatchNorm
    assert (model[1][0], model[0].training) == (model[0], False)
    assert [*map(id, model.parameters()), *map(id, model.buffers())] == [
        *map(id, [*norm.parameters(), *norm.buffers()])
    ]


@pytest.mark.gpu
def test_only_a_weight_that_nobody_shares_moves_to_channels_last():
    for conv in nn.Conv2d(4, 4, 3, device="cuda"), nn.Conv2d(4, 4, 3).cuda().half():
        assert conv.weight._spec.is_dense(channels_last)
        assert conv.weight.is_contiguous()
    flipped, exported = (nf.randn(4, 4, 3, 3, device="cuda") for _ in range(2))
    exported.__dlpack__()
    for weight in flipped.transpose(0, 1), exported:
        conv.weight = nn.Parameter(weight)
        assert conv.cuda().weight._storage is weight._storage
