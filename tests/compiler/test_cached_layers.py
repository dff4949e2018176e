"""Inside a compiled function built-in layers skip their Python, and still follow every edit."""

import copy
import sys
import threading
import weakref
from collections import OrderedDict
from unittest import mock

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from nnframe._utils.pytree import tree_leaves
from nnframe.compiler.capture.compiled import cache_of
from nnframe.core.caching import call_cache
from nnframe.core.runtime.capi import Lock, type_version
from nnframe.nn.modules.signature import PATIENCE
from tests.support.layer_samples import samples

CALLS = PATIENCE + 3  # the last two are hits


def step(model, *inputs):
    model.zero_grad()
    output = model(*inputs)
    outputs = [y for y in tree_leaves(output) if y is not None]
    if taped := [y.square().sum() for y in outputs if y.requires_grad]:
        sum(taped).backward()
    return outputs


def assert_steps_agree(ours, theirs, compiled, inputs, calls=CALLS):
    for i in range(calls):
        results = []
        for model, run in (ours, compiled), (theirs, step):
            nf.manual_seed(i)
            own = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
            outputs = run(model, *own)
            grads = [x.grad for x in (*own, *model.parameters()) if x.grad is not None]
            results.append([*outputs, *grads, *model.buffers()])
        assert len(results[0]) == len(results[1])
        for a, b in zip(*results):
            assert a.shape == b.shape
            assert nf.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "arguments", "arrays"), [pytest.param(*x, id=x[0]) for x in samples()]
)
def test_each_layer_does_what_it_does_in_eager_mode(name, arguments, arrays, device):
    ours = getattr(nn, name)(*arguments).to(device)
    theirs, compiled = copy.deepcopy(ours), nf.compile(step)
    inputs = [nf.tensor(x, device=device) for x in arrays]
    inputs[0].requires_grad_(inputs[0].is_floating_point())
    for training in True, False:
        assert_steps_agree(ours.train(training), theirs.train(training), compiled, inputs)
    other = getattr(nn, name)(*arguments).to(device)  # whose first call may be a hit
    assert_steps_agree(other, copy.deepcopy(other), compiled, inputs, calls=1)


def network():
    inner = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(inplace=True))
    encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.1, "gelu")
    return nn.Sequential(nn.Linear(4, 4), inner, nn.Dropout(0.2), encoder, nn.ConstantPad1d(1, 0))


EDITS = {
    "attribute": lambda m: setattr(m[1][2], "negative_slope", 0.5),
    "attribute in __dict__": lambda m: vars(m[2]).update(p=0.7),
    "list attribute": lambda m: setattr(m[4], "padding", [2, 0]),
    "mode": lambda m: m[1].eval(),
    "plain average": lambda m: setattr(m[1][1], "momentum", None),
    "parameter": lambda m: setattr(m[0], "bias", nn.Parameter(nf.ones_like(m[0].bias))),
    "no bias": lambda m: setattr(m[0], "bias", None),
    "registry": lambda m: dict.__setitem__(m[0]._parameters, "bias", None),
    "data": lambda m: setattr(m[0].weight, "data", m[0].weight.data.t() * 2),
    "tied": lambda m: setattr(m[1][0], "weight", m[0].weight),
    "frozen": lambda m: m[1].requires_grad_(False),
    "buffer": lambda m: setattr(m[1][1], "running_var", m[1][1].running_var * 9),
    "child": lambda m: m[1].__setitem__(2, nn.Tanh()),
    "appended": lambda m: m[1].append(nn.Sigmoid()),
    "order": lambda m: m[1]._modules.move_to_end("0"),
    "last to first": lambda m: m[1]._modules.move_to_end("2", last=False),
    "order in a plain OrderedDict": lambda m: vars(m[1]).update(
        _modules=OrderedDict(reversed(m[1]._modules.items()))
    ),
    "class": lambda m: setattr(m[1][2], "__class__", nn.ReLU),
    "another __dict__": lambda m: setattr(m[2], "__dict__", vars(m[2]) | {"p": 0.7}),
    "hook": lambda m: m[1][0].register_forward_hook(lambda _, x, y: y.sin()),
    "pre-hook": lambda m: m[3].linear1.register_forward_pre_hook(lambda _, x: x[0] * 3),
    "backward hook": lambda m: m[0].register_full_backward_hook(lambda _, g, __: (g[0] * 2,)),
    "forward": lambda m: setattr(m[2], "forward", nf.enable_grad()(lambda x: x + 1)),
    "activation": lambda m: setattr(m[3], "activation", nf.tanh),
    "weight norm": lambda m: nn.utils.weight_norm(m[0]),
    "parametrization": lambda m: nn.utils.parametrize.register_parametrization(
        m[0], "weight", nn.Tanh()
    ),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_acts_at_the_next_call(edit, device):
    ours = network().to(device)
    theirs, compiled = copy.deepcopy(ours), nf.compile(step)
    inputs = [nf.randn(6, 4, device=device, requires_grad=True)]
    assert_steps_agree(ours, theirs, compiled, inputs)
    edit(ours), edit(theirs)
    assert_steps_agree(ours, theirs, compiled, inputs)


def test_a_hook_runs_even_if_it_is_one_of_the_librarys_functions():
    layer, x = nn.Linear(2, 2), nf.ones(2)
    compiled = nf.compile(layer)
    for _ in range(4):
        compiled(x)
    layer.register_forward_pre_hook(nf.add)
    for _ in range(4):
        with pytest.raises(TypeError, match="expected an nnframe Tensor"):
            compiled(x)


def test_a_hit_follows_children_that_a_plain_ordered_dict_reorders():
    model = nn.Sequential(nn.Threshold(0, 5), nn.Hardtanh())
    vars(model)["_modules"], compiled = OrderedDict(model._modules), nf.compile(model)
    assert [compiled(-nf.ones(1)).item() for _ in range(CALLS)] == [1] * CALLS
    model._modules.move_to_end("0")
    assert compiled(-nf.ones(1)).item() == 5


def test_a_hit_keeps_no_layer_or_weight_alive():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), nf.ones(2)
    compiled = nf.compile(lambda model: model(x).detach())
    for _ in range(CALLS):
        compiled(model)
    replaced = [weakref.ref(model[0]), weakref.ref(model[0].weight)]
    model[0] = nn.Identity()
    assert [reference() for reference in replaced] == [None, None]
    assert nf.allclose(compiled(model), model(x))
    rest = [weakref.ref(model), weakref.ref(model[1].bias)]
    del model
    assert [reference() for reference in rest] == [None, None]


def test_a_hit_tells_a_new_layer_from_a_freed_one_at_its_address():
    compiled = nf.compile(lambda value: nn.Sequential(nn.Threshold(0, value))(-nf.ones(1)))
    values = [i // CALLS % 3 for i in range(6 * CALLS)]
    assert [compiled(value).item() for value in values] == values


def test_a_list_attribute_may_change_in_place():
    layer = nn.ZeroPad1d(1)
    layer.padding, compiled = [0, 0], nf.compile(layer)
    for width in [0] * CALLS + [1] * CALLS + [2]:
        layer.padding[1] = width
        assert compiled(nf.ones(1, 3)).shape == (1, 3 + width)


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (F, "dropout"),
        (F, "linear"),
        (nn.Linear, "forward"),
        (nn.Module, "__call__"),
        (nn.Linear, "__call__"),
        (None, "activation"),
    ],
)
def test_a_patch_runs_at_each_call(owner, name, is_early, monkeypatch):
    model, calls = network(), []
    owner, compiled, x = owner or model[3], nf.compile(step), nf.randn(6, 4)
    for _ in range(0 if is_early else CALLS):
        compiled(model, x)
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kw: calls.append(1) or original(*args, **kw))
    step(model, x)
    each = len(calls)
    for _ in range(CALLS):
        compiled(model, x)
    assert each and len(calls) == each * (1 + CALLS)


def runs_a_forward_method(compiled, *args):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name))
    try:
        compiled(*args)
    finally:
        sys.setprofile(None)
    return "forward" in names


def test_a_hit_runs_no_forward_method_and_needs_no_new_program():
    call_cache.clear()  # of the calls that other tests' patches have kept out of it
    model, compiled, x = network(), nf.compile(step), nf.randn(6, 4)
    for _ in range(CALLS):
        compiled(model, x)
    is_plain_python = type_version(model) == 0
    assert runs_a_forward_method(compiled, model, x) == is_plain_python
    assert len(cache_of(compiled).every_program()) == len(cache_of(compiled).tapes) == 1


def test_a_new_member_of_a_class_only_counts_where_it_hides_something(monkeypatch):
    call_cache.clear()
    ours = network()
    theirs, compiled, x = copy.deepcopy(ours), nf.compile(step), nf.randn(6, 4)
    monkeypatch.setattr(nn.Module, "smart_apply", lambda self: None, raising=False)
    assert_steps_agree(ours, theirs, compiled, [x])
    assert runs_a_forward_method(compiled, ours, x) == (type_version(ours) == 0)
    theirs, calls = copy.deepcopy(ours), []
    monkeypatch.setattr(nn.Module, "norm1", lambda _, x: calls.append(1) or x, raising=False)
    slope = property(lambda _: calls.append(1) or 0.5)
    monkeypatch.setattr(nn.LeakyReLU, "negative_slope", slope, raising=False)
    assert_steps_agree(ours, theirs, compiled, [x])
    assert len(calls) == 4 * CALLS


def test_layers_that_are_alike_share_their_calls_and_keep_their_own_weights():
    call_cache.clear()
    compiled, x = nf.compile(lambda layer: layer(x)), nf.randn(1, 2, 5, 5)
    layers = [nn.Conv2d(2, 300, [3, 3], padding=1) for _ in range(4)]
    runs = [runs_a_forward_method(compiled, layer) for layer in layers]
    assert runs == [True, True, *[type_version(layers[0]) == 0] * 2]
    for layer in layers:
        assert nf.allclose(compiled(layer), layer(x), atol=1e-6)


def test_layers_whose_constants_only_compare_equal_share_no_calls():
    compiled, x = nf.compile(lambda layer: layer(x)), nf.ones(1, 1)
    for _ in range(CALLS):
        for value in 0.0, -0.0, 0, False, 1, 1.0, 2**62, -(2**62), 5e-324:
            layer = nn.ConstantPad1d((1, 0), value)
            assert repr(compiled(layer).tolist()) == repr(layer(x).tolist())
        assert compiled(nn.ConstantPad1d((0, 1), 7)).tolist() == [[1, 7]]
        assert compiled(nn.ConstantPad1d((1, 0), 7)).tolist() == [[7, 1]]


def test_a_long_call_off_the_tape_follows_its_weights_and_patches():
    model, tokens = nf.models.GPT2(11, 64, 8, 2, 2).eval(), nf.tensor([[3, 1]])

    def generate(compile):
        return model.generate(tokens, 2 * CALLS, temperature=0, compile=compile).tolist()

    assert generate(True) == generate(False)
    model.transformer.wpe.weight.data.normal_()
    assert generate(True) == generate(False)
    with mock.patch("nnframe.models.gpt2.F.linear", side_effect=F.linear) as linear:
        generate(True)
    assert linear.call_count == 2 * CALLS * 9
    assert F.linear is linear.side_effect


def test_the_lock_admits_one_thread_at_a_time():
    lock, inside, seen = Lock(), [], set()

    def work():
        for _ in range(300):
            lock.acquire(), lock.acquire()
            inside.append(1)
            threading.Event().wait(1e-6)  # which lets the others run
            lock.release()
            seen.add(len(inside))
            inside.pop()
            lock.release()

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join(60) for thread in threads]
    assert seen == {1} and not any(thread.is_alive() for thread in threads)
