"""`nf.scan` does what the same loop in Python does."""

import functools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from nnframe._utils.pytree import tree_leaves, tree_structure, tree_unflatten
from nnframe.compiler.loop import REPEAT
from nnframe.compiler.scan import schedule, tracing
from nnframe.core.runtime.backend import backend_of
from nnframe.models import LayerNormLSTM
from tests.support.compiled import programs


def looped(fn, carry, xs, reverse=False, checkpoint=False):
    ys, order = [], -1 if reverse else 1
    for row in list(zip(*(x.unbind() for x in tree_leaves(xs, nf.Tensor))))[::order]:
        carry, y = fn(carry, tree_unflatten(row, tree_structure(xs, nf.Tensor)))
        ys.append(y)
    ys = ys[::order]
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
    cell, xs = LayerNormLSTM(3, 5, 0.3).to(backend).double(), variable(12, 3, 3, device=backend)
    state = (xs.new_zeros(3, 5),) * 2
    assert_as_the_loop(lambda scan: scan(cell.cell, state, xs), [xs, *cell.parameters()], compiled)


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


CELL_PARTS = [
    "(h @ w).tanh()",
    "F.linear(h, w, b) + x @ v",
    "h * (x @ v).sigmoid() + b",
    "F.layer_norm(h, (6,), b, b) + (x @ v).relu()",
    "F.dropout(h, 0.3) + F.dropout(x, 0.5) @ v",
    "(nf.cat([x, h], 1) @ nf.cat([v, w])).sin()",
    "h.softmax(1) + x.sum(1, True)",
    "nf.cat(h.chunk(2, 1)[::-1], 1) * b.exp()",
    "h - h.mean(0)",
    "h + w[(x[:, 0] > 0).long()]",
    "h.amax(1, True) * x[:, :1] + (h * 0.5).add_(b)",
    "F.conv1d(h[:, None], b[:3].view(1, 1, 3), padding=1)[:, 0]",
]


@settings(max_examples=20)
@given(
    parts=st.lists(st.sampled_from(CELL_PARTS), min_size=1, max_size=4),
    sizes=st.tuples(st.sampled_from([1, 2, 5]), st.sampled_from([1, 3, 5])),
    flags=st.tuples(st.booleans(), st.sampled_from([False, False, True, 2]), st.booleans()),
)
def test_random_cells(backend, parts, sizes, flags):
    (steps, batch), (reverse, checkpoint, compiled) = sizes, flags
    shapes = {"w": (6, 6), "v": (3, 6), "b": (6,), "first": (batch, 6), "xs": (steps, batch, 3)}
    given = {name: variable(*shape, device=backend) for name, shape in shapes.items()}

    def cell(h, x):
        for part in parts:
            h = eval(part, {"nf": nf, "F": F, "h": h, "x": x} | given)
        return (h := h.tanh()), h @ given["v"].t()

    def run(scan):
        return scan(cell, given["first"], given["xs"], reverse=reverse, checkpoint=checkpoint)

    assert_as_the_loop(run, list(given.values()), compiled)


def loops_of(function, *arguments):
    compiled = nf.compile(function)
    compiled(*arguments)
    (program,) = programs(compiled)
    return [x.attrs.body for x in program.replay.program.instructions if x.op is REPEAT]


def test_only_the_carrys_gemms_stay_in_the_loops_of_one_program(backend):
    layer, x = LayerNormLSTM(3, 8, 0.3).to(backend), nf.randn(6, 9, 3, device=backend)
    bodies = loops_of(lambda: layer(x)[0].sum().backward())
    assert [sum("matmul" in x.op.name for x in body.traced.instructions) for body in bodies] == [
        1,
        1,
    ]
    if backend_of(x.device).has_loop_nests:
        assert [body.by_row.rows for body in bodies] == [6, 6]


def test_long_sequences_are_taken_in_parts(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_STACKED", 300)
    tracing._cells.clear()
    w, xs = variable(3, 3), variable(11, 2, 3)

    def run(scan):
        return scan(lambda h, x: ((h @ w + x @ w).tanh(), h), xs[0], xs, reverse=True)

    assert_as_the_loop(run, [w, xs])
    tracing._cells.clear()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_each_sequence_runs_for_its_own_length(reverse, compiled, backend):
    w, xs, lengths = variable(2, 2, device=backend), variable(5, 3, 2, device=backend), [2, 0, 5]
    padded = nf.where(
        nf.arange(5)[:, None, None].to(backend) < xs.new_tensor(lengths)[:, None], xs, nf.nan
    )

    def cell(h, x):
        h = (h @ w + x.exp().sqrt()).tanh()
        return h, h * x

    def run(scan):
        given, first = padded.detach() * 0 + xs, xs[0].cos()
        if scan is nf.scan:
            return scan(cell, first, given, lengths=lengths, reverse=reverse)
        lasts, ys = list(first), xs.new_zeros(5, 3, 2)
        for i in 0, 2:
            lasts[i], ys[: lengths[i], i] = scan(cell, first[i], xs[: lengths[i], i], reverse)
        return nf.stack(lasts), ys

    assert_as_the_loop(run, [w, xs], compiled)


@pytest.mark.parametrize("compiled", [False, True])
def test_second_derivatives_see_the_same_draws_and_statistics(compiled, device):
    w, xs = variable(3, 3, device=device), variable(4, 3, 3, device=device)

    def run(scan):
        norm, derived = nn.BatchNorm1d(3, device=device).double(), w.sin()
        _, ys = scan(lambda h, x: (F.dropout(h @ derived + x @ w, 0.4).tanh(), norm(h)), w, xs)
        grads = nf.autograd.grad(ys.sin().sum(), [w, xs], create_graph=True)
        return *grads, norm.running_var

    assert_as_the_loop(run, [w, xs], compiled, 1e-7)


def test_the_backward_pass_can_be_mapped():
    w, xs = variable(3), variable(4, 3)
    found, expected = (
        nf.autograd.functional.jacobian(
            lambda w, scan=scan: scan(lambda h, x: ((h * w + x).sin(), h), w, xs)[1],
            w,
            vectorize=mapped,
        )
        for scan, mapped in ((nf.scan, True), (looped, False))
    )
    assert nf.allclose(found, expected)


def test_checkpoints_keep_a_part_of_the_activations():
    layer, xs = LayerNormLSTM(2, 16), nf.randn(400, 4, 2)

    def kept(checkpoint):
        node = nf.scan(layer.cell, (nf.zeros(4, 16),) * 2, xs, checkpoint=checkpoint)[1].grad_fn
        held = [node.saved, *(state for _, state in node.segments)]
        return sum(x.tensor._storage.nbytes for operands in held for x in operands.values())

    assert kept(True) < kept(False) / 20


def test_a_bad_index_in_a_step_names_its_op(backend):
    table, xs = nf.arange(1, 5, device=backend), nf.zeros(9, 1, device=backend)
    with pytest.raises(IndexError, match="4"):
        nf.scan(lambda i, x: (table[i], None), table[:1], xs)[0].tolist()


def test_it_compiles_once_whatever_the_length():
    cell = nn.GRUCell(2, 3)
    tracing._cells.clear()
    for steps in 1, 7, 300:
        h, y = nf.scan(lambda h, x: (cell(x, h), None), nf.zeros(4, 3), nf.randn(steps, 4, 2))
        h.sum().backward()
    (traced,) = tracing._cells.values()
    assert (len(traced.forward._schedules), len(traced.gradients), y) == (1, 1, None)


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
    with pytest.raises(nf.errors.TraceError, match="changes `seen`"):
        scan(collecting, None, nf.ones(4, 1))
    with pytest.raises(nf.errors.TraceError, match="escaped"):
        seen[0] + 1


@pytest.mark.parametrize("wrap", [float, nf.tensor])
def test_a_number_that_python_changes_is_refused(wrap):
    with pytest.raises(nf.errors.TraceError, match="did other things"):
        nf.scan(lambda h, x: (h, x * wrap(random.SystemRandom().random())), None, nf.ones(4, 1))


def test_a_branch_on_pythons_state_is_refused_at_every_call():
    counts = [0] * 32
    own, generator, seen, count = random.Random(0), np.random.default_rng(0), [], 0

    def counting(h, x):
        nonlocal count
        count += 1
        return h + x * (count > 99), None

    steps = {
        "random's state": lambda h, x: (h + (x if random.random() < 0.9 else h), None),
        "numpy.random's": lambda h, x: (h + (x if np.random.rand() < 0.9 else h), None),
        "`counts`": lambda h, x: (h + x * (counts.insert(20, counts.pop(20) + 1) or 1), None),
        "`own`": lambda h, x: (h + (x if own.random() < 0.9 else h), None),
        "`generator`": lambda h, x: (h + (x if generator.random() < 0.9 else h), None),
        "`seen`": lambda h, x: (h + x, seen.append(h)),
        "`count`": counting,
    }
    for words, step in [*steps.items()] * 5:
        with pytest.raises(nf.errors.TraceError, match=words):
            nf.scan(step, nf.ones(()), nf.ones(4))


def test_a_step_may_fill_a_cache_use_an_array_and_reorder_its_keys():
    cache, array = {}, np.array([1.0, 2.0])

    def step(carry, x):
        scale = cache.setdefault("scale", 3)
        return {"b": carry["b"] * nf.tensor(array), "a": carry["a"] + scale * x}, None

    first = dict.fromkeys("ab", nf.ones(2, dtype=nf.float64))
    last, _ = nf.scan(step, first, nf.ones(3))
    assert (last["a"].tolist(), last["b"].tolist()) == ([10, 10], [1, 8])


def test_a_step_may_call_backward():
    w, xs = variable(2), nf.ones(5, 2, dtype=nf.float64)
    nf.scan(lambda h, x: (h, (w * x).sum().backward()), None, xs)
    assert w.grad.tolist() == [5, 5]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_lookup_adds_only_to_its_rows_of_the_gradient(sparse, device):
    table = nn.Embedding(50, 3, sparse=sparse, device=device, dtype=nf.float64)
    first, tokens = variable(2, 3, device=device), nf.randint(9, (7, 2), device=device)
    grads = []
    for scan in looped, nf.scan:
        last, _ = scan(lambda h, i: ((h * table(i)).tanh() + table(i + 1), None), first, tokens)
        steps = scan is nf.scan and last.grad_fn.whole.step.instructions
        grads += nf.autograd.grad(last.sum(), table.weight)
    assert grads[1].is_sparse == sparse
    assert nf.allclose(grads[0].to_dense(), grads[1].to_dense())
    assert sparse or sum(step.outputs[0].spec.numel == 150 for step in steps) == 2


@pytest.mark.parametrize("compiled", [False, True])
def test_second_derivatives_do_not_depend_on_what_python_names_by_then(compiled, device):
    layers, xs = (
        [nn.Linear(3, 3).to(device).double() for _ in "ab"],
        variable(4, 2, 3, device=device),
    )

    def run(scan):
        y = xs
        for layer in layers:
            y = scan(lambda h, x: ((layer(h) + x).tanh(), h * x), xs[0], y, reverse=True)[1]  # noqa: B023
        return nf.autograd.grad(y.square().sum(), xs, create_graph=True)

    assert_as_the_loop(run, [xs, *layers[0].parameters(), *layers[1].parameters()], compiled)


def test_transforms_of_a_functional_call():
    model, x = LayerNormLSTM(2, 3).double(), nf.randn(2, 4, 2, dtype=nf.float64)
    parameters = dict(model.named_parameters())
    want = nf.autograd.grad(model(x)[0].square().sum(), list(parameters.values()))
    for transform in nf.func.grad, nf.func.jacrev:
        gradient = transform(lambda p: nf.func.functional_call(model, p, (x,))[0].square().sum())
        assert all(map(nf.allclose, gradient(parameters).values(), want))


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
            self.cell = LayerNormLSTM(2, 3, 0.5)

        def forward(self, xs):
            return nf.scan(self.cell.cell, (xs.new_zeros(4, 3),) * 2, xs)[1]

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


def changed_before_a_second_derivative(w, xs):
    def step(h, x):
        h.register_hook(lambda grad: grad * 2)
        return h * w * scale, None

    scale = 2
    loss = nf.scan(step, w, xs)[0].sum()
    scale = 3
    nf.autograd.grad(loss, w, create_graph=True)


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
        (changed_before_a_second_derivative, "now does other things"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x), w, xs, checkpoint=-1), "number of steps"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x), w, xs, lengths=[1, 6]), "6"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x), w, xs[:, 0], lengths=[1]), "steps, batch"),
        (lambda w, xs: nf.scan(lambda h, x: (h, x.sum()), w, xs, lengths=[1, 2]), "2 sequences"),
    ],
)
def test_errors_name_their_cause(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call(variable(2), nf.ones(5, 2, dtype=nf.float64))


@pytest.mark.parametrize("tracer", ["scan", "summary", "export"])
def test_a_cache_that_a_trace_has_filled_is_named_in_the_error(tracer, tmp_path):
    @functools.cache
    def ramp():
        return nf.arange(3.0)

    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + ramp()

    model, x = Shifted(3, 3), nf.ones(2, 3)
    trace = {
        "scan": lambda: nf.scan(lambda carry, row: (carry, model(row)), None, x),
        "summary": lambda: nf.summary(model, x),
        "export": lambda: nf.onnx.export(model, (x,), tmp_path / "model.onnx"),
    }[tracer]
    for run in model, nf.compile(model), lambda x: ramp().tolist(), lambda x: repr(ramp()):
        with pytest.raises(RuntimeError, match=r"functools\.cache, call cache_clear"):
            trace()
            run(x)
        ramp.cache_clear()
    expected = model(x)
    trace()
    assert nf.equal(model(x), expected)
