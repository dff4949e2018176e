"""Optimizers and gradient clipping follow PyTorch's, eager and compiled."""

import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import nn, optim

OPTIONS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "dampening": 0.3, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True, "eps": 0.01}),
    ("AdamW", {"maximize": True, "weight_decay": 0.3}),
    ("Adamax", {"betas": (0.5, 0.6), "weight_decay": 0.1, "eps": 0.01}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"betas": (0.5, 0.95), "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.7, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.3, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.6, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
]
SHAPES = [(), (7,), (3, 50), (0,), (2, 3, 2, 2)]


def make(m, name, options, **where):
    rng = np.random.default_rng(0)
    params = [m.tensor(rng.standard_normal(s), **where).requires_grad_() for s in SHAPES]
    groups = [{"params": params[:3]}, {"params": params[3:], "lr": 0.02}]
    return params, getattr(m.optim, name)(groups, lr=0.1, **options)


def flat(params):
    return np.concatenate([np.ravel(p.tolist()) for p in params])


def train(params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad(set_to_none=step != 4)
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        sum((p * (step + 1)).sin().sum() for p in params if step % 2 or p.ndim != 1).backward()
        optimizer.step()
    return flat(params)


def descend(params, optimizer, steps, wrap=lambda step: step, slowing=True):
    """The same function at each step, as a closure, so that `wrap` can compile it."""

    def closure():
        optimizer.zero_grad()
        loss = sum((p * 2).sin().sum() for p in params)
        loss.backward()
        return loss

    step = wrap(lambda: optimizer.step(closure))
    for _ in range(steps):
        optimizer.param_groups[0]["lr"] *= 0.9 if slowing else 1
        loss = step()
    return flat([loss, *params])


def through_a_file(state):
    nf.save(state, file := io.BytesIO())
    file.seek(0)
    return nf.load(file)


@pytest.mark.parametrize(("name", "options"), OPTIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)])
def test_steps_follow_pytorch(name, options, dtype, tolerance, backend):
    """With a changing rate, and a parameter that only gets a gradient at every other step."""
    ours = train(*make(nf, name, options, dtype=getattr(nf, dtype), device=backend), range(6))
    theirs = train(*make(torch, name, options, dtype=getattr(torch, dtype)), range(6))
    np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_compiled_steps_follow_pytorch(name, options, device):
    """Nine, as RAdam changes its formula at the sixth, and eight traces would give a warning."""
    ours = descend(*make(nf, name, options, device=device), 9, nf.compile)
    np.testing.assert_allclose(ours, descend(*make(torch, name, options), 9), atol=1e-10)


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_pytorchs_state_loads(name, options, device):
    theirs, ours = make(torch, name, options), make(nf, name, options, device=device)
    descend(*theirs, 2)
    for p, value in zip(ours[0], theirs[0]):
        p.data.copy_(nf.as_tensor(value.detach()))
    torch.save(theirs[1].state_dict(), file := io.BytesIO())
    file.seek(0)
    ours[1].load_state_dict(nf.load(file))
    np.testing.assert_allclose(descend(*ours, 2), descend(*theirs, 2), atol=1e-7)


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_state_carries_over(name, options, device):
    params, optimizer = make(nf, name, options, device=device)
    train(params, optimizer, range(3))
    twins = copy.deepcopy(params)
    resumed = getattr(optim, name)([{"params": twins[:3]}, {"params": twins[3:]}])
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    assert (train(twins, resumed, (5, 6)) == train(params, optimizer, (5, 6))).all()


def stepped(name, shape=(3, 3), count=1):
    params = [nf.ones(shape, requires_grad=True) for _ in range(count)]
    descend(params, optimizer := getattr(optim, name)(params, lr=0.1), 1)
    return params, optimizer


def edited(state, **options):
    return state | {"param_groups": [state["param_groups"][0] | options]}


@pytest.mark.parametrize(
    ("name", "wrong", "words"),
    [
        ("Adam", lambda: stepped("Adam", (2, 2)), r"exp_avg is \(2, 2\), but .* is \(3, 3\)"),
        ("RMSprop", lambda: stepped("RMSprop", (1, 3)), r"square_avg is \(1, 3\)"),
        ("Adagrad", lambda: stepped("Adagrad", (9,)), r"sum is \(9,\)"),
        ("LBFGS", lambda: stepped("LBFGS", (2, 2)), r"\(4,\), but the parameters have 9"),
        ("Muon", lambda: stepped("Muon", count=2), r"hold \[2\] parameters, but these \[1\]"),
        ("SGD", lambda: stepped("Adam"), "lacks momentum, dampening.*another kind"),
        ("Adamax", lambda: stepped("Adam"), "lacks exp_inf"),
        ("Adam", lambda: nn.Linear(3, 3).state_dict(), "param_groups.*weight"),
        ("Adam", lambda: "optimizer.pt", "but got 'optimizer.pt'"),
        ("Adam", lambda: stepped("Adam")[1].state_dict() | {"state": {7: {}}}, "parameter 7"),
        ("Adam", lambda: {"state": {}, "param_groups": [{"lr": 1}]}, r"hold \[0\] parameters"),
        ("Adadelta", lambda: edited(stepped("Adadelta")[1].state_dict(), rho=3), "rho"),
    ],
)
def test_a_wrong_state_leaves_the_optimizer_as_it_was(name, wrong, words):
    state, ours = wrong(), stepped(name)
    with pytest.raises(ValueError, match=words):
        ours[1].load_state_dict(state[1].state_dict() if isinstance(state, tuple) else state)
    assert (descend(*ours, 1) == descend(*stepped(name), 1)).all()


def test_adamw_stays_decoupled_with_adams_state():
    optimizer = stepped("AdamW")[1]
    optimizer.load_state_dict(stepped("Adam")[1].state_dict())
    assert optimizer.param_groups[0]["decoupled_weight_decay"]


@pytest.mark.parametrize(
    "name", ["Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta", "Muon"]
)
def test_a_zero_gradient_leaves_float16_alone(name, device):
    x = nf.ones(2, 2, dtype=nf.float16, device=device, requires_grad=True)
    getattr(optim, name)([x], weight_decay=0).step((x * 0).sum().backward)
    assert (x == 1).all()


def matrices(m, options, **where):
    rng = np.random.default_rng(0)
    values = [rng.standard_normal(s, np.float32) for s in ((12, 5), (4, 9), (1, 1))]
    params = [m.tensor(x, **where).requires_grad_() for x in values]
    return params, m.optim.Muon(params, lr=0.05, **options)


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nesterov": False, "momentum": 0.5, "weight_decay": 1, "adjust_lr_fn": "match_rms_adamw"},
        {"ns_steps": 2, "ns_coefficients": (1.5, -0.5, 0)},
    ],
)
def test_muon_follows_pytorch(options, wrap, device):
    """To 3% of the way that it goes, as both round their products to bfloat16."""
    start = flat(matrices(torch, options)[0])
    ours = descend(*matrices(nf, options, device=device), 3, wrap)[1:]
    theirs = descend(*matrices(torch, options), 3)[1:]
    assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs - start)


def test_a_replay_sees_muons_number_of_steps():
    def run(wrap):
        params, optimizer = matrices(nf, {})
        descend(params, optimizer, 1)
        step = wrap(optimizer.step)
        for optimizer.param_groups[0]["ns_steps"] in (3, 1):
            step()
        return flat(params)

    np.testing.assert_allclose(run(nf.compile), run(lambda step: step), atol=1e-3)


def valley(m, start, options, wrap=lambda closure: closure, **where):
    """Rosenbrock's function, with a parameter that it does not use."""
    params = [m.tensor(np.array(x, float), **where).requires_grad_() for x in (start, [[1, 2]])]
    optimizer, x = m.optim.LBFGS(params, **options), params[0]

    def closure():
        optimizer.zero_grad()
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return params, optimizer, wrap(closure)


def minimized(params, optimizer, closure):
    losses = [optimizer.step(closure) for _ in range(2)]
    state = optimizer.state[params[0]]
    return [*flat([*losses, *params]), state["func_evals"], state["n_iter"]]


@settings(max_examples=25)
@given(
    start=st.lists(st.floats(-2, 2), min_size=2, max_size=4),
    options=st.sampled_from(
        [
            {"lr": 0.1, "max_iter": 4},
            {"lr": 0.5, "max_iter": 1},
            {"max_iter": 6, "history_size": 2, "line_search_fn": "strong_wolfe"},
            {"lr": 30, "max_iter": 3, "max_eval": 20, "line_search_fn": "strong_wolfe"},
            {"lr": 1e-3, "max_iter": 3, "max_eval": 9, "line_search_fn": "strong_wolfe"},
        ]
    ),
)
def test_lbfgs_follows_pytorch(start, options, device):
    ours = minimized(*valley(nf, start, options, device=device))
    np.testing.assert_allclose(ours, minimized(*valley(torch, start, options)), 1e-6, 1e-7)


def test_lbfgs_finds_the_minimum_with_a_compiled_closure(device):
    options = {"max_iter": 50, "line_search_fn": "strong_wolfe"}
    params, optimizer, closure = valley(nf, [-1, 2, 0], options, nf.compile, device=device)
    optimizer.step(closure)
    np.testing.assert_allclose(params[0].tolist(), 1, atol=1e-4)


def test_lbfgs_backs_away_from_a_loss_that_is_nan():
    x = nf.tensor([3.0], requires_grad=True)
    optimizer = optim.LBFGS([x], lr=100, line_search_fn="strong_wolfe", max_eval=200)

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


def test_an_interrupted_lbfgs_step_is_undone():
    broken, whole = (valley(nf, [-1, 2], {"max_iter": 5, "lr": 0.1}) for _ in range(2))
    assert minimized(*broken) == minimized(*whole)
    calls = iter([broken[2]] * 3)
    with pytest.raises(StopIteration):
        broken[1].step(lambda: next(calls)())
    assert minimized(*broken) == minimized(*whole)


@pytest.mark.parametrize(
    "setup",
    [
        lambda device: matrices(nf, {}, device=device),
        lambda device: valley(nf, [-1, 2], {"max_iter": 3, "lr": 0.1}, device=device)[:2],
        lambda device: lion(nf, device=device),
    ],
    ids=["Muon", "LBFGS", "Lion"],
)
def test_other_state_carries_over(setup, device):
    (params, optimizer), (twins, resumed) = setup(device), setup(device)
    descend(params, optimizer, 2)
    for twin, p in zip(twins, params):
        twin.data.copy_(p.data)
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    assert (descend(twins, resumed, 2) == descend(params, optimizer, 2)).all()


def lion(m, count=2, lr=0.01, **where):
    """An optimizer as PyTorch's users write them. It also rebinds state, of its own shape."""

    class Lion(m.optim.Optimizer):
        def __init__(self, params, lr, betas=(0.9, 0.99)):
            super().__init__(params, {"lr": lr, "betas": betas})

        @m.no_grad()
        def step(self, closure=None):
            with m.enable_grad():
                loss = closure()
            for group in self.param_groups:
                beta1, beta2 = group["betas"]
                for p in filter(lambda p: p.grad is not None, group["params"]):
                    state = self.state[p]
                    if len(state) == 0:
                        state["exp_avg"] = m.zeros_like(p, memory_format=m.preserve_format)
                        state["gram"] = p.new_ones(len(p), len(p))
                    state["gram"] = state["gram"] + p.grad @ p.grad.T
                    update = state["exp_avg"].clone().mul_(beta1).add(p.grad, alpha=1 - beta1)
                    p.data.add_(update.sign_() / state["gram"].mean(), alpha=-group["lr"])
                    state["exp_avg"].mul_(beta2).add_(p.grad, alpha=1 - beta2)
            return loss

    values = np.random.default_rng(0).standard_normal((count, 2, 3))
    params = [m.tensor(x, **where).requires_grad_() for x in values]
    return params, Lion(params, lr)


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile], ids=["eager", "compiled"])
def test_a_users_own_optimizer_follows_pytorch(wrap, device):
    ours = descend(*lion(nf, device=device), 4, wrap)
    np.testing.assert_allclose(ours, descend(*lion(torch), 4), atol=1e-12)


def test_a_users_counter_is_not_frozen_where_the_library_calls_step():
    """Only the Trainer names this optimizer. It is also a wrapper, with no state of its own."""

    class Slowing(optim.Optimizer):
        def __init__(self, inner):
            self.inner, self.param_groups, self.count = inner, inner.param_groups, 0

        def step(self):
            self.count += 1
            self.param_groups[0]["params"][0].grad.div_(self.count)
            self.inner.step()

    model = nn.Linear(1, 1, bias=False).apply(lambda layer: nn.init.zeros_(layer.weight))
    trainer = nf.Trainer(model, lambda y, _: y.sum(), Slowing(optim.SGD(model.parameters(), 6)))
    trainer.fit([(nf.ones(1, 1), nf.ones(1))] * 3, 1)
    assert model.weight.item() == pytest.approx(-11)


def test_all_of_a_users_state_is_followed():
    """Of other containers, only the first 64 entries are."""
    ours = descend(*lion(nf, 66), 3, nf.compile, slowing=False)
    np.testing.assert_allclose(ours, descend(*lion(torch, 66), 3, slowing=False), atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_a_users_rate_in_a_tensor_needs_no_new_trace():
    ours = descend(*lion(nf, lr=nf.tensor(0.01, dtype=nf.float64)), 12, nf.compile)
    np.testing.assert_allclose(ours, descend(*lion(torch), 12), atol=1e-12)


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
        (lambda x: optim.RMSprop([x], alpha=-1), "alpha must not be negative"),
        (lambda x: optim.Adadelta([x], rho=2), "rho must be from 0 to 1"),
        (lambda x: optim.Muon([x]), r"matrices, but a parameter is \(1,\)"),
        (lambda x: optim.Muon([x], adjust_lr_fn="rms"), "match_rms_adamw"),
        (lambda x: optim.Muon([x], ns_steps=2.5), "ns_steps"),
        (lambda x: optim.LBFGS([x], line_search_fn="wolfe"), "strong_wolfe"),
        (lambda x: optim.LBFGS([{"params": x}, {"params": x.detach()}]), "one group"),
        (lambda x: optim.LBFGS([x]).step(), "needs a closure"),
        (lambda x: optim.LBFGS([x]).step(x.backward), "returned None"),
        (lambda x: optim.Optimizer([x], {"lr": optim.optimizer.required}), "needs lr"),
        (lambda x: optim.Adam([x], differentiable=True), "differentiable"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(nf.ones(1, requires_grad=True))


@pytest.mark.parametrize("order", [0, 1, 2, float("inf")])
@pytest.mark.parametrize("limit", [0.5, 1e3])
def test_clipping_follows_pytorch(order, limit, backend):
    def clipped(m, **where):
        params = [p for p in make(m, "SGD", {}, **where)[0] if p.numel()]
        sum((p**3).sum() for p in params).backward()
        total = m.nn.utils.clip_grad_norm_(params, limit, order)
        m.nn.utils.clip_grad_value_(params[1], 0.01)
        return flat([total, *(p.grad for p in params)])

    np.testing.assert_allclose(clipped(nf, device=backend), clipped(torch), rtol=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda o, a, b: o.SGD([a], foreach=True, fused=True),
        lambda o, a, b: o.AdamW([a], foreach=True, fused=True),
        lambda o, a, b: o.Adagrad([a], foreach=True, fused=True),
        lambda o, a, b: o.Adam([a], betas=(0, 0.5)),
        lambda o, a, b: o.SparseAdam([a], lr=0),
        lambda o, a, b: o.SparseAdam([a], eps=0),
        lambda o, a, b: o.SGD([("a", a), b]),
        lambda o, a, b: o.SGD([{"params": [("a", a)]}, {"params": [b]}]),
        lambda o, a, b: o.SGD([{"params": [a]}, b]),
        lambda o, a, b: o.lr_scheduler.StepLR(o.SGD([a]), 1, last_epoch=3),
    ],
)
def test_what_pytorch_refuses_is_refused(call):
    def error(m):
        with pytest.raises((RuntimeError, ValueError, TypeError, KeyError)) as caught:
            call(m.optim, *(m.zeros(1, requires_grad=True) for _ in range(2)))
        return caught.value

    assert isinstance(ours := error(nf), type(error(torch))) and isinstance(ours, nf.errors.Error)


def test_a_group_keeps_the_names_of_its_parameters():
    optimizer = optim.SGD(nf.nn.Linear(1, 1).named_parameters())
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]


def test_dampening_that_is_turned_on_acts_at_once(maybe_compile, device):
    w = nf.zeros((), device=device, requires_grad=True)
    w.grad, optimizer = nf.ones_like(w), optim.SGD([w], 1, momentum=0.5)
    step = maybe_compile(lambda: optimizer.step())
    step()
    optimizer.param_groups[0]["dampening"] = 0.75
    step()
    assert w.item() == -1 - (0.5 + 0.25)


@pytest.mark.parametrize("name", ["SGD", "Adamax", "RMSprop"])
def test_adamws_groups_serve_another_optimizer(name):
    def stepped(m):
        w = m.ones(())
        w.grad, groups = -m.ones(()), m.optim.AdamW([w], 0.1, weight_decay=0.5).param_groups
        getattr(m.optim, name)(groups).step()
        return w.item()

    assert stepped(nf) == pytest.approx(stepped(torch))


@pytest.mark.parametrize("dtypes", ["float16", "bfloat16", "float16 bfloat16", "float16 float64"])
def test_the_clipped_norm_has_pytorchs_dtype_and_clipping_does_not_overflow(dtypes):
    def clipped(m, value):
        params = [m.zeros(4, dtype=getattr(m, name), requires_grad=True) for name in dtypes.split()]
        for p in params:
            p.grad = m.full_like(p, value)
        total = m.nn.utils.clip_grad_norm_(params, 1.0)
        return str(total.dtype).split(".")[1], total.item(), params[0].grad.tolist()

    ours, theirs = clipped(nf, 2.0), clipped(torch, 2.0)
    assert ours[0] == theirs[0] and ours[1] == pytest.approx(theirs[1])
    assert clipped(nf, 2.0**15)[2] == ours[2] == theirs[2]
