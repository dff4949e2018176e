"""A compiled function does what it does in eager mode, whatever its Python is."""

import collections
import copy
import dataclasses
import functools
import gc
import pickle
import random
import re
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.compiler.capture.compiled import cache_of
from nnframe.compiler.capture.policy import FREE_CALLS
from nnframe.compiler.passes import pipeline
from nnframe.compiler.schedule import extents
from nnframe.errors import TraceError
from nnframe.utils.checkpoint import checkpoint
from nnframe.utils.data import DataLoader, TensorDataset
from tests.support.compiled import breaks, last_replay, programs

SCALE = 1.0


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
    assert len(programs(f)) == 1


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
    assert len(programs(step)) == 2


def test_a_swapped_tensor_needs_no_new_program():
    f = nf.compile(lambda: batch * 2)
    for i in range(20):
        batch = nf.tensor(i)
        assert f().item() == 2 * i
    assert len(programs(f)) == 1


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
    assert len(programs(evaluate)) == 1


def test_gradients_of_arguments(device):
    f = nf.compile(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0):
        x = nf.tensor([value], device=device, requires_grad=True)
        f(x)
        f(x)
        assert x.grad.item() == 4 * value
    f(x * 1)
    assert x.grad.item() == 6 * value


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
    double = nf.compile(lambda: setattr(w, "data", w.data * 2))
    assert [double() or w.item() for _ in range(3)] == [0.25, 0.5, 1]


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
    assert step(total).tolist() == [6] * 4


def test_a_short_last_batch_gets_its_own_program():
    f = nf.compile(lambda x: x.sum())
    assert [f(x).item() for _ in range(9) for x in nf.ones(9).split(4)] == [4, 4, 1] * 9
    assert len(programs(f)) == 2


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


def test_a_flat_view_of_a_weight_follows_the_weight(device):
    weight = nf.ones(2, 3, device=device).t()
    flat_sum = nf.compile(lambda: weight.view(-1).sum())
    assert flat_sum() == 6
    weight.add_(1)
    assert flat_sum() == 12


def test_containers_that_are_passed_see_writes():
    @nf.compile
    def f(x, state, *, layers):
        state["h"], state["new"] = state["h"] + x, 1
        layers[0][1] = layers[0][1] * 2

    state, layers = {"h": nf.zeros(())}, ([None, nf.ones(())],)
    for _ in range(3):
        f(nf.ones(()), state, layers=layers)
    assert (state, layers[0][1]) == ({"h": 3, "new": 1}, 8)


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


def test_changes_to_an_argument_itself():
    f = nf.compile(lambda x: x.requires_grad_() * 3)
    for x in (nf.ones(()), nf.ones(())):
        f(x).backward()
        assert x.grad == 3
    nf.compile(lambda x: x.unsqueeze_(0))(x := nf.ones(2))
    assert x.shape == (1, 2)


def both(program):
    """Return what a program gives when its `wrap` compiles, which must be what it gives eagerly."""
    results = []
    for wrap in (lambda f: f, nf.compile):
        nf.manual_seed(0), random.seed(0), np.random.seed(0)
        results.append(program(wrap))
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)
    return results[1]


def test_python_state_of_any_kind_is_read_at_each_call(device):
    class Config:
        gain = 1.0

    weights, frame, hidden = [1.0] * 100, np.zeros(1, np.float32), {"name": "gain"}

    @nf.compile
    def f(x):
        table = nf.tensor(weights, device=device)
        return x * getattr(Config, hidden["name"]) + table[80] + nf.from_numpy(frame).to(device)

    for value in range(1, 6):
        Config.gain = weights[80] = frame[0] = value
        assert f(nf.ones(1, device=device)).item() == 3 * value
    assert len(programs(f)) == 1


def test_a_number_that_changes_at_each_call_keeps_one_program(device):
    def program(wrap):
        w, rng, calls = nf.ones(3, device=device, requires_grad=True), np.random.default_rng(0), 0
        optimizer = optim.Adam([w], 0.1)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @wrap
        def step(flag):
            nonlocal calls
            calls += 1
            optimizer.zero_grad()
            loss = (w * rng.beta(1, 1) + random.random() * calls).square().sum() + flag
            loss.backward()
            optimizer.step()
            schedule.step()
            return loss

        losses = [step(i % 2 == 0).item() for i in range(12)]
        assert wrap is not nf.compile or (len(programs(step)), breaks(step)) == (1, [])
        return [*losses, *w.tolist()]

    both(program)


def test_an_array_is_read_and_written_at_the_moment_of_the_op():
    @nf.compile
    def f(array):
        x = nf.from_numpy(array)
        before = x * 1
        array += 1
        after = x * 1
        x.mul_(10)
        return before, after, float(array[0])

    for _ in range(3):
        before, after, seen = f(np.ones(2, np.float32))
        assert (before.tolist(), after.tolist(), seen) == ([1, 1], [2, 2], 20)


@pytest.mark.parametrize(
    ("read", "wanted"),
    [
        (lambda y: y.sum().item() * y, [-4, 8]),
        (lambda y: y if y.sum() > 0 else -y, [-2, 4]),
        (lambda y: y[y > 0] + 1, [5]),
        (lambda y: y + len(repr(y)), [16, 22]),
        (lambda y: nf.from_numpy(y.cpu().numpy() * 2), [-4, 8]),
    ],
)
def test_a_read_ends_a_segment_and_the_function_goes_on(read, wanted, capsys):
    f = nf.compile(lambda x: read(x * 2))
    assert [f(nf.tensor([-1.0, 2.0])).tolist() for _ in range(3)] == [wanted] * 3
    f.explain()
    where = f"test_capture.py:{read.__code__.co_firstlineno}"
    assert re.search(rf"graph break at .*{where}: a value is read", capsys.readouterr().out)
    with pytest.raises(TraceError, match=rf"(?s)fullgraph=True.*{where}"):
        nf.compile(f.__wrapped__, fullgraph=True)(nf.tensor([-1.0, 2.0]))


def test_hooks_run_at_each_call_and_keep_what_they_see(device):
    def program(wrap):
        model, kept = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).to(device), []

        def keep(module, args, y):
            kept.append(y.detach())
            y.register_hook(kept.append)

        model[1].register_forward_hook(keep)
        step = wrap(lambda x: model(x).sum().backward())
        for _ in range(4):
            step(nf.randn(1, 2, device=device))
        return nf.cat([*kept, model[2].weight.grad]).tolist()

    assert len(both(program)) == 9


def test_an_exception_leaves_what_eager_mode_leaves(device):
    total, kept = nf.zeros(2, device=device), []

    @nf.compile
    def f(fails):
        total.add_(1)
        kept.append(total * 2)
        assert not fails
        total.add_(10)

    f(False), f(False)
    with pytest.raises(AssertionError):
        f(True)
    assert total.tolist() == [23, 23] and [x[0].item() for x in kept] == [2, 24, 46]


@pytest.mark.parametrize("warm", [0, 2])
def test_the_results_of_a_failed_program_cannot_be_read(warm):
    kept = []
    f = nf.compile(lambda index: kept.append(nf.arange(3.0)[index] * 2))
    for _ in range(warm):
        f(nf.tensor([1]))
    with pytest.raises(IndexError, match="index 5"):
        f(nf.tensor([5]))
    with pytest.raises(TraceError, match=r"no values.*index 5"):
        kept[-1].tolist()


def test_optimizers_that_decide_in_python(device):
    class Counting(optim.Optimizer):
        @nf.no_grad()
        def step(self, closure):
            with nf.enable_grad():
                closure()
            for p in self.param_groups[0]["params"]:
                count = self.state[p]["count"] = self.state[p].get("count", 0) + 1
                p.sub_(p.grad, alpha=0.1 / count)

    def program(wrap):
        results = []
        for make in (lambda ps: Counting(ps, {}), lambda ps: optim.LBFGS(ps, max_iter=3)):
            w = nf.tensor([1.0, -2.0], device=device, dtype=nf.float64, requires_grad=True)
            optimizer = make([w])

            def closure(w=w, optimizer=optimizer):
                optimizer.zero_grad()
                (loss := (w**4 + w).sum() / 10).backward()
                return loss

            step = wrap(optimizer.step)
            for _ in range(4):
                step(closure)
            results += w.tolist()
        return results

    both(program)


def test_replaced_optimizer_state_is_seen():
    def program(wrap):
        p = nn.Parameter(nf.ones(1))
        optimizer = optim.SGD([p], lr=0.1, momentum=0.9)
        step = wrap(lambda: (optimizer.zero_grad(), p.sum().backward(), optimizer.step()))
        step(), step()
        optimizer.state[p]["momentum_buffer"] = nf.zeros(1)
        step(), step()
        optimizer.state[p] = {}
        step()
        return [p.item(), optimizer.state[p]["momentum_buffer"].item()]

    both(program)


def test_iterators_cached_tensors_and_prints(capsys):
    batches, table = iter(nf.arange(4.0).split(1)), functools.cache(lambda: nf.arange(2.0) + 1)

    @nf.compile
    def f():
        print("call")
        return next(batches) * table()

    assert [f().tolist() for _ in range(4)] == [[0, 0], [1, 2], [2, 4], [3, 6]]
    assert capsys.readouterr().out == "call\n" * 4 and table().tolist() == [1, 2]


def test_another_thread_sees_what_the_function_has_done_so_far(device):
    total = nf.zeros(1, device=device)

    @nf.compile
    def f(x):
        y = x * 2
        total.add_(1)
        with ThreadPoolExecutor(1) as pool:
            seen = pool.submit(lambda: (y + total).item()).result()
            total.add_(1)
            pool.submit(total.mul_, 2).result()
        return total + seen

    assert [f(nf.ones(1, device=device)).item() for _ in range(3)] == [7, 19, 43]


def test_a_setting_that_changes_inside_holds_from_there_on():
    @nf.compile
    def f():
        before = nf.ones(1) / 3
        nf.set_default_dtype(nf.float64)
        after = nf.ones(1) / 3
        nf.set_default_dtype(nf.float32)
        return before.item(), after.item()

    assert [f() for _ in range(3)] == [(float(np.float32(1 / 3)), 1 / 3)] * 3


def test_a_users_kernel_and_gradient_run_at_each_call():
    gain = [1.0]
    scale = nf.custom_op("scale", lambda x: x * gain[0], gradient=lambda g, x, y: g * gain[0])

    @nf.compile
    def f(w):
        y = scale(w * 1)
        gain[0] += 1
        y.sum().backward()
        return y

    for expected in range(1, 5):
        w = nf.ones(1, requires_grad=True)
        assert (f(w).item(), w.grad.item()) == (expected, expected + 1)


def test_a_known_backward_pass_is_not_walked_again(device):
    w = nf.ones(3, device=device, requires_grad=True)
    f = nf.compile(lambda x, power: ((w * x) ** power).sum().backward())
    for value, power in [(1, 2), (2, 2), (3, 2), (3, 3), (2, 1), (2, 0), (2, 3)]:
        w.grad = None
        f(nf.full((3,), float(value), device=device), power)
        assert w.grad.tolist() == pytest.approx([power * value**power] * 3)
    assert len(cache_of(f).tapes) == 4
    overwritten = nf.compile(
        lambda x, edits: ((y := w * x), edits and x.add_(1), y.sum().backward())
    )
    overwritten(nf.ones(3, device=device), False)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        overwritten(nf.ones(3, device=device), True)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x) if self.training else super().forward(x)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_module_allows_what_a_module_does(in_place, device):
    def program(wrap):
        model = Checkpointed(nn.Linear(4, 4), nn.Dropout(), nn.Tanh()).to(device)
        if in_place and wrap is nf.compile:
            model.compile(backend="inductor", mode="reduce-overhead", dynamic=True)
        else:
            model = wrap(model)
        x, results = nf.randn(3, 4, device=device, requires_grad=True), []
        for _ in range(3):
            outputs = [model.train()(x), model(x * 2), model(x * 3)]
            F.mse_loss(sum(outputs), nf.randn(3, 4, device=device)).backward()
            (slope,) = nf.autograd.grad(model.eval()(x).sum(), x, create_graph=True)
            slope.square().sum().backward()
            results.append(model[0].weight.grad.tolist())
        assert nf.allclose(pickle.loads(pickle.dumps(model))(x), copy.deepcopy(model)(x), atol=1e-6)
        return results

    both(program)


def test_backward_outside_is_compiled_too():
    layer = nf.compile(nn.Linear(2, 2))
    layer(nf.ones(3, 2)).sum().backward()
    assert len(programs(layer)) == 2 and layer.bias.grad.tolist() == [3, 3]


@nf.compile
def doubled(x):
    return x * 2


def test_a_compiled_function_can_be_copied_and_pickled():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    for twin in (pickle.loads(pickle.dumps(nf.compile(F.relu))), copy.deepcopy(nf.compile(F.relu))):
        assert twin(nf.tensor([-1.0, 1.0])).tolist() == [0, 1]


def test_new_shapes_run_op_by_op_until_they_have_paid_for_a_program():
    f = nf.compile(lambda x: (x + 1).sum(), cache_size=4)
    for n in range(1, 40):
        assert f(nf.zeros(n)).item() == n
    assert len(programs(f)) == 1
    for n in (40, 40, 41, 41, 42, 42):  # sizes that come twice in a row are free too
        assert f(nf.zeros(n)).item() == n
    assert len(programs(f)) == FREE_CALLS
    for _ in range(200):
        assert [f(nf.zeros(n)).item() for n in (50, 60)] == [50, 60]
    assert len(programs(f)) == 4 and last_replay(f)
    f.clear_cache()
    assert not programs(f)


def test_programs_share_one_arena():
    f = nf.compile(lambda x: (x @ x.T).sum())
    for n in (100, 300, 300, 200, 200):
        assert f(nf.ones(n, 2)).item() == 2 * n * n
    sizes = [arena.nbytes for each in programs(f) for arena in each.replay.arenas.values()]
    assert len(sizes) == 3 and cache_of(f).arenas.nbytes == max(sizes)


def test_batches_from_any_rows_of_a_tensor_share_a_program(device):
    data, f = nf.arange(400.0, device=device).view(100, 4), nf.compile(lambda x: x[1:] - x[0])
    assert all(f(data[i : i + 2]).tolist() == [[4] * 4] for i in range(40))
    assert len(programs(f)) == 1


def test_a_very_long_function_is_cut_into_segments():
    @nf.compile
    def count(x):
        for _ in range(70_000):
            x = x + 1
        return x

    cache_of(count).history.free_calls = 0
    assert count(nf.zeros(())).item() == 70_000 and breaks(count) == ["the segment is full"]


def test_check_compares_with_the_ops_one_by_one(monkeypatch, device):
    def step(total, x):
        total.add_(x.exp())
        return total * 2

    total, x = nf.zeros(2, device=device), nf.zeros(2, device=device)
    assert nf.compile(step, check=True)(total, x).tolist() == [2, 2]
    drop_first = lambda program: program.with_(program.instructions[1:])  # noqa: E731
    monkeypatch.setattr(pipeline, "PASSES", (drop_first,))
    with pytest.raises(TraceError, match="differs"):
        nf.compile(lambda x: x.add_(1).mul_(2), check=True)(x)


def test_the_trainers_step_runs_its_python_each_time():
    x, model, log = nf.randn(64, 4), nn.Linear(4, 1), []
    model.register_forward_hook(lambda *_: log.append(0))

    def step(model, batch):
        beta, share = trainer.epoch / 4, np.random.default_rng().beta(1, 1)
        loss = F.mse_loss(model(batch[0] * share), batch[1]) + beta * model.weight.square().sum()
        return {"loss": loss, "beta": beta, "share": share}

    optimizer = optim.SGD(model.parameters(), lr=0.1)
    trainer = nf.Trainer(model, optimizer=optimizer, step=step, progress=False)
    history = trainer.fit(DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), 16), 5)
    assert history["beta"] == [0, 0.25, 0.5, 0.75, 1] and len(set(history["share"])) == 5
    assert len(log) >= 20


def test_weights_are_shared_only_while_an_array_on_them_lives():
    w = nf.ones(2)
    step, array = nf.compile(lambda: ((w * 2).sum(), w.add_(1))), w.numpy()[1:]
    step()
    assert array.tolist() == [2] and w._storage.shared
    del array
    step()
    assert len(last_replay(step).program.instructions) > 1 and w.tolist() == [3, 3]


def test_rows_before_the_first_view_are_staged_too():
    f, x = nf.compile(lambda x: (x[64:].fill_(1), x[:64] * 2)[1]), nf.ones(128)
    assert f(x).tolist() == [2] * 64
    replay = last_replay(f)
    rows = min(extents(replay.program.instructions, replay.slots))
    assert rows.stop - rows.start == 512 and rows.read and rows.written


def test_a_long_step_postpones_the_garbage_collector_for_its_own_length():
    @nf.compile
    def step(x):
        for _ in range(500):
            x = x + 1
        return gc.get_threshold()

    before = gc.get_threshold()
    gc.set_threshold(700)
    try:
        assert [step(nf.ones(1))[0] for _ in range(2)] == [700, 100_000]
        assert gc.get_threshold()[0] == 700
    finally:
        gc.set_threshold(*before)
