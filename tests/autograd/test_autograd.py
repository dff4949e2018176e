"""The autograd engine: accumulation, hooks, grad modes, `Function` and `gradcheck`."""

import gc
import threading
import weakref

import pytest
import torch

import nnframe as nf
from nnframe import nn
from nnframe.autograd import Function, GradcheckError, grad, gradcheck, gradgradcheck


def leaf(*values, device="cpu"):
    return nf.tensor(values, dtype=nf.float64, device=device, requires_grad=True)


def test_any_order(device):
    y, orders = (x := leaf(2.0, device=device)) ** 5, []
    for _ in range(5):
        (y,) = grad(y, x, create_graph=True)
        orders.append(y.item())
    assert orders == [80, 160, 240, 240, 120]


def test_gradients_accumulate_and_share_no_memory():
    a, b, seed = leaf(1.0), leaf(1.0), nf.ones(1, dtype=nf.float64)
    for _ in range(2):
        (a + b).backward(seed)
        (a + b + 0).backward()
    assert (a.grad.item(), b.grad.item(), seed.item()) == (4, 4, 1)


def test_retain_graph_and_retain_grad():
    x = leaf(3.0)
    middle = x * x
    middle.retain_grad()
    y = middle * middle
    y.backward(retain_graph=True)
    y.backward()
    assert (middle.grad.item(), x.grad.item()) == (36, 216)
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()
    assert x.grad.item() == 216


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile])
@pytest.mark.parametrize("names", ["x", "h", "xh"])
@pytest.mark.parametrize("is_backward", [False, True])
def test_a_pass_to_some_inputs_fills_retained_gradients_on_its_way(wrap, names, is_backward):
    def step(m, x):
        h, aside = x * 2, m.ones(2, requires_grad=True) * 3
        square = h * h
        loss, inputs = (square + aside).sum(), [{"x": x, "h": h}[name] for name in names]
        for tensor in h, aside, square, loss:
            tensor.retain_grad()
        loss.backward(inputs=inputs) if is_backward else m.autograd.grad(loss, inputs)
        return [tensor.grad for tensor in (x, h, aside, square, loss)]

    steps = {nf: wrap(lambda x: step(nf, x)), torch: lambda x: step(torch, x)}
    for value in range(5):
        ours, theirs = (
            [g if g is None else g.tolist() for g in run(m.tensor([value, 0.5]).requires_grad_())]
            for m, run in steps.items()
        )
        assert ours == theirs


@pytest.mark.parametrize("wrap", [lambda step: step, nf.compile])
def test_hooks_after_accumulation_can_step_an_optimizer(wrap):
    def trained(m, wrap):
        a, b = (m.tensor([x], requires_grad=True) for x in (1.0, 2.0))
        optimizer = m.optim.SGD([a], 0.125)
        handle = a.register_post_accumulate_grad_hook(lambda _: optimizer.step())
        a.register_post_accumulate_grad_hook(lambda leaf: setattr(leaf, "grad", None))
        step = wrap(lambda: ((a + b) * 2).sum().backward())
        for i in range(6):
            m.autograd.grad(a * b, a)
            step()
            if i == 3:
                handle.remove()
        with pytest.raises(RuntimeError, match="leaf"):
            (a * 2).register_post_accumulate_grad_hook(print)
        return a.item(), a.grad, b.grad.item()

    assert trained(nf, wrap) == trained(torch, lambda step: step)


@pytest.mark.parametrize("m", [nf, torch])
def test_the_tape_can_be_inspected(m):
    x = m.ones(2, requires_grad=True)
    y = x * m.ones(2)
    (node, _), constant = y.grad_fn.next_functions
    assert node.variable is x and constant == (None, 0) and not y.retains_grad
    y.retain_grad()
    before = y._version
    assert y.add_(1)._version > before and y.retains_grad and not x.retains_grad


def test_a_view_made_under_no_grad_stays_off_the_tape():
    x = leaf(1.0, 2.0)
    base = x * 2
    with nf.no_grad():
        view = base[:1]
    for _ in range(3):
        with pytest.raises(RuntimeError, match="view was made under no_grad"):
            view.mul_(5)
    base.mul_(5)
    (view.sum() + base.sum()).backward()
    assert not view.requires_grad and view.tolist() == [10] and x.grad.tolist() == [10, 10]


def test_an_lstm_can_be_walked_twice(backend):
    lstm = nf.nn.LSTM(3, 4, device=backend).eval()
    loss = lstm(nf.randn(5, 2, 3, device=backend))[0].sum()
    first, second = (grad(loss, lstm.weight_hh_l0, retain_graph=True)[0] for _ in range(2))
    assert first.abs().sum() > 0
    assert nf.allclose(first, second)


def test_chosen_inputs():
    a, b, unused = leaf(2.0), leaf(3.0), leaf(4.0)
    (a * b).backward(inputs=[a])
    assert (a.grad.item(), b.grad) == (3, None)
    assert grad(a * b, [b, unused], allow_unused=True)[1] is None
    with pytest.raises(RuntimeError, match="input 1 was not used"):
        grad(a * b, [b, unused])
    assert b.grad is None


def test_slices_and_lookups_add_into_one_gradient(monkeypatch):
    from nnframe.autograd import engine

    x, made = nf.ones(50, 3, requires_grad=True), []
    loss = sum(x[t].sum() + x[[t]].sum() for t in range(50))
    allocate = engine.allocate
    monkeypatch.setattr(engine, "allocate", lambda spec: made.append(spec.shape) or allocate(spec))
    loss.backward()
    assert (x.grad == 2).all()
    assert made.count((50, 3)) <= 51  # each x[[t]] goes through a view of its own


def test_misuse_explains_itself():
    with pytest.raises(RuntimeError, match="does not require grad"):
        nf.ones(()).backward()
    with pytest.raises(ValueError, match=r"must be a scalar, but it is \(2,\)"):
        leaf(1.0, 2.0).backward()
    with pytest.raises(TypeError, match="only floating-point"):
        nf.tensor([1], requires_grad=True)
    with pytest.raises(RuntimeError, match="only be changed on a leaf"):
        (leaf(1.0) * 2).requires_grad = False
    with pytest.raises(ValueError, match="shape"):
        leaf(1.0).grad = nf.ones(2, dtype=nf.float64)


def test_hooks():
    x, seen = leaf(1.0), []
    y = x * 2
    y.register_hook(lambda g: g * 10)
    handle = x.register_hook(seen.append)
    y.backward(retain_graph=True)
    handle.remove()
    y.backward()
    assert ([g.item() for g in seen], x.grad.item()) == ([20], 40)


def test_grad_mode():
    x = leaf(1.0)

    @nf.no_grad()
    def doubles():
        yield x * 2

    assert [(y.requires_grad, nf.is_grad_enabled()) for y in doubles()] == [(False, True)]
    assert not nf.no_grad(lambda: x * 2)().requires_grad
    with nf.inference_mode():
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with nf.enable_grad():
            assert (x * 2).requires_grad
        assert ((x * 2).requires_grad, elsewhere) == (False, [True])
    with nf.set_grad_enabled(False):
        assert not nf.is_grad_enabled()
    assert nf.is_grad_enabled()


class ScaledExp(Function):
    @staticmethod
    def forward(ctx, x, scale):
        y, positive = (x * scale).exp(), x > 0
        ctx.save_for_backward(y)
        ctx.scale = scale
        return y, positive

    @staticmethod
    def backward(ctx, g, _):
        return g * ctx.saved_tensors[0] * ctx.scale, None


def test_function(device):
    args = (leaf(0.3, -1.0, device=device), 2)
    assert gradcheck(ScaledExp.apply, args)
    assert gradgradcheck(ScaledExp.apply, args)


def test_function_that_writes_its_input():
    class Double(Function):
        @staticmethod
        def forward(x):
            return x.mul_(2)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_dirty(*inputs)

        @staticmethod
        def backward(ctx, g):
            return g * 2

    y = (x := leaf(1.0, 1.0)) * 3
    Double.apply(y[1:])
    y.sum().backward()
    assert x.grad.tolist() == [3, 6]


@pytest.mark.parametrize(
    ("result", "message"),
    [(lambda g: g, "1 gradients for 2 arguments"), (lambda g: (g[:1], None), r"shape \(2,\)")],
)
def test_a_wrong_backward_is_named(result, message):
    class Broken(ScaledExp):
        backward = staticmethod(lambda ctx, g, _: result(g))

    with pytest.raises(RuntimeError, match=f"Broken.backward returned.*{message}"):
        Broken.apply(leaf(1.0, 2.0), 1)[0].sum().backward()


def test_gradcheck_names_the_element_and_both_values():
    def wrong(a, x):
        return a + x * x.detach()

    x = leaf(0.0, 3.0)
    message = r"output 0 at \(1,\) with respect to input 1 at \(1,\) is 3 by backward, but 6 by"
    with pytest.raises(GradcheckError, match=message):
        gradcheck(wrong, (1, x))
    assert not gradcheck(wrong, (1, x), raise_exception=False)
    assert x.tolist() == [0, 3]


def test_gradgradcheck_catches_a_first_order_function():
    class Detached(ScaledExp):
        backward = staticmethod(lambda ctx, g, _: (g * ctx.saved_tensors[0].detach(), None))

    assert gradcheck(Detached.apply, (leaf(1.0), 1))
    assert not gradgradcheck(Detached.apply, (leaf(1.0), 1), raise_exception=False)


def test_calls_that_ask_for_nothing_are_refused():
    x = leaf(1.0)
    with pytest.raises(ValueError, match="returns no floating-point tensor"):
        gradcheck(lambda x: {"y": x * x.detach()}, x)
    with pytest.raises(ValueError, match="`inputs` is empty"):
        x.sum().backward(inputs=[])
    with pytest.raises(TypeError, match="got float"):
        x.sum().backward(1.0)
    assert x.grad is None


def test_a_generator_under_no_grad_catches_returns_and_closes_under_it():
    seen = []

    @nf.no_grad()
    def steps():
        try:
            yield 1
        except KeyError:
            return nf.is_grad_enabled()
        finally:
            seen.append(nf.is_grad_enabled())

    next(thrown := steps())
    with pytest.raises(StopIteration) as end:
        thrown.throw(KeyError())
    next(closed := steps())
    closed.close()
    assert end.value.value is False and seen == [False, False] and nf.is_grad_enabled()


@pytest.mark.parametrize("handle", [lambda x: x.data, nf.detach, lambda x: x.detach().view(1)])
def test_a_value_edited_after_use(handle, device):
    x = nf.tensor(3.0, device=device, requires_grad=True)
    y = x * x
    handle(x).fill_(5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    assert x.grad is None


@pytest.mark.parametrize("backward", [True, False])
def test_deep_graphs(backward):
    y = x = nf.zeros((), requires_grad=True)
    for _ in range(100_000):
        y = y + 1
    if backward:
        y.backward()
        assert x.grad.item() == 1
    last = weakref.ref(y.grad_fn)
    del y
    assert last() is None


def test_graphs_are_not_kept_alive(device):
    layer, total = nn.Linear(4, 4, device=device), 0
    gc.disable()
    try:
        for _ in range(1000):
            hidden = layer(nf.ones(2, 4, device=device)).tanh()
            activation, loss = weakref.ref(hidden._storage), hidden.sum()
            del hidden
            assert activation() is not None
            loss.backward()
            total += loss
            assert activation() is None
    finally:
        gc.enable()
