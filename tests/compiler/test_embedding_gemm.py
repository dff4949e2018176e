"""The pass that moves a GEMM on embedded rows onto the embedding's small table."""

import math

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.models import LSTMLanguageModel
from tests.support.compiled import last_replay

COUNT, HEIGHT, WIDTH, OUTPUTS = 600, 11, 70, 130


def operands(height=HEIGHT):
    shapes = (height, WIDTH), (OUTPUTS, WIDTH), (OUTPUTS,)
    return nf.randint(height, (COUNT,)), *(nf.randn(s).double().requires_grad_() for s in shapes)


def with_gradients(forward):
    def function(index, *parameters):
        y = forward(index.clone(), *parameters)
        return y, *nf.autograd.grad(y.sin().sum(), parameters, materialize_grads=True)

    return function


def long_steps(function, *arguments):
    """Check it against eager mode, and count the products and sums that go over all the rows."""
    compiled = nf.compile(function)
    for got, want in zip(compiled(*arguments), function(*arguments), strict=True):
        nf.testing.assert_close(got, want, rtol=1e-9, atol=1e-9)
    return sum(
        any(x.spec.shape[:1] == (COUNT,) for x in step.operands)
        for step in last_replay(compiled).program.instructions
        if step.op.name in ("matmul", "epilogue", "reduce")
    )


def rewritten_index(index, table, w, b):
    with nf.no_grad():
        rows = F.embedding(index, table)
    index[1:] = 0
    return F.linear(rows, w, b) * index[:, None].cos()


def rewritten_rows(index, table, w, b):
    rows = F.embedding(index, table.detach())
    rows[0] = 1
    return F.linear(rows, w, b)


def per_element(index, table, w, b):
    return F.linear(table.gather(0, (index[:, None] + nf.arange(WIDTH)) % HEIGHT), w, b)


CASES = {
    "linear": (lambda i, table, w, b: F.linear(F.embedding(i, table), w, b), 0),
    "matmul": (lambda i, table, w, b: (F.embedding(i, table) @ w.t() + b).relu(), 1),
    "negative": (lambda i, table, w, b: F.linear(table[i - HEIGHT], w, b), 0),
    "strided": (lambda i, t, w, b: F.linear(t[nf.stack([i * 0, i], 1)[:, 1]], w, b), 0),
    "sequences": (lambda i, table, w, b: F.linear(table[i.view(20, -1).t()], w, b), 0),
    "tied": (lambda i, table, w, b: F.linear(table[i], w + table[3], b), 0),
    "changed rows": (lambda i, table, w, b: F.linear(table[i].tanh(), w, b), 4),
    "rewritten index": (rewritten_index, 3),
    "rewritten rows": (rewritten_rows, 3),
    "per element": (per_element, 4),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_eager_modes(name):
    forward, remaining = CASES[name]
    assert long_steps(with_gradients(forward), *operands()) == remaining


def test_a_tall_table_is_left_alone():
    assert long_steps(with_gradients(CASES["linear"][0]), *operands(COUNT - 50)) == 4


def test_only_a_scatter_that_adds_is_moved():
    def scatter(index, table, w, g):
        return [table.index_add(0, index, g @ w), table.index_copy(0, index, 2 * g @ w)]

    index, table, w, _ = (x.detach() for x in operands())
    assert long_steps(scatter, index, table, w, nf.randn(COUNT, OUTPUTS).double()) == 1


def test_a_row_that_is_never_looked_up_may_hold_anything():
    index, table, w, b = operands()
    table.data[0] = math.nan
    assert long_steps(with_gradients(CASES["linear"][0]), index.clamp(min=1), table, w, b) == 0


def test_a_bad_index_still_raises():
    index, *parameters = operands()
    index[7] = HEIGHT
    with pytest.raises(IndexError, match="embedding"):
        nf.compile(with_gradients(CASES["linear"][0]))(index, *parameters)


def test_a_language_models_first_layer():
    model = LSTMLanguageModel(HEIGHT, WIDTH, 40, num_layers=1).double()

    def gradients(tokens):
        return nf.autograd.grad(model(tokens)[0].sin().sum(), list(model.parameters()))

    assert long_steps(gradients, nf.randint(HEIGHT, (20, 30))) == 5  # the decoder's, and w_hh's
