"""Every row of the table, on every back end."""

import functools
import warnings
import zlib

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.core import dispatch
from nnframe.core.dispatch import copy_in
from nnframe.core.op import OPS
from nnframe.core.spec import channels_last
from tests.ops.table import ROWS, N

torch.set_num_threads(1)
TOLERANCE = {"float64": 1e-9, "float32": 3e-5, "float16": 1e-2, "bfloat16": 8e-2}


def rows(keep=lambda row: True):
    kept = [row for row in ROWS if keep(row)]
    return pytest.mark.parametrize("row", kept, ids=[row.name for row in kept])


def draw(row, n=3):
    rng = np.random.default_rng(zlib.crc32(row.name.encode()))
    return [x.array(rng, n) for x in row.inputs]


def scattered(x):
    """The same values with the axes reversed in memory, gaps, and a start that is not aligned."""
    room = x.new_zeros([2 * n + 1 for n in reversed(x.shape)] + [2])
    return room[(*[slice(1, None, 2)] * x.ndim, 1)].T.copy_(x).detach()


def tensors(m, arrays, dtype, device="cpu", layout=lambda x: x):
    made = [
        m.tensor(a, dtype=getattr(m, dtype) if a.dtype.kind == "f" else None, device=device)
        for a in arrays
    ]
    return [layout(x).requires_grad_(x.is_floating_point()) for x in made]


def weights_for(y):
    return y.new_tensor(np.cos(np.arange(y.numel()) * 1.7 + 1).round(1).reshape(tuple(y.shape)))


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def values_and_gradients(m, row, inputs):
    outputs = listed(row.call(m, *inputs))
    tracked = [y for y in outputs if y.requires_grad]
    variables = [x for x in inputs if x.requires_grad]
    if not tracked:
        return outputs
    seeds = [weights_for(y) for y in tracked]
    return outputs + list(m.autograd.grad(tracked, variables, seeds, materialize_grads=True))


def plain(x):
    return str(x.dtype).split(".")[1], np.array(x.detach().double().tolist()).reshape(
        tuple(x.shape)
    )


def oracle(row, arrays, dtype):
    with warnings.catch_warnings(action="ignore"):
        return [plain(y) for y in values_and_gradients(torch, row, tensors(torch, arrays, dtype))]


def assert_close(results, expected, dtype):
    assert len(results) == len(expected)
    for i, (result, (kind, want)) in enumerate(zip(results, expected)):
        name, got = plain(result)
        assert (i, name, got.shape) == (i, kind, want.shape)
        tolerance = max(TOLERANCE[dtype], TOLERANCE.get(kind, 0))
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            got, want, rtol=tolerance, atol=tolerance * scale, err_msg=f"result {i}"
        )


@rows()
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_gradients(row, dtype, backend):
    arrays = draw(row)
    results = values_and_gradients(nf, row, tensors(nf, arrays, dtype, backend))
    assert all(y.device.type == backend for y in results)
    assert_close(results, oracle(row, arrays, dtype), dtype)


@rows(lambda row: row.name not in ("casts", "creation", "integers"))  # these name their dtypes
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(row, dtype, device):
    """Against float32 on the same, rounded, inputs."""
    inputs = tensors(nf, draw(row), dtype, device)
    rounded = [
        x.detach().cpu().double().numpy() if x.is_floating_point() else x.cpu().numpy()
        for x in inputs
    ]
    expected = [
        (dtype if kind == "float32" else kind, y) for kind, y in oracle(row, rounded, "float32")
    ]
    assert_close(values_and_gradients(nf, row, inputs), expected, dtype)


@rows()
def test_strided_inputs(row, backend):
    arrays = draw(row)
    results = values_and_gradients(nf, row, tensors(nf, arrays, "float32", backend, scattered))
    assert_close(results, oracle(row, arrays, "float32"), "float32")


@rows()
def test_results_are_exported_with_the_strides_that_they_report(row):
    """Also from inputs in the hidden layout."""

    def hidden(x):
        return copy_in(x, channels_last)

    arrays = draw(row)
    results = values_and_gradients(nf, row, tensors(nf, arrays, "float32", "cpu", hidden))
    assert_close(results, oracle(row, arrays, "float32"), "float32")
    for y in (y for y in results if y.numel() and y.layout is nf.strided):
        array = y.detach().numpy()
        steps = [(step // array.itemsize, own) for step, own in zip(array.strides, y.stride())]
        assert all(step == own for (step, own), n in zip(steps, y.shape) if n > 1)
        assert array.flags.writeable and array.ctypes.data == y.data_ptr()
        np.testing.assert_array_equal(array, y.tolist())


@rows(lambda row: any(size is N for x in row.inputs for size in x.shape))
def test_empty_inputs(row, backend):
    arrays = draw(row, n=0)
    results = values_and_gradients(nf, row, tensors(nf, arrays, "float64", backend))
    assert_close(results, oracle(row, arrays, "float64"), "float64")


@rows(lambda row: row.name not in ("integers", "bitwise"))  # these have no float input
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
    expected = oracle(row, arrays, "float32")
    both_passes(*tensors(nf, arrays, "float32", backend))
    for _ in range(2):
        assert_close(compiled(*tensors(nf, arrays, "float32", backend)), expected, "float32")
    assert len(compiled._used) == 1


@rows(lambda row: row.bad)
def test_bad_inputs(row, backend):
    call, *words = row.bad
    inputs = tensors(nf, draw(row), "float32", backend)
    with pytest.raises(nf.errors.Error) as caught:
        call(nf, *inputs).tolist()
    assert [word for word in words if word not in str(caught.value)] == []
    assert_close(
        values_and_gradients(nf, row, inputs), oracle(row, draw(row), "float32"), "float32"
    )


def test_every_op_has_a_row(monkeypatch):
    seen = {"map", "epilogue", "map_reduce"}  # under every elementwise row, eager or compiled
    seen |= {"transfer", "rnn_grad", "rectified_norm_grad", "gated_norm_grad"}  # only on a GPU
    seen |= {"uniform", "loop"}  # test_random and test_scan
    seen |= {"collective", "wait", "all_sum"}  # test_distributed, on several ranks

    def spy(plan_for, op, *key):
        seen.add(op.name)
        return plan_for(op, *key)

    monkeypatch.setattr(dispatch, "plan_for", functools.partial(spy, dispatch.plan_for))
    for row in ROWS:
        values_and_gradients(nf, row, tensors(nf, draw(row), "float32"))
    assert set(OPS) - seen == set()
