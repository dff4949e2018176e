import copy

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn, optim

OPTIONS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "dampening": 0.3, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True, "eps": 0.01}),
    ("AdamW", {"maximize": True, "weight_decay": 0.3}),
]
SHAPES = [(), (7,), (3, 50), (0,), (2, 3, 2, 2)]


def make(m, name, options, **where):
    rng = np.random.default_rng(0)
    params = [m.tensor(rng.standard_normal(s), **where).requires_grad_() for s in SHAPES]
    groups = [{"params": params[:3]}, {"params": params[3:], "lr": 0.02}]
    return params, getattr(m.optim, name)(groups, lr=0.1, **options)


def train(params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad(set_to_none=step != 4)
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        sum((p * (step + 1)).sin().sum() for p in params if step % 2 or p.ndim != 1).backward()
        optimizer.step()
    return np.concatenate([np.ravel(p.tolist()) for p in params])


@pytest.mark.parametrize(("name", "options"), OPTIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)])
def test_steps_follow_pytorch(name, options, dtype, tolerance, backend):
    """With a changing rate, and a parameter that only gets a gradient at every other step."""
    ours = train(*make(nf, name, options, dtype=getattr(nf, dtype), device=backend), range(6))
    theirs = train(*make(torch, name, options, dtype=getattr(torch, dtype)), range(6))
    np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_state_carries_over(name, options, device):
    params, optimizer = make(nf, name, options, device=device)
    train(params, optimizer, range(3))
    twins = copy.deepcopy(params)
    resumed = getattr(optim, name)([{"params": twins[:3]}, {"params": twins[3:]}])
    resumed.load_state_dict(optimizer.state_dict())
    assert (train(twins, resumed, (5, 6)) == train(params, optimizer, (5, 6))).all()


def test_state_of_another_model_is_refused():
    small, large = (optim.Adam(nn.Linear(n, n).parameters()) for n in (2, 3))
    small.step(lambda: sum(p.sum() for p in small.param_groups[0]["params"]).backward())
    with pytest.raises(ValueError, match=r"exp_avg is \(2, 2\), but its parameter is \(3, 3\)"):
        large.load_state_dict(small.state_dict())
    assert not large.state


def test_a_users_own_optimizer():
    class Sign(optim.Optimizer):
        @nf.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    p.add_(p.grad.sign(), alpha=-group["lr"])

    x = nf.tensor([1.0, -1.0], requires_grad=True)
    (x * x).sum().backward()
    Sign([x], {"lr": 0.25}).step()
    assert x.tolist() == [0.75, -0.75]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: optim.SGD([]), "no parameters"),
        (lambda x: optim.SGD(x), r"\[tensor\]"),
        (lambda x: optim.SGD([x * 2]), "leaf"),
        (lambda x: optim.SGD([x], lr=-1), "lr must not be negative"),
        (lambda x: optim.SGD([x], nesterov=True), "momentum"),
        (lambda x: optim.SGD([{"params": x}, {"params": x}]), "more than one"),
        (lambda x: optim.Adam([x], betas=(0.9, 1)), "betas"),
        (lambda x: optim.Adam([x], differentiable=True), "differentiable"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(nf.ones(1, requires_grad=True))


@pytest.mark.parametrize("order", [1, 2, float("inf")])
@pytest.mark.parametrize("limit", [0.5, 1e3])
def test_clipping_follows_pytorch(order, limit, backend):
    def clipped(m, **where):
        params = [p for p in make(m, "SGD", {}, **where)[0] if p.numel()]
        sum((p**3).sum() for p in params).backward()
        total = m.nn.utils.clip_grad_norm_(params, limit, order)
        m.nn.utils.clip_grad_value_(params[1], 0.01)
        return np.concatenate([np.ravel(x.tolist()) for x in (total, *(p.grad for p in params))])

    np.testing.assert_allclose(clipped(nf, device=backend), clipped(torch), rtol=1e-10)
