"""Hooks on modules."""

import copy

import pytest
import torch

import nnframe as nf
from nnframe import nn


def plain(value):
    if isinstance(value, tuple):
        return [plain(x) for x in value]
    return [round(x, 4) for x in value.flatten().tolist()] if hasattr(value, "tolist") else value


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("needs_grad", [True, False])
def test_hooks_see_and_replace_what_pytorchs_do(needs_grad):
    def run(m):
        class Pair(m.nn.Module):
            def __init__(self):
                super().__init__()
                self.w = m.nn.Parameter(m.tensor([2.0, 3.0]))

            def forward(self, a, count, b, scale=1):
                return a * self.w * count * scale, b + self.w

        def note(name, change=lambda *args: None):
            return lambda module, *args: log.append((name, plain(args))) or change(*args)

        log, layer = [], Pair()
        layer.register_forward_pre_hook(note("pre", lambda args: (args[0] + 1, *args[1:])))
        layer.register_forward_pre_hook(
            note("kwargs", lambda args, kwargs: (args, {"scale": 2})), with_kwargs=True
        )
        layer.register_forward_hook(note("post", lambda args, out: (out[0] * 2, out[1])))
        layer.register_forward_hook(note("first"), prepend=True)
        layer.register_forward_hook(note("removed")).remove()
        layer.register_full_backward_pre_hook(note("enter", lambda g: (g[0] * 5, g[1])))
        halve = note("leave", lambda g, _: (g[0] / 2, None, g[2]) if needs_grad else None)
        layer.register_full_backward_hook(halve)
        a, b = (m.tensor([1.0, x], requires_grad=needs_grad) for x in (4, 5))
        y, z = layer(a, 3, b)
        (y * z).sum().backward()
        return log, plain((a.grad, b.grad, layer.w.grad))

    assert run(nf) == run(torch)


def test_a_backward_hook_works_on_a_layer_that_writes_in_place(device):
    relu, seen = nn.ReLU(inplace=True), []
    relu.register_full_backward_hook(lambda _, ins, outs: seen.extend(plain(ins + outs)))
    x = nf.tensor([-1.0, 2.0], device=device, requires_grad=True)
    (relu(x * 3) * 2).sum().backward()
    assert seen == [[0, 2], [2, 2]] and x.grad.tolist() == [0, 6]


def test_a_compiled_model_follows_its_hooks(device):
    model, x = nn.Sequential(nn.Identity(), nn.ReLU()).to(device), nf.ones(1, device=device)
    compiled, features = nf.compile(model), {}
    assert compiled(x) == 1
    with model[0].register_forward_hook(lambda module, args, output: output * 2):
        assert compiled(x) == 2

        @model[1].register_forward_hook
        def keep(module, args, output):
            features["relu"] = output

        for value in (3, 4):
            compiled(x * value)
            assert features["relu"] == 2 * value
    assert compiled(x) == 1


def test_copies_errors_and_always_call():
    layer, calls = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *args: calls.append(args), always_call=True)
    twin = copy.deepcopy(layer)
    with pytest.raises(ValueError, match="in_features"):
        twin(nf.ones(3))
    assert calls[0][0] is twin and calls[0][2] is None
    layer.register_full_backward_hook(lambda module, ins, outs: ins * 2)
    with pytest.raises(RuntimeError, match="got 1 gradients and returned 2"):
        layer(nf.ones(2, requires_grad=True)).sum().backward()
    with pytest.raises(TypeError, match="must be callable"):
        layer.register_forward_hook(3)
