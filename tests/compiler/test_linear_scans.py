"""`nf.linear_recurrence` and `nf.associative_scan` do what a loop does, fused or not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.compiler.fusion import sweeps
from nnframe.models import Mamba
from tests.compiler.test_scan import variable
from tests.support.compiled import programs


def looped(a, b, dim, initial=None, *, reverse=False):
    steps = list(zip(*(x.unbind(dim) for x in nf.broadcast_tensors(a, b))))
    h, hs, order = 0 if initial is None else initial, [], -1 if reverse else 1
    for decay, inflow in steps[::order]:
        hs.append(h := decay * h + inflow)
    return nf.stack(hs[::order], dim)


def assert_as_the_loop(run, variables, compiled, tolerance=1e-10):
    def both_passes(recurrence):
        outputs = list(run(recurrence))
        loss = sum(y.abs().sin().sum() for y in outputs if y.requires_grad)
        return outputs + list(nf.autograd.grad(loss, variables, materialize_grads=True))

    found = nf.compile(both_passes, disable=not compiled)(nf.linear_recurrence)
    for ours, expected in zip(found, both_passes(looped), strict=True):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        assert (ours - expected).abs().max() <= tolerance * max(expected.abs().max(), 1)


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(sweeps, "CACHED", 1)


NEIGHBOURS = [
    "scan((x * w).cos(), x * c, 1, first)",
    "scan(w.sin(), h * c, 1, reverse=True)",
    "scan(h.tanh(), c, 1, h.detach()[:, 0].clone())",
    "h * c + x",
    "h - h.mean(3, True)",
    "h * h.sum((0, 1)).cos()",
    "h.transpose(2, 3).reshape(h.shape)",
]
READERS = ["(h * c).sum(3)", "h.sum(2)", "h[:, -1].clone()", "h.detach()[:, 0] * 2", "h", "h.sum()"]


@settings(max_examples=12)
@given(
    parts=st.lists(st.sampled_from(NEIGHBOURS), max_size=3),
    readers=st.lists(st.sampled_from(READERS), min_size=1, max_size=3),
    steps=st.sampled_from([1, 16, 69]),
    compiled=st.sampled_from([True, True, False]),
)
def test_random_neighbours(backend, short_chunks, parts, readers, steps, compiled):
    shapes = {"x": (2, steps, 3, 1), "c": (2, steps, 1, 5), "w": (3, 5), "first": (2, 1, 5)}
    given = {name: variable(*shape, device=backend) for name, shape in shapes.items()}

    def run(scan):
        names = given | {"scan": scan}
        for part in NEIGHBOURS[0], *parts:
            names["h"] = eval(part, names)
        return [eval(reader, names) for reader in readers] + [names["h"].sum(3)]

    assert_as_the_loop(run, list(given.values()), compiled)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dim", [0, -1])
def test_complex_numbers(dim, compiled, backend):
    angle, b, first = (variable(*shape, device=backend) for shape in [(3,), (40, 3, 2), (3, 2)])

    def run(scan):
        a, z = nf.polar(angle.cos().abs(), angle), nf.view_as_complex(b)
        a, z = (a, z) if dim == 0 else (a[:, None], z.t())
        return [scan(a, z, dim, nf.view_as_complex(first)), scan(a.real, z, dim, reverse=True)]

    assert_as_the_loop(run, [angle, b, first], compiled)


@pytest.mark.parametrize(("dtype", "tolerance"), [(nf.float32, 2e-5), (nf.bfloat16, 8e-3)])
def test_a_hundred_thousand_steps_keep_their_digits(dtype, tolerance, device):
    a, b = (1 - nf.rand(100_000, 2) / 500).to(dtype), nf.rand(100_000, 2).to(dtype)
    found = nf.linear_recurrence(a.to(device), b.to(device), 0).cpu()
    h, expected = 0.0, []
    for decay, inflow in zip(a[:, 1].tolist(), b[:, 1].tolist()):
        expected.append(h := decay * h + inflow)
    assert found.dtype is dtype
    assert (found[:, 1] / nf.tensor(expected, dtype=nf.float64) - 1).abs().max() < tolerance


def test_growth_before_the_first_input_makes_no_nan(device):
    b = nf.zeros(5000, device=device)
    b[-2] = 1
    assert nf.linear_recurrence(b * 0 + 1000, b, 0)[-3:].tolist() == [0, 1, 1000]


def test_a_compiled_mamba_block_never_stores_its_states(backend, short_chunks):
    layer, x = Mamba(8, 32).to(backend), nf.randn(2, 256, 8, device=backend)

    def step(state):
        y, state = layer(x, state)
        return nf.autograd.grad(y.square().sum(), list(layer.parameters())), [
            s.detach() for s in state
        ]

    compiled, state = nf.compile(step), step(None)[1]
    for ours, eager in zip(*([*f(state)[0], *f(state)[1]] for f in (compiled, step)), strict=True):
        assert (ours - eager).abs().max() <= 1e-4 * eager.abs().max()
    (program,) = programs(compiled)
    steps = program.replay.program.instructions
    assert max(y.storage.nbytes for step in steps for y in step.outputs) <= x.nbytes * 2 * 32 / 4


def product(earlier, later):
    return {"a": earlier["a"] @ later["a"], "n": [earlier["n"][0] + later["n"][0]]}


@pytest.mark.parametrize("steps", [1, 2, 7, 12])
@pytest.mark.parametrize("reverse", [False, True])
def test_an_associative_scan_keeps_the_order(steps, reverse, device, maybe_compile):
    a, n = variable(2, steps, 3, 3, device=device), nf.ones(4, steps, dtype=nf.int64, device=device)
    found = maybe_compile(nf.associative_scan)(product, {"a": a, "n": [n]}, 1, reverse)
    order, products = -1 if reverse else 1, []
    for x in a.unbind(1)[::order]:
        products.append(products[-1] @ x if products else x)
    expected = nf.stack(products[::order], 1)
    assert nf.allclose(found["a"], expected)
    assert found["n"][0][0].tolist() == list(range(1, steps + 1))[::order]
    assert nf.allclose(*(nf.autograd.grad(y.sin().sum(), a)[0] for y in (found["a"], expected)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nf.linear_recurrence(x, x[:2], 0), "shapes"),
        (lambda x: nf.linear_recurrence(x, x, 2), "out of range"),
        (lambda x: nf.linear_recurrence(x, x, 0, x), r"one step is \(4,\)"),
        (lambda x: nf.linear_recurrence(x.long(), x.long(), 0), "expected floats"),
        (lambda x: nf.linear_recurrence([0.5], x, 0), "expected an nnframe Tensor"),
        (lambda x: nf.linear_recurrence(x[0, 0], x[0, 0], 0), "0-d"),
        (lambda x: nf.associative_scan(nf.add, (x, x[:2]), 0), "one length"),
        (lambda x: nf.associative_scan(nf.add, [1, 2], 0), "must be a tensor"),
        (lambda x: nf.associative_scan(lambda a, b: a.sum(), x, 0), r"returns float32\[\]"),
    ],
)
def test_errors_name_their_cause(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call(nf.ones(3, 4))


def test_the_decay_and_the_first_state_may_be_numbers():
    returns = nf.linear_recurrence(0.5, nf.ones(3).half(), 0, 4, reverse=True)
    assert (returns.dtype, returns.tolist()) == (nf.float16, [2.25, 2.5, 3])
