"""What subclasses override and libraries rely on. Most programs here run on PyTorch too."""

import copy
import pickle
import warnings
from collections import OrderedDict

import pytest
import torch

import nnframe as nf
from nnframe import nn, optim
from nnframe._utils import lazy_import as missing
from tests.support.paths import FIXTURES


def same_as_pytorch(program):
    def test():
        assert (ours := program(nf, nn)) == program(torch, torch.nn)
        assert ours

    return test


def names(pairs):
    return [name for name, _ in pairs]


@same_as_pytorch
def test_members_keep_the_order_of_their_registration(lib, nn):
    model = nn.Module()
    model.head, model.scale = None, 2.0
    model.register_parameter("later", None)
    model.body, model.gain = nn.Linear(1, 1), nn.Parameter(lib.ones(1))
    model.register_buffer("count", lib.ones(1), persistent=False)
    model.head, model.scale = nn.Linear(1, 1), nn.Parameter(lib.ones(1))
    model.later, model.body = nn.Parameter(lib.ones(1)), nn.Linear(1, 1, bias=False)
    model.count = lib.zeros(1)
    model.by_name = nn.ParameterDict({"b": nn.Parameter(lib.ones(1)), "a": lib.ones(1)})
    registries = [list(own) for own in (model._parameters, model._buffers, model._modules)]
    return names(model.named_parameters()), list(model.state_dict()), registries


@same_as_pytorch
def test_overridden_methods_are_called(lib, nn):
    calls = []

    class Spy(nn.Linear):
        def register_parameter(self, name, param):
            calls.append(("register", name))
            super().register_parameter(name, param)

        def _apply(self, fn):
            self.plain = fn(lib.ones(1))
            return super()._apply(fn)

        def state_dict(self, *args, **kwargs):
            calls.append(("state_dict", args, sorted(kwargs)))
            return super().state_dict(*args, **kwargs)

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "old"] = destination.pop(prefix + "bias")

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            state[prefix + "bias"] = state.pop(prefix + "old")
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            calls.append(("loaded", prefix, metadata, self.bias.tolist()))

        def get_extra_state(self):
            return {"steps": 3}

        def set_extra_state(self, state):
            calls.append(("extra", state))

    model = nn.Sequential(nn.ReLU(), Spy(2, 1))
    calls[:] = [call for call in calls if call == ("register", "weight")]
    state = model.double().state_dict()
    state["1.old"] = lib.full((1,), 7.0)
    model.load_state_dict(state)
    return calls, list(state), dict(state._metadata), model[1].plain.dtype == lib.float64


@same_as_pytorch
def test_state_dict_hooks(lib, nn):
    calls, model = [], nn.Sequential(nn.Linear(1, 1))

    def drop_bias(module, state, prefix, metadata):
        del state[prefix + "bias"]

    def forgive(module, keys):
        calls.append(list(keys.missing_keys))
        keys.missing_keys.clear()

    model[0].register_state_dict_pre_hook(lambda module, *rest: calls.append(rest))
    model[0].register_state_dict_post_hook(drop_bias)
    model._register_state_dict_hook(lambda m, state, *_: OrderedDict(state, note=1))
    model._register_load_state_dict_pre_hook(lambda state, *_: state.pop("note"))
    model[0].register_load_state_dict_pre_hook(lambda m, state, *_: calls.append(list(state)))
    model.register_load_state_dict_post_hook(forgive)
    state = model.state_dict()
    return tuple(model.load_state_dict(state)), list(state), calls


@same_as_pytorch
def test_loading_reports_and_assigns(lib, nn):
    model, value = nn.Sequential(nn.Linear(1, 1, bias=False)), lib.ones(1, 1, dtype=lib.float64)
    before = model[0].weight
    state = {"0.weight": value, "0.bias": value, "1.weight": value, "0.weight.x": value}
    report = model.load_state_dict(state, strict=False, assign=True)
    weight = model[0].weight
    return sorted(report[1]), weight is before, weight.data_ptr() == value.data_ptr()


@same_as_pytorch
def test_registries_can_be_edited(lib, nn):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    step, seen = (nf.compile(model) if lib is nf else model), []
    for edit in (
        lambda: model[0]._parameters.update(weight=nn.Parameter(lib.full((1, 1), 2.0))),
        lambda: model.register_forward_hook(lambda module, args, y: y * 3),
        lambda: model._modules.setdefault("1", nn.Hardtanh()),
        lambda: model._forward_hooks.clear(),
        lambda: setattr(model, "_modules", dict(list(model._modules.items())[:1])),
        lambda: model._modules.update(more=nn.Hardtanh(0, 0.5)),
    ):
        edit()
        seen.append(step(lib.ones(1)).item())
    return seen


@same_as_pytorch
def test_mixins_slices_and_missing_methods(lib, nn):
    class Mixin:
        def __init__(self, needed):
            self.needed = needed

    class Net(nn.Module, Mixin):
        def __init__(self):
            super().__init__()
            self._computed = self._persistent = self._hooks = self._add = 1

    class Doubled(nn.Sequential):
        def forward(self, x):
            return 2 * super().forward(x)

    first = Doubled(nn.ReLU(), nn.Tanh())[:1](lib.ones(1)).item()
    return list(Net().state_dict()), hasattr(nn.ModuleList(), "forward"), first


def test_module_has_no_private_name_of_its_own():
    for kind in "Module Sequential ModuleList ModuleDict ParameterList ParameterDict".split():
        ours, theirs = (set(dir(getattr(lib, kind)())) for lib in (nn, torch.nn))
        assert not {name for name in ours - theirs if name[0] == "_" and name[:2] != "__"}


def test_a_failed_load_undoes_what_a_subclass_has_loaded():
    class Counting(nn.Linear):
        steps = 0

        def get_extra_state(self):
            return self.steps

        def set_extra_state(self, state):
            self.steps = state

    model = nn.Sequential(Counting(2, 2), nn.Linear(2, 2))
    before, weight = model.state_dict(copy=True), model[0].weight
    bad = {key: value + 1 for key, value in before.items()} | {"1.bias": nf.ones(5)}
    for assign in False, True:
        with pytest.raises(ValueError, match=r"size mismatch for 1\.bias"):
            model.load_state_dict(bad, assign=assign)
        assert model[0].steps == 0 and model[0].weight is weight
        assert nf.equal(weight, before["0.weight"])


def test_what_cannot_be_a_member_is_refused():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Hasty()
    model = nn.Sequential(nn.ReLU())
    with pytest.raises(KeyError, match="is taken"):
        model.register_buffer("training", nf.ones(1))
    with pytest.raises(TypeError, match="must be a Module"):
        setattr(model, "0", abs)
    for use in (
        lambda: setattr(model, "layer", torch.nn.ReLU()),
        lambda: setattr(model, "weight", torch.nn.Parameter(torch.ones(1))),
        lambda: model.append(torch.nn.ReLU()),
        lambda: nf.ones(1) + torch.ones(1),
        lambda: torch.ones(1) * nf.ones(1),
        lambda: torch.sum(nf.ones(1)),
        lambda: nn.Linear(1, 1)(torch.ones(1)),
    ):
        with pytest.raises(TypeError, match="It is PyTorch's"):
            use()


def hiding_a_teacher():
    student, teacher = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).eval()
    student.hidden = {}
    student.hidden["teachers"] = [teacher]
    return student, teacher


def test_a_plain_container_hides_its_modules():
    (student, teacher), x = hiding_a_teacher(), nf.randn(3, 2)
    before = teacher(x)
    student.apply(lambda module: module.reset_parameters()).train().double()
    assert list(student.state_dict()) == ["weight", "bias"]
    assert not teacher.training and nf.equal(teacher(x), before)


def test_a_gradient_that_nothing_applies_earns_one_warning():
    (student, teacher), x = hiding_a_teacher(), nf.randn(3, 2)
    with warnings.catch_warnings(action="error"):
        student(teacher(x).detach()).sum().backward()
    with pytest.warns(UserWarning, match=r"Linear\.hidden is a plain .* nn.ModuleList") as caught:
        for _ in range(2):
            student(teacher(x)).sum().backward()
    assert len(caught) == 1


def test_hidden_parameters_with_an_optimizer_or_a_home_earn_none():
    student, teacher = hiding_a_teacher()
    optimizer, whole = optim.SGD(teacher.parameters(), lr=0.1), nn.Sequential(student)
    student.owner, student.again = (whole,), [student.weight]
    with warnings.catch_warnings(action="error"):
        whole(teacher(nf.randn(3, 2))).sum().backward()
        optimizer.step()


def test_a_failed_hasattr_searches_for_no_near_name(monkeypatch):
    monkeypatch.setattr("difflib.get_close_matches", None)
    assert not any(hasattr(owner, "absent") for owner in (nf, nn, nf.ones(1), nn.ReLU()))
    assert nf.as_tensor(x := nf.ones(1)) is x
    monkeypatch.undo()
    error = missing.MissingNameError("Tensor", "reshap", ["reshape"].__iter__)
    assert "nearest that it has: reshape" in str(pickle.loads(pickle.dumps(error)))


def test_a_model_that_the_first_release_pickled_opens():
    stored = pickle.loads((FIXTURES / "modules-1.pkl").read_bytes())
    for model in stored["model"], copy.deepcopy(stored["model"]):
        assert sorted(model.state_dict()) == sorted(stored["keys"])
        nf.testing.assert_close(model.image(stored["x"])[0].detach(), stored["y"])
        assert model.hooked(0) is True and names(model.hooked.named_buffers()) == ["scratch"]
        assert len(model.scales) == 1 and not model.image[1].training
