"""`nf.scan` does what the same loop in Python does."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scan import LayerNormLSTM

import nnframe as nf
from nnframe import nn
from nnframe._utils.pytree import tree_leaves, tree_structure, tree_unflatten
from nnframe.compiler.scan import loop


def looped(fn, carry, xs):
    ys = []
    for row in zip(*(x.unbind() for x in tree_leaves(xs, nf.Tensor))):
        carry, y = fn(carry, tree_unflatten(row, tree_structure(xs, nf.Tensor)))
        ys.append(y)
    stacks = [nf.stack(column) for column in zip(*(tree_leaves(y, nf.Tensor) for y in ys))]
    return carry, tree_unflatten(stacks, tree_structure(y, nf.Tensor))


def assert_as_the_loop(run, variables, compiled=False, tolerance=1e-9):
    """`run(scan)` gives some tensors. Twice, as the second call meets the caches."""

    def both_passes(scan):
        outputs = tree_leaves(run(scan), nf.Tensor)
        loss = sum((y.sin() * (i + 1)).sum() for i, y in enumerate(outputs) if y.requires_grad)
        return outputs + list(nf.autograd.grad(loss, variables, materialize_grads=True))

    ours, results = nf.compile(both_passes, disable=not compiled), []
    for function, scan in (ours, nf.scan), (both_passes, looped):
        nf.manual_seed(1)
        results.append(function(scan) + function(scan) + [nf.rand(2, device=variables[0].device)])
    for got, want in zip(*results, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        bound = tolerance * want.abs().max().item()
        np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=0, atol=bound)


def variable(*shape, device="cpu"):
    return nf.randn(shape, dtype=nf.float64, device=device, requires_grad=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_normalised_lstm_with_dropout(compiled, backend):
    cell, xs = LayerNormLSTM(nf, 3, 5, 0.3).to(backend).double(), variable(12, 3, 3, device=backend)
    state = (xs.new_zeros(3, 5),) * 2
    assert_as_the_loop(lambda scan: scan(cell, state, xs), [xs, *cell.parameters()], compiled)


@pytest.mark.parametrize("compiled", [False, True])
def test_containers_integers_and_what_the_step_finds(compiled, backend):
    w, first, xs, unused = (variable(*s, device=backend) for s in [(3, 3), (3,), (3, 9), (9, 2)])
    tokens = nf.randint(3, (9,), device=backend)

    def run(scan):
        derived = w.tanh() * 2

        def step(carry, x):
            a, b = carry["pair"]
            a = (a @ w + derived[x["token"]] * x["value"]).tanh()
            return {"pair": (b, a), "count": carry["count"] + 1}, [a.sum(), None, x["token"], w[0]]

        carry = {"pair": (first, first.detach()), "count": tokens.new_zeros(())}
        return scan(step, carry, {"token": tokens, "value": xs.t(), "unused": unused})

    assert_as_the_loop(run, [w, first, xs, unused], compiled)


def test_a_scan_inside_a_scan(device):
    w, xs = variable(2, device=device), variable(7, 6, 2, device=device)

    def run(scan):
        def outer(carry, rows):
            return scan(lambda h, x: ((h * w + x * carry).sin(), h), carry, rows)

        return scan(outer, w * 2, xs)

    assert_as_the_loop(run, [w, xs])


def test_half_precision_and_rows_that_are_not_aligned(device):
    w, xs = (variable(*s, device=device).half().detach().requires_grad_() for s in [(3,), (9, 3)])
    assert_as_the_loop(lambda scan: scan(lambda h, x: (x * w, h), w, xs), [w, xs], tolerance=4e-3)


@settings(max_examples=25)
@given(
    st.lists(
        st.sampled_from(
            ["h * w", "h.tanh() + x", "x", "h.flip(0) - w", "h * h.sum().cos()", "h.add_(x)"]
        ),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 5),
)
def test_random_steps(expressions, steps):
    w, xs = variable(3), variable(steps, 3)

    def step(h, x):
        h = h.clone()
        for expression in expressions:
            h = eval(expression, {"h": h, "w": w, "x": x * 1})
        return h, h * w

    assert_as_the_loop(lambda scan: scan(step, w, xs), [w, xs])


def test_it_compiles_once_whatever_the_length():
    cell = nn.GRUCell(2, 3)
    loop._body.cache_clear()
    for steps in 1, 7, 300:
        h, y = nf.scan(lambda h, x: (cell(x, h), None), nf.zeros(4, 3), nf.randn(steps, 4, 2))
        h.sum().backward()
    assert (loop._body.cache_info().misses, y) == (2, None)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_unused_result_gives_no_gradient(compiled):
    w, other = (nf.ones(1, requires_grad=True) for _ in range(2))

    def step(carry, x):
        h = carry[0] + x * w
        return (h, carry[1] * other), h.sqrt()

    def run(xs):
        nf.scan(step, (nf.zeros(1), nf.ones(1)), xs)[0][0].sum().backward()

    nf.compile(run, disable=not compiled)(nf.tensor([[0.0], [1.0]]))
    assert (w.grad.tolist(), other.grad) == ([1], None)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("step", "used", "values"),
    [
        (lambda h, x: ((x.sqrt(), h[1]), x + h[0]), lambda last, ys: ys, [1, 0]),
        (lambda h, x: ((x.sqrt(), h[0]), x + h[1]), lambda last, ys: ys, [4, 1, 0, 0]),
        (lambda h, x: ((x.sqrt(), h[0]), x), lambda last, ys: last[1], [0, 0, 4, 0]),
        (lambda h, x: ((h[1], h[0] + x.sqrt()), x), lambda last, ys: last[0], [1, 0, 4, 0]),
    ],
)
def test_a_carry_that_nothing_uses_has_no_gradient_not_a_zero_one(step, used, values, compiled):
    def gradient(scan):
        xs = nf.tensor(values, dtype=nf.float32, requires_grad=True)
        return nf.autograd.grad(used(*scan(step, (nf.zeros(()), nf.zeros(())), xs)).sum(), xs)[0]

    got = nf.compile(gradient, disable=not compiled)(nf.scan)
    assert got.tolist() == gradient(looped).tolist() and got.isfinite().all()


@pytest.mark.parametrize("compiled", [False, True])
def test_state_kept_in_python_is_refused_and_left_as_it_was(compiled):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.h = nf.zeros(1)

        def forward(self, carry, x):
            self.h = self.h + x
            return carry, self.h

    def collecting(carry, x):
        seen.append(x)
        return carry, x

    cell, seen, scan = Stateful(), [], nf.compile(nf.scan, disable=not compiled)
    with pytest.raises(nf.errors.TraceError, match=r"changes Stateful\.h"):
        scan(cell, None, nf.ones(4, 1))
    assert cell.h.tolist() == [0]
    scan(collecting, None, nf.ones(4, 1))
    with pytest.raises(nf.errors.TraceError, match="escaped"):
        seen[0] + 1


@pytest.mark.parametrize("wrap", [float, nf.tensor])
def test_a_number_that_python_changes_is_refused(wrap):
    with pytest.raises(nf.errors.TraceError, match="did other things"):
        nf.scan(lambda h, x: (h, x * wrap(random.random())), None, nf.ones(4, 1))


def test_no_steps():
    first = variable(2)
    last, ys = nf.scan(lambda h, x: (h * x, h), first, variable(0, 2))
    (last.sum() + ys.sum()).backward()
    assert (last.tolist(), ys.shape, first.grad.tolist()) == (first.tolist(), (0, 2), [1, 1])


def test_running_statistics_advance_at_each_step(device):
    norm, xs = nn.BatchNorm1d(2, momentum=None, device=device), nf.randn(9, 4, 2, device=device)
    nf.scan(lambda carry, x: (carry, norm(x)), None, xs)[1].square().sum().backward()
    assert norm.num_batches_tracked == 9
    assert nf.allclose(norm.running_mean, xs.mean((0, 1)), atol=1e-6)


def test_a_compiled_module_with_a_scan_follows_its_mode_and_trains_outside(device):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = LayerNormLSTM(nf, 2, 3, 0.5)

        def forward(self, xs):
            return nf.scan(self.cell, (xs.new_zeros(4, 3),) * 2, xs)[1]

    model, xs = Model().to(device), nf.randn(9, 4, 2, device=device)
    compiled, weights = nf.compile(model, check=True), list(model.parameters())
    assert not nf.equal(compiled(xs), compiled(xs))
    model.eval()
    for ours, theirs in zip(*(nf.autograd.grad(f(xs).sum(), weights) for f in (compiled, model))):
        assert nf.allclose(ours, theirs, atol=1e-5)


def test_hooks_outside_the_step_run_once():
    w, seen = variable(2), []
    w.register_hook(seen.append)
    nf.scan(lambda h, x: (h + w * x, None), nf.zeros(2).double(), nf.ones(5, 2))[0].sum().backward()
    assert [g.tolist() for g in seen] == [[5, 5]]


def edited_before_backward(w, xs):
    loss = nf.scan(lambda h, x: (h * w, None), w, xs)[0].sum()
    w.data.add_(1)
    loss.backward()


def second_derivative(w, xs):
    nf.autograd.grad(nf.scan(lambda h, x: (h * w, None), w, xs)[0].sum(), w, create_graph=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda w, xs: nf.scan(lambda h, x: h, w, xs), r"pair \(carry, y\)"),
        (lambda w, xs: nf.scan(lambda h, x: (h[:1], x), w, xs), r"float64\[2\].*float64\[1\]"),
        (lambda w, xs: nf.scan(lambda n, x: (n + 1, x), 0, xs), "must be a tensor"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x), w, (xs, w)), r"\(5, 2\), \(2,\)"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x), w, range(3)), "xs must be a tensor"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x.sum().item()), w, xs), "cannot be read"),
        (lambda w, xs: nf.scan(lambda h, x: (h, xs[0].add_(h)), w, xs), "in the carry"),
        (lambda w, xs: nf.scan(lambda h, x: (h * xs[0].add_(1), None), w, xs), "gradient needs"),
        (edited_before_backward, "modified by an inplace"),
        (second_derivative, "no second derivative"),
    ],
)
def test_errors_name_their_cause(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call(variable(2), nf.ones(5, 2, dtype=nf.float64))
