"""Every layer under `vmap`: as an ensemble, and for the gradients of each sample."""

import copy
import warnings

import pytest

import nnframe as nf
from nnframe import func, nn
from nnframe._utils.pytree import tree_leaves
from nnframe.errors import ArgumentError, DTypeError
from nnframe.utils.checkpoint import checkpoint
from tests.ops.oracle import assert_close, plain
from tests.support.layer_samples import samples

LAYERS = pytest.mark.parametrize(
    ("name", "arguments", "arrays"), [pytest.param(*x, id=x[0]) for x in samples()]
)


@pytest.fixture(autouse=True)
def no_loops():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "vmap")
        yield


def built(name, arguments, arrays, device):
    layer = getattr(nn, name)(*arguments).to(device, nf.float64).train("Norm" in name)
    inputs = [nf.tensor(x, device=device) for x in arrays]
    inputs = [x.double() if x.is_floating_point() else x for x in inputs]
    if name.startswith("Lazy"):
        layer(*inputs)
    return layer, inputs


def loss_of(output):
    return sum(y.sin().sum() for y in tree_leaves(output, nf.Tensor) if y.is_floating_point())


@LAYERS
def test_an_ensemble_trains_like_its_members(name, arguments, arrays, device):
    (first, inputs), (second, _) = (built(name, arguments, arrays, device) for _ in range(2))
    if not list(first.parameters()):
        return test_gradients_for_each_sample(name, arguments, arrays, device)
    base, (weights, buffers) = (
        copy.deepcopy(first).to("meta"),
        func.stack_module_state([first, second]),
    )
    losses = nf.vmap(lambda *state: loss_of(func.functional_call(base, state, tuple(inputs))))(
        weights, buffers
    )
    losses.sum().backward()
    for i, member in enumerate([first, second]):
        (loss := loss_of(member(*inputs))).backward()
        ours = [
            losses[i],
            *(w.grad[i] for w in weights.values()),
            *(b[i] for b in buffers.values()),
        ]
        theirs = [loss, *(w.grad for w in member.parameters()), *member.buffers()]
        assert_close(ours, [*map(plain, theirs)], "float64")


@LAYERS
def test_gradients_for_each_sample(name, arguments, arrays, device):
    layer, (x, *rest) = built(name, arguments, arrays, device)
    layer.train("Batch" in name).max_norm = None  # nothing may write to what the samples share
    weights = {
        k: w.detach() for k, w in func.replace_all_batch_norm_modules_(layer).named_parameters()
    }

    def loss(weights, scale, x):
        x = x * scale if x.is_floating_point() else x
        return loss_of(func.functional_call(layer, weights, (x, *rest))) * scale

    batch = nf.stack([x, x * 0.5 if x.is_floating_point() else x.flip(-1)])
    gradient, scale = func.grad(loss, (0, 1)), nf.ones((), dtype=nf.float64, device=device)
    looped = zip(*(tree_leaves(gradient(weights, scale, own)) for own in batch))
    mapped = tree_leaves(nf.vmap(gradient, (None, None, 0))(weights, scale, batch))
    assert_close(mapped, [plain(nf.stack(parts)) for parts in looped], "float64")


def test_a_recurrent_layer_takes_lengths_for_each_sample(device):
    layer, x = nn.GRU(2, 3, bidirectional=True).to(device), nf.randn(4, 5, 1, 2, device=device)
    lengths = nf.tensor([[5], [1], [3], [0]])
    mapped = nf.vmap(lambda x, n: layer(x, lengths=n)[0])(x, lengths)
    assert nf.allclose(
        mapped[:, :, 0],
        layer(x[:, :, 0].transpose(0, 1), lengths=lengths[:, 0])[0].transpose(0, 1),
        atol=1e-5,
    )


def test_a_call_keeps_ties_and_restores_the_module_after_an_error():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    weight = model[1].weight = model[0].weight
    three, x = {"0.weight": nf.full((1, 1), 3.0)}, nf.ones(1)
    assert func.functional_call(model, three, x).item() == 9
    untied = func.functional_call(model, three, x, tie_weights=False)
    assert untied.item() == pytest.approx(3 * weight.item())
    for state, options, kind, words in [
        (three | {"1.weight": nf.ones(1, 1)}, {}, ArgumentError, "tied"),
        ([three, three], {}, ArgumentError, "more than one"),
        ({"0.other": x}, {"strict": True}, ArgumentError, "missing keys"),
        ({"0.weight": 3}, {}, DTypeError, "must be a Tensor"),
        ({"0.weight": nf.ones(2, 2), "0.other": x}, {}, ValueError, "linear"),
    ]:
        with pytest.raises(kind, match=words):
            func.functional_call(model, state, x, **options)
        assert model[0].weight is model[1].weight is weight and not hasattr(model[0], "other")


def test_a_checkpoint_is_repeated_on_the_tensors_of_the_call():
    class Saving(nn.Linear):
        def forward(self, x):
            return checkpoint(lambda x: nn.Linear.forward(self, x).sin(), x)

    model, x = Saving(3, 3), nf.randn(2, 4, 3)
    weights = {name: 2 * w.detach() for name, w in model.named_parameters()}
    gradient = func.grad(lambda own, x: func.functional_call(model, own, x).sum(), 1)
    wanted = (x @ weights["weight"].t() + weights["bias"]).cos() @ weights["weight"]
    assert nf.allclose(gradient(weights, x), wanted, atol=1e-5)
    assert nf.allclose(nf.vmap(gradient, (None, 0))(weights, x), wanted, atol=1e-5)


def test_an_ensemble_needs_models_that_are_alike():
    for models in (
        [],
        [nn.Linear(1, 1), nn.ReLU()],
        [nn.Linear(1, 1), nn.Linear(1, 1).requires_grad_(False)],
    ):
        with pytest.raises(ArgumentError, match="stack_module_state"):
            func.stack_module_state(models)
