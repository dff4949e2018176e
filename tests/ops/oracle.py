"""Runs a row of the table in nnframe or in PyTorch, and compares the results."""

import functools
import warnings
import zlib

import numpy as np
import pytest
import torch

from tests.ops.table import ROWS

torch.set_num_threads(1)
TOLERANCE = {"float64": 1e-9, "float32": 3e-5, "float16": 1e-2, "bfloat16": 8e-2}


def draw(row, n=3):
    rng = np.random.default_rng(zlib.crc32(row.name.encode()))
    return [x.array(rng, n) for x in row.inputs]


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
    values = np.array(x.detach().tolist(), complex if x.is_complex() else float)
    return str(x.dtype).split(".")[1], values.reshape(tuple(x.shape))


def oracle(row, arrays, dtype):
    with warnings.catch_warnings(action="ignore"):
        return [plain(y) for y in values_and_gradients(torch, row, tensors(torch, arrays, dtype))]


@functools.cache
def expected(row, dtype, n=3):
    """Return PyTorch's results for the row's own inputs, computed once for all back ends."""
    return oracle(row, draw(row, n), dtype)


def assert_close(results, wanted, dtype):
    assert len(results) == len(wanted)
    for i, (result, (kind, want)) in enumerate(zip(results, wanted)):
        name, got = plain(result)
        assert (i, name, got.shape) == (i, kind, want.shape)
        tolerance = max(TOLERANCE[dtype], TOLERANCE.get(kind, 0))
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            got, want, rtol=tolerance, atol=tolerance * scale, err_msg=f"result {i}"
        )


def rows(keep=lambda row: True):
    kept = [row for row in ROWS if keep(row)]
    return pytest.mark.parametrize("row", kept, ids=[row.name for row in kept])
