"""The transforms against PyTorch's, alone and composed, eager and compiled."""

import gc
import itertools
import weakref

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import func
from nnframe._utils.pytree import tree_leaves
from nnframe.errors import (
    ArgumentError,
    AutogradError,
    DTypeError,
    ShapeError,
    TraceError,
    WriteError,
)
from tests.ops.oracle import assert_close, plain
from tests.support.compiled import breaks


def values(m, *shape, device="cpu", seed=0):
    rng = np.random.default_rng([seed, *shape])
    return m.tensor(rng.standard_normal(shape), device=device)


def assert_same(program, device, compiles=True):
    """`program(m, new)` gives the same leaves in both libraries. `new` makes tensors."""

    def results(m, device, wrap=lambda f: f):
        seeds = itertools.count()
        new = lambda *shape: values(m, *shape, device=device, seed=next(seeds))  # noqa: E731
        return tree_leaves(wrap(program)(m, new))

    wanted = [*map(plain, results(torch, "cpu"))]
    for wrap in (lambda f: f, nf.compile)[: 1 + compiles]:
        assert_close(results(nf, device, wrap), wanted, "float64")


def body(m, w):
    """Return a function of a vector of 3 with views, a write, a lookup and a shared weight."""

    def function(x):
        y = (x @ w).tanh()[..., [2, 0, 1]] * x.flip(-1)
        y[..., 0] = y[..., 1].clone() * x.square().sum(-1)
        return y.softmax(-1) + y * w[0].sin()

    return function


TRANSFORMS = {  # each keeps a function one from vectors to vectors
    "vmap": lambda m, f: lambda x: m.vmap(f)(m.stack([x, x.cos()])).prod(0),
    "vmap over dim 1": lambda m, f: lambda x: m.vmap(f, 1, 1)(m.stack([x, -x], 1)).sum(1),
    "grad": lambda m, f: m.func.grad(lambda x: f(x).square().sum()),
    "jvp": lambda m, f: lambda x: m.func.jvp(f, (x,), (x.sin(),))[1],
    "vjp": lambda m, f: lambda x: m.func.vjp(f, x)[1](x.cos())[0],
    "jacrev": lambda m, f: lambda x: m.func.jacrev(f)(x).square().sum(0),
    "jacfwd": lambda m, f: lambda x: m.func.jacfwd(f)(x).square().sum(0),
}
rng = np.random.default_rng(0)
NESTINGS = [
    *itertools.product(TRANSFORMS, repeat=2),
    *(tuple(map(str, rng.choice(list(TRANSFORMS), 3))) for _ in range(16)),
]


@pytest.mark.parametrize("names", NESTINGS, ids=" of ".join)
def test_transforms_compose_and_backward_goes_through_them(names, device):
    def program(m, new):
        w, x = new(3, 3).requires_grad_(), new(3).requires_grad_()
        function = body(m, w)
        for name in reversed(names):
            function = TRANSFORMS[name](m, function)
        (y := function(x)).square().sum().backward()
        return y, w.grad, x.grad

    assert_same(program, device, compiles=len(names) == 2)


def second_order(m, new):
    w, x = new(3, 3).requires_grad_(), new(4, 3).requires_grad_()
    first = m.autograd.grad(m.vmap(body(m, w))(x).square().sum(), (w, x), create_graph=True)
    return m.autograd.grad(sum(g.square().sum() for g in first), (w, x))


def shared_tables(m, new):
    table, filters = new(7, 4).requires_grad_(), new(2, 1, 2, 2).requires_grad_()

    def one(words):
        rows = m.nn.functional.embedding(words, table)
        return m.conv2d(rows[None, None], filters * 2).square().sum() + (rows @ table.t()).sum()

    words = m.tensor([[0, 1, 1], [6, 1, 2]], device=table.device)
    return m.autograd.grad(m.vmap(one)(words).square().sum(), (table, filters))


def writes_to_an_argument(m, new):
    leaf, w = new(4, 3).requires_grad_(), new(3).requires_grad_()
    x, plain = leaf * 1, new(4, 3)
    y = m.vmap(lambda a, b: a.mul_(2).add_(w).sum() * b.copy_(w.cos())[0].clone())(x, plain)
    return x, plain, m.autograd.grad(y.sum() + x.square().sum() + plain.sum(), (leaf, w))


def hooks_and_no_grad(m, new):
    w = new(3).requires_grad_()

    def one(x):
        with m.no_grad():
            scale = (x * w).sum()
        return (x * w).detach() * w + scale * w.square()

    return m.autograd.grad(m.vmap(one)(new(4, 3)).sum(), w)


def pytrees(m, new):
    def one(pair, named, scale):
        return {"sum": pair[0] + named["a"] * scale, "same": named["b"]}, (pair[1].sum(),)

    mapped = m.vmap(one, ((1, None), {"a": -1, "b": None}), ({"sum": 1, "same": None}, 0))
    return mapped((new(3, 4), new(2)), {"a": new(3, 4), "b": new(2)}, scale=3)


def two_outputs(a, b):
    return {"product": a["x"] @ b, "norm": a["x"].norm()}, b * 2


PROGRAMS = {
    "second order": second_order,
    "shared tables": shared_tables,
    "writes to an argument": writes_to_an_argument,
    "detach and no_grad": hooks_and_no_grad,
    "pytrees": pytrees,
    "one sample": lambda m, new: m.vmap(body(m, new(3, 3)))(new(1, 3)),
    "no samples": lambda m, new: m.vmap(lambda x: (x @ x.t()).sum(0) + 1)(new(0, 2, 3)),
    "chunks": lambda m, new: m.vmap(body(m, new(3, 3)), 1, chunk_size=2)(new(3, 5)),
    "outer product": lambda m, new: m.vmap(m.vmap(m.dot, (None, 0)), (0, None))(
        new(4, 3), new(5, 3)
    ),
    "dtypes of numbers": lambda m, new: m.vmap(lambda x, n: (x > 0) * n.long() + 1)(
        new(4, 3), new(4)
    ),
    "jacrev of trees": lambda m, new: m.func.jacrev(
        two_outputs, (0, 1), has_aux=True, chunk_size=2
    )({"x": new(2, 3)}, new(3)),
    "jacfwd of trees": lambda m, new: m.func.jacfwd(two_outputs, (1, 0), has_aux=True)(
        {"x": new(2, 3)}, new(3)
    ),
    "hessian": lambda m, new: m.func.hessian(lambda a, b: (a @ b).logsumexp(0), (0, 1))(
        new(2, 3), new(3)
    ),
    "jacobian of fused ops": lambda m, new: m.func.jacrev(
        lambda x: m.nn.functional.layer_norm(x, (3,)).log_softmax(1)
    )(new(2, 3)),
    "grad_and_value": lambda m, new: m.func.grad_and_value(lambda a, b: (a.sum(), b), -1, True)(
        new(2), new(3)
    ),
    "the same tensor twice": lambda m, new: m.func.grad(lambda a, b: (a * b * b).sum(), (0, 1))(
        *[new(3)] * 2
    ),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_programs(program, device):
    assert_same(program, device)


def test_linearize_calls_its_function_once():
    calls, x = [], values(nf, 3)
    y, push = func.linearize(lambda x: calls.append(1) or x.sin(), x)
    for scale in 1, 2:
        assert nf.allclose(push(x * scale), x.cos() * x * scale)
    assert len(calls) == 1 and nf.equal(y, x.sin())


def test_results_are_on_the_tape_only_if_something_outside_needs_it():
    x, w = values(nf, 3), values(nf, 3).requires_grad_()
    assert not func.grad(lambda x: x.square().sum())(x).requires_grad
    assert not any(y.requires_grad for y in func.jvp(nf.sin, (x,), (x,)))
    assert func.grad(lambda x: (x * w).square().sum())(x).requires_grad
    with nf.no_grad():
        assert not func.grad(lambda x: (x * w).square().sum())(w).requires_grad


def test_a_shared_weights_gradient_is_never_stored_for_each_sample():
    w, table = (values(nf, 64, 64).requires_grad_() for _ in range(2))
    words = nf.arange(512) % 64
    loss = nf.vmap(lambda i: (w @ (w @ table[i]).tanh()).sum())(words).sum()
    largest = []

    class Sizes(nf.core.modes.Observer):
        def observe(self, event, launch):
            largest.extend(y.numel() for y in event.outputs)
            launch()

    with Sizes():
        loss.backward()
    assert max(largest) == 512 * 64


def test_a_tensor_becomes_batched_when_a_sample_is_written_into_it(device):
    def one(x):
        padded, total = x.new_ones(5), nf.tensor([1.0, 2.0, 3.0], device=device).double()
        view = padded[1:]
        assert total.sum().item() == 6  # what samples share can be read
        padded[2:], total[0] = x, x.sum()
        return view * total[0] + total[1]

    x = values(nf, 4, 3, device=device)
    for mapped in nf.vmap(one), nf.compile(nf.vmap(one)):
        assert nf.allclose(mapped(x), nf.stack([*map(one, x)]))


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_randomness(chunk_size, device):
    def noise(kind):
        return nf.vmap(lambda x: x + nf.randn_like(x), randomness=kind, chunk_size=chunk_size)

    x = nf.zeros(5, 2000, device=device)
    same, apart = noise("same")(x), noise("different")(x)
    assert (same == same[0]).all() and not nf.equal(same, noise("same")(x))
    assert (apart.corrcoef() - nf.eye(5, device=device)).abs().max() < 0.1
    assert abs(apart.std().item() - 1) < 0.05
    nested = nf.vmap(noise("same"), randomness="different")(x.view(5, 4, 500))
    assert (nested == nested[:, :1]).all() and not nf.equal(nested[0], nested[1])
    with pytest.raises(TraceError, match="randomness"):
        noise("error")(x)


class Cube(nf.autograd.Function):
    """Tensor code, whose gradient is off on purpose."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 5 * g * ctx.saved_tensors[0]


class Scaled(nf.autograd.Function):
    """NumPy code, which needs both rules."""

    @staticmethod
    def forward(x, scale):
        return nf.tensor(np.exp(x.numpy()) * scale)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output), ctx.save_for_forward(output)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0], None

    @staticmethod
    def jvp(ctx, tangent, _):
        return tangent * ctx.saved_tensors[0]

    @staticmethod
    def vmap(info, in_dims, x, scale):
        assert info.batch_size == len(x) and in_dims == (0, None)
        return Scaled.apply(x, scale), 0


@pytest.mark.parametrize(
    ("function", "slope"),
    [(Cube.apply, lambda x: 5 * x), (lambda x: Scaled.apply(x, 2), lambda x: 2 * x.exp())],
)
def test_users_functions(function, slope):
    x = values(nf, 2, 3).requires_grad_()
    assert nf.allclose(nf.vmap(nf.vmap(func.grad(function)))(x), slope(x))
    assert nf.allclose(nf.autograd.grad(nf.vmap(function)(x).sum(), x)[0], slope(x))
    for jacobian in func.jacfwd, func.jacrev:
        assert nf.allclose(nf.vmap(jacobian(function))(x), slope(x).diag_embed())


def test_a_jvp_refuses_a_backward_pass_that_would_drop_its_tangents():
    def slope(x, create_graph):
        return nf.autograd.grad(x.pow(3).sum(), x, create_graph=create_graph)[0]

    x, ones = nf.tensor([1.0, 2.0]), nf.ones(2)
    assert func.jvp(lambda x: slope(x, True), (x,), (ones,))[1].tolist() == [6, 12]
    with pytest.raises(nf.errors.AutogradError, match="create_graph"):
        func.jvp(lambda x: slope(x, False), (x,), (ones,))
    constant = func.jvp(lambda x: x * func.grad(nf.sum)(ones), (x,), (ones,))
    assert constant[1].tolist() == [1, 1]


def test_a_jvp_ignores_hooks():
    def function(x):
        (y := x * 3).register_hook(lambda g: -g)
        return y * y

    assert func.jvp(function, (nf.ones(2),), (nf.ones(2),))[1].tolist() == [18, 18]


def test_a_jvp_ignores_an_embeddings_options_for_backward():
    def rows(table):
        return nf.nn.functional.embedding(nf.tensor([0, 1, 1]), table, 0, scale_grad_by_freq=True)

    assert nf.equal(*func.jvp(rows, (table := values(nf, 2, 3),), (table,)))


def test_results_are_no_aliases_of_tangents_or_of_each_other():
    x, tangent = nf.ones(2), nf.ones(2)
    func.jvp(lambda x: x + 1, (x,), (tangent,))[1].zero_()
    a, b = func.grad(lambda a, b: (a + b).square().sum(), (0, 1))(x, x)
    assert (tangent.tolist(), a.zero_().tolist(), b.tolist()) == ([1, 1], [0, 0], [4, 4])


def test_a_sample_prints_its_shape():
    shown = nf.vmap(lambda row: (row, repr(row)), out_dims=(0, None))(nf.ones(2, 3))[1]
    assert shown == "tensor(..., size=(3,))"


def test_an_op_without_a_rule_loops_and_says_so_once():
    op = nf.custom_op("reversed_rows", lambda x: x[::-1].copy())
    x = values(nf, 2, 3)
    with pytest.warns(UserWarning, match="sample by sample") as caught:
        assert all(nf.equal(nf.vmap(op)(x), x.flip(1)) for _ in range(2))
    assert len(caught) == 1


def test_a_transform_leaves_its_tape_to_no_garbage_collector():
    x, probes = values(nf, 3), []

    def function(x):
        probes.append(weakref.ref((y := x.exp()).grad_fn))
        return y

    gc.disable()
    try:
        func.hessian(lambda x: function(x).sum())(x)
        assert probes[0]() is None
    finally:
        gc.enable()


def test_a_compiled_transform_is_one_segment():
    compiled = nf.compile(nf.vmap(func.hessian(lambda x: body(nf, x.outer(x))(x).sum())))
    for _ in range(3):
        compiled(values(nf, 4, 3))
    assert not breaks(compiled)


class Opaque(Cube):
    @staticmethod
    def backward(ctx, g):
        return nf.tensor(g.detach().numpy() * 2)


def escapes(x):
    kept = []
    nf.vmap(lambda row: kept.append(nf.zeros(3).add_(row)) or row)(x)
    return (kept[0] + 1).tolist()


def overwritten(x, is_result):
    x = x.requires_grad_() * 1
    y = nf.vmap(lambda row: row.sin().exp())(x)
    (y if is_result else x).add_(1)
    y.sum().backward()


def twice(x):
    loss = nf.vmap(nf.sin)(x.requires_grad_()).sum()
    loss.backward(), loss.backward()


BAD = [
    (lambda x: nf.vmap(lambda row: row if row.sum() > 0 else -row)(x), TraceError, "each sample"),
    (lambda x: nf.vmap(lambda row: row[row > 0])(x), TraceError, "each sample"),
    (
        lambda x: nf.vmap(lambda row: row.sum().backward())(x.requires_grad_()),
        AutogradError,
        "vmap",
    ),
    (escapes, TraceError, "after vmap"),
    (lambda x: nf.vmap(x[0].clone().add_)(x), WriteError, "all samples share"),
    (lambda x: nf.vmap(nf.nn.BatchNorm1d(1))(x[..., None]), WriteError, "batch norm"),
    (lambda x: nf.vmap(nf.Tensor.relu_)(x.requires_grad_()), WriteError, "leaf"),
    (lambda x: overwritten(x, True), AutogradError, "inplace"),
    (lambda x: overwritten(x, False), AutogradError, "inplace"),
    (twice, AutogradError, "second time"),
    (lambda x: nf.vmap(nf.add)(x, x.t()), ShapeError, "one size"),
    (lambda x: nf.vmap(nf.add)(x, 1), ShapeError, "None in in_dims"),
    (lambda x: nf.vmap(nf.add, (0,))(x, x), ArgumentError, "in_dims"),
    (lambda x: nf.vmap(nf.sin, None)(x), ArgumentError, "no positional"),
    (lambda x: nf.vmap(nf.sin, 2)(x), IndexError, "out of range"),
    (lambda x: nf.vmap(nf.sin, 0, None)(x), ArgumentError, "depends on the samples"),
    (lambda x: nf.vmap(len)(x), DTypeError, "must return dense tensors"),
    (lambda x: nf.vmap(nf.sin, chunk_size=0), ArgumentError, "chunk_size"),
    (lambda x: nf.vmap(nf.sin, randomness="any"), ArgumentError, "randomness"),
    (lambda x: nf.vmap(lambda i: x[i])(nf.tensor([0, 2])), IndexError, "2"),
    (lambda x: func.grad(nf.sin)(x), ShapeError, "0-d"),
    (lambda x: func.grad(nf.sum)(x.long()), DTypeError, "int64"),
    (lambda x: func.grad(nf.sum, 1)(x), ArgumentError, "argnums"),
    (lambda x: func.grad(nf.sum, has_aux=True)(x), ArgumentError, "pair"),
    (lambda x: func.grad(lambda a: a.mul_(2).sum())(x.requires_grad_() * 1), WriteError, "place"),
    (lambda x: func.vjp(nf.sin, x)[1](x[0]), ShapeError, "cotangents"),
    (lambda x: func.jvp(nf.sin, x, x), DTypeError, "tuple"),
    (lambda x: func.jvp(nf.sin, (x,), (x, x)), ArgumentError, "same structure"),
    (lambda x: func.jvp(Opaque.apply, (x,), (x,)), AutogradError, "static method jvp"),
]


@pytest.mark.parametrize(("call", "kind", "words"), BAD, ids=[words for *_, words in BAD])
def test_misuse_raises_and_leaves_no_mode_behind(call, kind, words):
    with pytest.raises(kind, match=words):
        call(nf.ones(2, 3))
    assert nf.core.modes.thread.stack == () and nf.is_grad_enabled()


@pytest.mark.parametrize("steps", [0, 3])
def test_scan_under_vmap_and_jvp(steps, device, maybe_compile):
    w = nf.randn(2, 2, device=device, requires_grad=True)

    def run(first, xs):
        last, ys = nf.scan(lambda h, x: (h.add_(x).tanh() @ w, {"y": h * x}), first, xs)
        return nf.cat([last[None], ys["y"]]) * w[0]

    firsts, xs = nf.randn(4, 2, device=device), nf.randn(4, steps, 2, device=device)
    found, wanted = maybe_compile(nf.vmap(run))(firsts, xs), nf.stack([*map(run, firsts, xs)])
    slopes = [nf.autograd.grad(y.square().sum(), w)[0] for y in (found, wanted)]
    assert nf.allclose(found, wanted, atol=1e-5) and nf.allclose(*slopes, atol=1e-4)
    by_columns = func.jacfwd(run)(firsts[0], xs[0])
    by_rows = nf.autograd.functional.jacobian(lambda h: run(h, xs[0]), firsts[0])
    assert nf.allclose(by_columns, by_rows, atol=1e-5)
