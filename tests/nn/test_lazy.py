"""Lazy layers: before their first call, at it, and after loading."""

import copy
import pickle

import pytest

import nnframe as nf
from nnframe import func, nn, optim
from nnframe.errors import ArgumentError, ShapeError, TraceError
from nnframe.nn.modules.lazy import LazyModuleMixin
from nnframe.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from nnframe.utils.checkpoint import checkpoint
from nnframe.utils.data import DataLoader, TensorDataset


def lazy():
    return nn.Sequential(nn.LazyConv1d(4, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))


def ordinary():
    return nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(16, 2))


def batch():
    return nf.arange(90.0).sin().view(6, 3, 5)


def assert_same(model, expected):
    assert repr(model) == repr(expected)
    nf.testing.assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize("is_compiled", [False, True])
def test_it_trains_like_the_ordinary_model_with_an_optimizer_made_first(is_compiled, device):
    def trained(make):
        nf.manual_seed(0)
        model = make().to(device, nf.float64)
        if make is ordinary:  # which draws on the device and in the dtype, as a lazy one does
            nf.manual_seed(0)
            model[0].reset_parameters(), model[3].reset_parameters()
        optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)

        @nf.compile(disable=not is_compiled, fullgraph=True)
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        for _ in range(12):
            step(batch().to(device, nf.float64))
        return model

    assert_same(model := trained(lazy), trained(ordinary))
    assert {type(x) for x in model.parameters()} == {nn.Parameter}
    assert not any(layer._forward_pre_hooks for layer in model)


def test_the_trainer_takes_a_lazy_model():
    model, data = lazy(), DataLoader(TensorDataset(batch(), nf.arange(6) % 2), 6)
    optimizer = optim.Adam(model.parameters(), 0.05)
    trainer = nf.Trainer(model, nn.CrossEntropyLoss(), optimizer, progress=False)
    losses = trainer.fit(data, 9)["loss"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_gives_the_shapes(assign):
    model, source = lazy(), ordinary()
    weight = model[3].weight
    source(batch())
    model.load_state_dict(source.state_dict(copy=True), assign=assign)
    assert assign or model[3].weight is weight
    assert nf.equal(model(batch()), source(batch()))
    assert_same(model, source)


def test_a_lazy_state_dict_loads_only_into_a_lazy_model():
    (model := lazy()).load_state_dict(lazy().state_dict())
    assert model[0].has_uninitialized_params()
    with pytest.raises(ShapeError, match="no shape or values yet"):
        ordinary().load_state_dict(model.state_dict())


def test_a_partial_state_is_kept_and_a_misfit_is_refused():
    layer = nn.LazyLinear(2)
    layer.load_state_dict({"weight": nf.ones(2, 4)}, strict=False)
    with pytest.raises(ShapeError, match=r"weight of shape \(2, 3\)"):
        layer(nf.ones(3))
    assert (layer(nf.ones(4)) - 4).abs().max() <= 0.5  # the bound of a new bias


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_failed_load_leaves_the_model_lazy(has_hook):
    model = lazy()
    if has_hook:
        model.register_load_state_dict_post_hook(lambda *_: None)
    with pytest.raises(ArgumentError, match="Unexpected"):
        model.load_state_dict(ordinary().state_dict() | {"other": nf.ones(1)})
    assert all(map(is_lazy, model.parameters()))
    assert model(nf.ones(2, 7, 3)).shape == (2, 2)


def test_a_failed_first_call_fixes_no_shape():
    with pytest.raises(ShapeError, match="features"):
        nn.LazyLinear(2)(nf.ones(()))
    conv = nn.LazyConv2d(4, 1, groups=2)
    with pytest.raises(ShapeError, match=r"\(N, C, H, W\)"):
        conv(nf.ones(2, 2))
    with pytest.raises(ArgumentError, match="must divide in_channels=3"):
        conv(nf.ones(3, 1, 1))
    conv(nf.ones(6, 1, 1))
    assert conv.weight.shape == (4, 3, 1, 1)


def test_an_instance_norm_finds_the_channels_without_a_batch():
    (norm := nn.LazyInstanceNorm1d())(nf.randn(3, 5))
    assert norm.running_mean.shape == (3,)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_lazy_by_itself(duplicate):
    twin = duplicate(model := lazy().double().requires_grad_(False))
    output = twin(batch().double())
    assert (type(twin[3]), output.dtype, output.requires_grad) == (nn.Linear, nf.float64, False)
    assert model(nf.ones(2, 7, 3).double()).shape == (2, 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: x.numel(),
        lambda x: x.sum(),
        lambda x: x[0],
        lambda x: x.tolist(),
        lambda x: x.data.normal_(),
        nn.init.zeros_,
        nn.init.normal_,
    ],
)
def test_a_lazy_tensor_cannot_be_used(use):
    with pytest.raises(ShapeError, match="no shape or values yet"):
        use(UninitializedParameter())


@pytest.mark.parametrize("transform", [nf.vmap, func.jacfwd, lambda f: nf.compile(nf.vmap(f))])
def test_the_first_call_may_be_inside_a_transform(transform):
    layer, x = nn.LazyLinear(2), nf.randn(4, 3)
    results = [transform(lambda x: layer(x).sin())(x) for _ in range(2)]
    nf.testing.assert_close(*results)
    nf.testing.assert_close(*(nf.autograd.grad(y.sum(), layer.weight) for y in results))


def test_checkpoint_asks_for_a_first_call_without_gradients():
    layer, x = nn.LazyLinear(2), nf.ones(3)
    with pytest.raises(TraceError, match="once beforehand"):
        checkpoint(layer, x)
    with nf.no_grad():
        checkpoint(layer, x)
    checkpoint(layer, x).sum().backward()
    assert nf.equal(layer.weight.grad, nf.ones(2, 3))


class Centre(LazyModuleMixin, nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = UninitializedBuffer(persistent=False)

    def initialize_parameters(self, x, skip=False):
        if not skip:
            self.mean.materialize(x.shape[1:])
            self.mean.copy_(x.mean(0))

    def forward(self, x, skip=False):
        return x - self.mean


def test_a_users_layer_is_initialised_once_from_its_arguments():
    layer = Centre()
    with pytest.raises(ShapeError, match="left a tensor without a shape"):
        layer(nf.ones(2, 1), skip=True)
    assert layer(nf.tensor([[1.0], [3.0]])).tolist() == [[-1], [1]]
    assert layer(nf.zeros(1, 1)).item() == -2
    assert (type(layer), layer.state_dict()) == (Centre, {})
