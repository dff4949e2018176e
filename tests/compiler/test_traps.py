"""Each way in which a replay could silently differ from eager mode: it does not, or it raises."""

import collections
import copy
import dataclasses
import pickle
import random
import threading
import warnings
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.errors import TraceError

SCALE = 1.0


def traces(compiled):
    return len(compiled._used)


def test_nested_arguments_and_results(device):
    Pair = namedtuple("Pair", "a b")

    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: object

    @nf.compile
    def f(batch, *, more):
        return {"sum": Pair(batch.x + more["y"][0], more["y"][1]), "given": [batch.x]}

    for value in (1, 2):
        x = nf.full((1,), value, device=device)
        result = f(Batch(x), more={"y": (x * 10, "text")})
        assert (result["sum"].a.item(), result["sum"].b) == (11 * value, "text")
        assert result["given"][0].data_ptr() == x.data_ptr()
    assert traces(f) == 1
    (loop := []).append(loop)
    with pytest.raises(ValueError, match="nested 32 deep"):
        f(loop)


def test_numbers_of_equal_value_but_other_type():
    f = nf.compile(lambda x, n: x * n)
    assert [f(nf.tensor(2), n).dtype for n in (1, 1.0)] == [nf.int64, nf.float32]


def test_changed_python_values_are_seen():
    global SCALE
    shift, config, table = 0.0, SimpleNamespace(inner=SimpleNamespace(gain=1.0)), {"k": [1.0]}

    class Helper:
        power = 1

        def apply(self, x):
            return x**self.power * SCALE

    helper = Helper()
    f = nf.compile(lambda x: (helper.apply(x) + shift) * config.inner.gain * table["k"][0])
    x, seen = nf.tensor(2.0), []
    seen.append(f(x).item())
    shift = 1.0
    seen.append(f(x).item())
    config.inner.gain = 2.0
    seen.append(f(x).item())
    table["k"][0] = 10.0
    seen.append(f(x).item())
    Helper.power = 2
    seen.append(f(x).item())
    SCALE = 2.0
    seen.append(f(x).item())
    SCALE = 1.0
    assert seen == [2, 3, 6, 60, 100, 180]


def test_changed_modules_are_seen(device):
    model = nn.Sequential(nn.Linear(1, 1), nn.LeakyReLU(0.5)).to(device)
    model.load_state_dict({"0.weight": nf.ones(1, 1), "0.bias": nf.zeros(1)})
    f, x = nf.compile(lambda x: model(x)), -nf.ones(1, device=device)
    seen = [f(x).item()]
    model[1].negative_slope = 0.25
    seen.append(f(x).item())
    model[0].weight.data = nf.full((1, 1), 8.0, device=device)
    seen.append(f(x).item())
    model[1] = nn.Identity()
    seen.append(f(x).item())
    assert seen == [-0.5, -0.25, -2, -8]


def test_what_cannot_be_guarded_is_found_by_checking():
    holder = SimpleNamespace(gain=2.0)

    @nf.compile(check=True)
    def f(x):
        y = x + nf.tensor([1.0])
        return y * vars(globals()["HIDDEN"])["gain"]

    globals()["HIDDEN"] = holder
    assert [f(nf.ones(1)).item() for _ in range(2)] == [4, 4]
    holder.gain = 3.0
    with pytest.raises(
        TraceError,
        match=rf"first differs at .*traps.py:{f.__wrapped__.__code__.co_firstlineno + 3}",
    ):
        f(nf.ones(1))


def test_a_schedule_inside_raises_and_is_undone():
    x = nf.zeros((), requires_grad=True)
    optimizer = optim.SGD([x], lr=0.1)

    class Halving:
        def __init__(self):
            self.optimizer, self.steps = optimizer, 0

        def step(self):
            self.steps += 1
            for group in self.optimizer.param_groups:
                group["lr"] /= 2

    schedule = Halving()

    @nf.compile
    def step():
        x.backward()
        optimizer.step()
        schedule.step()

    with pytest.raises(TraceError, match=r"changes self\.steps.*outside the function"):
        step()
    assert (x.item(), x.grad, schedule.steps, optimizer.param_groups[0]["lr"]) == (0, None, 0, 0.1)


def test_collecting_inside_raises():
    losses = []
    with pytest.raises(TraceError, match="changes losses"):
        nf.compile(lambda x: losses.append(x * 2))(nf.ones(1))
    assert losses == []


def test_tensors_carried_between_calls(device):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.state = nn.LSTM(2, 3), None

        def forward(self, x):
            y, (h, c) = self.lstm(x, self.state)
            self.state = h.detach(), c.detach()
            return y.sum()

    model, x, results = Stateful().to(device), nf.randn(4, 1, 2, device=device), []
    for run in (lambda f: f, nf.compile):
        model.state, total = None, nf.zeros((), device=device)

        @run
        def step(x):
            nonlocal total
            total = total + model(x).detach()

        for i in range(6):
            model.state = None if i == 4 else model.state
            step(x)
        results.append([total.item(), *model.state[0].flatten().tolist()])
    assert results[1] == pytest.approx(results[0], abs=1e-5)
    assert traces(step) == 2


def test_a_swapped_tensor_becomes_an_input():
    f = nf.compile(lambda: batch * 2)
    for i in range(20):
        batch = nf.tensor(i)
        assert f().item() == 2 * i
    assert traces(f) == 2


def test_modes_and_freezing_inside():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1))

    @nf.compile
    def evaluate(x):
        model.eval()
        model.requires_grad_(False)
        return model(x)

    for _ in range(3):
        model.train().requires_grad_()
        assert evaluate(nf.ones(2)).any()
        assert not model[1].training
        assert not model[0].bias.requires_grad
    assert traces(evaluate) == 1


def test_gradients_of_arguments(device):
    f = nf.compile(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0):
        x = nf.tensor([value], device=device, requires_grad=True)
        f(x)
        f(x)
        assert x.grad.item() == 4 * value
    with pytest.raises(TraceError, match="call backward outside"):
        f(x * 1)


def test_gradients_that_are_kept_stay(device):
    w, kept = nf.ones(3, device=device, requires_grad=True), []

    @nf.compile
    def step(x):
        w.grad = None
        (w * x).sum().backward()

    for i in range(8):
        step(nf.full((3,), float(i), device=device))
        kept.append(w.grad)
    assert [g[0].item() for g in kept] == list(range(8))


def test_updates_written_by_hand():
    w = nf.ones(1, requires_grad=True)

    @nf.compile
    def step():
        (w * w).sum().backward()
        w.data -= 0.25 * w.grad
        w.grad.zero_()

    for _ in range(3):
        step()
    assert w.item() == 0.125
    with pytest.raises(TraceError, match=r"\.data\.copy_"):
        nf.compile(lambda: setattr(w, "data", w.data * 2))()


def test_an_optimizer_that_is_loaded_or_changed(device):
    results = []
    for run in (lambda f: f, nf.compile):
        x = nf.ones(2, device=device, requires_grad=True)
        optimizer = optim.Adam([x], lr=0.1)
        step = run(lambda x=x, o=optimizer: (o.zero_grad(), (x**4).sum().backward(), o.step()))
        step()
        saved = copy.deepcopy(optimizer.state_dict())
        for change in ({"weight_decay": 0.5}, {"weight_decay": 2, "betas": (0.1, 0.2)}):
            optimizer.param_groups[0].update(change)
            step()
        optimizer.load_state_dict(saved)
        step()
        optimizer.state.clear()
        step()
        results.append(x.tolist())
    assert results[1] == pytest.approx(results[0])


def test_a_bad_label_leaves_the_model_unharmed(device):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3)).to(device)
    optimizer = optim.Adam(model.parameters())

    @nf.compile
    def step(x, y):
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        optimizer.step()
        return loss

    x = nf.randn(2, 2, device=device)
    step(x, nf.tensor([0, 1], device=device))
    before = [p.tolist() for p in model.parameters()]
    with pytest.raises(IndexError, match="index 3"):
        step(x, nf.tensor([0, 3], device=device)).item()
    assert [p.tolist() for p in model.parameters()] == before
    assert step(x, nf.tensor([0, 1], device=device)).isfinite()


def test_an_argument_that_is_also_found():
    total = nf.ones(4)
    step = nf.compile(lambda x: (total.add_(1), x.flip(0) + x)[1])
    assert step(nf.ones(4)).tolist() == [2] * 4
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert step(total).tolist() == [6] * 4


@pytest.mark.parametrize(
    "read", [lambda x: x.item(), lambda x: x if x > 0 else -x, lambda x: x[x > 0]]
)
def test_reading_a_value_names_the_line(read):
    with pytest.raises(
        TraceError, match=rf"(?s)read it outside.*traps.py:{read.__code__.co_firstlineno}\."
    ):
        nf.compile(read)(nf.ones(1))


def test_an_escaped_tensor_names_the_line():
    nf.compile(lambda x: globals().update(ESCAPED=x * 2))(nf.ones(1))
    for use in (lambda: globals()["ESCAPED"] + 1, nf.compile(lambda: globals()["ESCAPED"] + 1)):
        with pytest.raises(TraceError, match=r"(?s)Return it from the function.*traps.py:\d+"):
            use()


def test_pythons_random_numbers_warn():
    with pytest.warns(UserWarning, match="random numbers"):
        nf.compile(lambda x: x * random.random())(nf.ones(1))


def test_the_cache_is_bounded_and_retracing_warns():
    f = nf.compile(lambda x: x + 1, cache_size=3)
    with pytest.warns(UserWarning, match=r"argument 0 went from .*float32\[7\].*float32\[8\]"):
        for n in range(1, 12):
            assert f(nf.zeros(n)).sum() == n
    assert traces(f) == 3
    f.clear_cache()
    assert traces(f) == 0

    g = nf.compile(lambda x: x * rate)
    with pytest.warns(UserWarning, match="rate went from 6 to 7"):
        for rate in range(9):
            assert g(nf.ones(())) == rate


def test_a_short_last_batch_does_not_warn():
    f = nf.compile(lambda x: x.sum())
    with warnings.catch_warnings(action="error"):
        assert [f(x).item() for _ in range(9) for x in nf.ones(9).split(4)] == [4, 4, 1] * 9
    assert traces(f) == 2


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 4, 2), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.2))
        self.main, self.extra = nn.Linear(2, 1), nn.Linear(2, 1)

    def forward(self, x):
        y = self.body(x)
        return self.main(y).tanh(), self.extra(y)


def test_a_module_with_backward_outside(backend):
    original, results = TwoHeads().double().to(backend), []
    for run in (lambda f: f, nf.compile):
        model = run(copy.deepcopy(original))
        optimizer = optim.SGD(model.parameters(), 0.1)
        model.main.bias.register_hook(lambda g: g * 2)
        nf.manual_seed(1)
        x = nf.randn(5, 2, 3, dtype=nf.float64, device=backend, requires_grad=True)
        for _ in range(3):
            optimizer.zero_grad()
            (model(x * 2)[0].sum() * model(x)[0].sum()).backward()
            optimizer.step()
        assert model.extra.weight.grad is None
        with nf.no_grad():
            values = [*model.state_dict().values(), x.grad, *model.eval()(x)]
        results.append(nf.cat([value.flatten() for value in values]).tolist())
    assert results[1] == pytest.approx(results[0], abs=1e-9)


def test_a_compiled_module_keeps_its_interface():
    original, x = TwoHeads().eval(), nf.ones(1, 2, 3)
    model = nf.compile(original, mode="max-autotune")
    assert isinstance(model, TwoHeads)
    assert (repr(model), list(model.state_dict())) == (repr(original), list(original.state_dict()))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.main.weight is not original.main.weight
        assert nf.allclose(twin(x)[0], original(x)[0], atol=1e-6)


def test_backward_outside_notices_misuse():
    layer = nf.compile(nn.Linear(2, 2))
    x = nf.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="Compile the whole step"):
        nf.autograd.grad(layer(x).sum(), x, create_graph=True)
    y = layer(x).sum()
    layer.weight.data.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_methods_and_nesting():
    class Scaler:
        def __init__(self, gain):
            self.gain = gain

        @nf.compile
        def scale(self, x):
            return x * self.gain

    a, b = Scaler(2), Scaler(3)
    both = nf.compile(lambda x: b.scale(a.scale(x)))
    assert (a.scale(nf.ones(())), b.scale(nf.ones(())), both(nf.ones(()))) == (2, 3, 6)
    a.gain = 5
    assert (a.scale(nf.ones(())), both(nf.ones(()))) == (5, 15)


def test_threads_share_a_compiled_function(device):
    f, results = nf.compile(lambda x: (x @ x) @ x), {}
    f(nf.eye(64, device=device))

    def work(n):
        results[n] = {f(nf.eye(64, device=device) * n)[0, 0].item() for _ in range(30)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == {n: {n**3} for n in range(4)}


def test_explain_says_what_splits_a_program(capsys):
    f = nf.compile(lambda x: nf.linalg.inv(x * 2) + 1)
    f(nf.eye(2))
    f.explain(passes=True)
    text = capsys.readouterr().out
    for words in (
        "launches",
        "arena on cpu",
        "before fuse_elementwise:",
        "cannot be captured, and splits",
    ):
        assert words in text


def test_a_flat_view_of_a_weight_stays_in_its_trace(device):
    weight = nf.ones(2, 3, device=device).t()
    flat_sum = nf.compile(lambda: weight.view(-1).sum())
    assert flat_sum() == 6
    weight.add_(1)
    assert flat_sum() == 12


def test_a_users_optimizer_with_a_python_counter_is_refused():
    class Counting(optim.Optimizer):
        def step(self):
            for p in self.param_groups[0]["params"]:
                self.state[p]["count"] = self.state[p].get("count", 0) + 1

    optimizer = Counting([nf.ones(1, requires_grad=True) for _ in range(100)], {})
    optimizer.step()
    with pytest.raises(TraceError, match=r"changes self.state.*count"):
        nf.compile(optimizer.step)()


def test_containers_that_are_passed_see_writes():
    @nf.compile
    def f(x, state, *, layers):
        state["h"], state["new"] = state["h"] + x, 1
        layers[0][1] = layers[0][1] * 2

    state, layers = {"h": nf.zeros(())}, ([None, nf.ones(())],)
    for _ in range(3):
        f(nf.ones(()), state, layers=layers)
    assert (state, layers[0][1]) == ({"h": 3, "new": 1}, 8)
    with pytest.raises(TraceError, match="length of a list that it is passed"):
        nf.compile(lambda log: log.append(1))([])


def test_an_optimizer_made_inside_starts_afresh(device):
    def fit(x):
        z = nf.zeros((), device=device, requires_grad=True)
        optimizer = optim.Adam([z], 0.1)
        for rate in (0.1, 0.3):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            ((z - x) ** 2).backward()
            optimizer.step()
        return z.detach()

    compiled, xs = nf.compile(fit, check=True), nf.tensor([1.0, -1, 1], device=device)
    assert [compiled(x * 1).item() for x in xs] == pytest.approx([fit(x).item() for x in xs])


def test_values_read_by_any_code_that_runs():
    gain, optimizer = 1.0, optim.SGD([nf.ones(1)], lr=1.0)

    class Base:
        def step(self, x):
            self.total = self.total + x
            return self.total

    class Derived(Base):
        total = nf.zeros(())

        def step(self, x):
            return super().step(x)

    class Tools:
        shift = 0.0

        @classmethod
        def move(cls, x):
            return x + cls.shift

    class Reverse(nf.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, g: -g * gain)

    def rate_of(some):
        return next(group["lr"] for group in some.param_groups)

    w, mask, carrier = nf.ones((), requires_grad=True), nf.ones(()), Derived()
    w.register_hook(lambda g: g * mask)
    carrier.total, recent = nf.zeros(()), collections.deque([nf.ones(())], maxlen=1)

    @nf.compile
    def f():
        w.grad = None
        Reverse.apply(w).backward()
        return w.grad, carrier.step(recent[-1]), Tools.move(w.detach()) * rate_of(optimizer)

    seen = [f()]
    gain, Tools.shift = 2.0, 1.0
    seen.append(f())
    mask, optimizer.param_groups[0]["lr"] = nf.tensor(3.0), 5.0
    seen.append(f())
    recent.append(nf.tensor(10.0))
    seen.append(f())
    assert seen == [(-1, 1, 1), (-2, 2, 2), (-6, 3, 10), (-6, 13, 10)]


def test_iterators_and_generators_of_random_numbers():
    batches, rng = iter([nf.ones(1)]), np.random.default_rng(0)
    with pytest.raises(TraceError, match="iterator batches"):
        nf.compile(lambda: next(batches) * 1)()
    assert len(list(batches)) == 1
    with pytest.warns(UserWarning, match="random numbers"):
        nf.compile(lambda x: x * rng.beta(1, 1))(nf.ones(1))


def test_changes_to_an_argument_itself():
    f = nf.compile(lambda x: x.requires_grad_() * 3)
    for x in (nf.ones(()), nf.ones(())):
        f(x).backward()
        assert x.grad == 3
    with pytest.raises(TraceError, match="shape of an argument"):
        nf.compile(lambda x: x.unsqueeze_(0))(nf.ones(2))


def test_a_hook_that_keeps_its_gradient_is_refused():
    class Spy(nn.Module):
        def keep(self, grad):
            self.seen = grad

        def forward(self, x):
            (y := x * 2).register_hook(self.keep)
            return y.tanh()

    with pytest.raises(TraceError, match=r"seen in a hook"):
        nf.compile(Spy())(nf.ones(1, requires_grad=True))
