"""Every row of the table, on every back end."""

import numpy as np
import pytest

import nnframe as nf
from tests.ops.oracle import (
    assert_close,
    draw,
    expected,
    listed,
    plain,
    rows,
    tensors,
    values_and_gradients,
    weights_for,
)
from tests.ops.table import N
from tests.support.backends import BACKENDS, on_backend
from tests.support.compiled import breaks, programs


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    """One back end for all of this file's tests in turn, which then share its cached plans."""
    with on_backend(request.param) as device:
        yield device


def scattered(x):
    """The same values with the axes reversed in memory, gaps, and a start that is not aligned."""
    room = x.new_zeros([2 * n + 1 for n in reversed(x.shape)] + [2])
    return room[(*[slice(1, None, 2)] * x.ndim, 1)].T.copy_(x).detach()


@rows()
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_gradients(row, dtype, backend):
    arrays = draw(row)
    results = values_and_gradients(nf, row, tensors(nf, arrays, dtype, backend))
    assert all(y.device.type == backend for y in results)
    assert_close(results, expected(row, dtype), dtype)


@rows()
def test_strided_inputs(row, backend):
    arrays = draw(row)
    results = values_and_gradients(nf, row, tensors(nf, arrays, "float32", backend, scattered))
    assert_close(results, expected(row, "float32"), "float32")


@rows(lambda row: any(size is N for x in row.inputs for size in x.shape))
def test_empty_inputs(row, backend):
    arrays = draw(row, n=0)
    results = values_and_gradients(nf, row, tensors(nf, arrays, "float64", backend))
    assert_close(results, expected(row, "float64", n=0), "float64")


@rows(lambda row: row.name not in ("integers", "bitwise", "bitcast"))  # these have no float input
def test_second_derivatives(row, backend):
    """The derivative of the gradient along a direction, against a central difference."""
    arrays, rng, step = draw(row), np.random.default_rng(1), 1e-6
    directions = [rng.standard_normal(a.shape) if a.dtype.kind == "f" else 0 for a in arrays]

    def first(t, create_graph):
        moved = [
            a if a.dtype.kind != "f" else np.asarray(a + t * d) for a, d in zip(arrays, directions)
        ]
        inputs = tensors(nf, moved, "float64", backend)
        variables = [x for x in inputs if x.requires_grad]
        loss = sum(x.sum() * 0 for x in variables)
        for y in listed(row.call(nf, *inputs)):
            if y.requires_grad:
                loss = loss + (y * weights_for(y) * (1 + y.sin())).sum()
        grads = nf.autograd.grad(loss, variables, create_graph=create_graph)
        return variables, sum((g * weights_for(g)).sum() for g in grads) + 0 * loss

    if row.detaches:  # its last input
        directions[-1] = 0 * directions[-1]
    variables, total = first(0, True)
    second = nf.autograd.grad(total, variables, materialize_grads=True)
    along = sum(
        (plain(g)[1] * d).sum() for g, d in zip(second, (d for d in directions if np.ndim(d) or d))
    )
    difference = (first(step, False)[1] - first(-step, False)[1]).item() / (2 * step)
    assert along == pytest.approx(difference, rel=1e-5, abs=1e-6)


@rows(lambda row: not row.reads_values)
def test_compiled(row, backend):
    def both_passes(*inputs):
        return values_and_gradients(
            nf, row, [x.requires_grad_(x.is_floating_point()) for x in inputs]
        )

    arrays, compiled = draw(row), nf.compile(both_passes)
    wanted = expected(row, "float32")
    both_passes(*tensors(nf, arrays, "float32", backend))
    for _ in range(2):
        assert_close(compiled(*tensors(nf, arrays, "float32", backend)), wanted, "float32")
    assert len(programs(compiled)) <= 1 and not breaks(compiled)


@rows()
@pytest.mark.parametrize("taped", [True, False])
def test_a_hit_in_the_call_cache_computes_with_the_new_values(row, taped, backend):
    rng = np.random.default_rng(5)
    with nf.set_grad_enabled(taped):
        for _ in range(2):
            others = [
                a * 0.9 if a.dtype.kind == "f" else x.array(rng, 3)
                for a, x in zip(draw(row), row.inputs)
            ]
            values_and_gradients(nf, row, tensors(nf, map(np.asarray, others), "float32", backend))
        results = listed(row.call(nf, *tensors(nf, draw(row), "float32", backend)))
        assert_close(results, expected(row, "float32")[: len(results)], "float32")
    results = values_and_gradients(nf, row, tensors(nf, draw(row), "float32", backend))
    assert_close(results, expected(row, "float32"), "float32")


@rows(lambda row: row.bad)
def test_bad_inputs(row, backend):
    call, *words = row.bad
    inputs = tensors(nf, draw(row), "float32", backend)
    with pytest.raises(nf.errors.Error) as caught:
        call(nf, *inputs).tolist()
    assert [word for word in words if word not in str(caught.value)] == []
    assert_close(values_and_gradients(nf, row, inputs), expected(row, "float32"), "float32")
