"""Every row of the table in half precision and in the hidden layout, on the default back ends."""

import numpy as np
import pytest

import nnframe as nf
from nnframe.core.dispatch import copy_in
from nnframe.core.spec import channels_last
from tests.ops.oracle import (
    assert_close,
    draw,
    expected,
    oracle,
    rows,
    tensors,
    values_and_gradients,
)


@rows(lambda row: row.name not in ("casts", "creation", "integers"))  # these name their dtypes
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(row, dtype, device):
    """Against float32 on the same, rounded, inputs."""
    inputs = tensors(nf, draw(row), dtype, device)
    rounded = [
        x.detach().cpu().double().numpy() if x.is_floating_point() else x.cpu().numpy()
        for x in inputs
    ]
    wanted = [
        (dtype if kind == "float32" else kind, y) for kind, y in oracle(row, rounded, "float32")
    ]
    assert_close(values_and_gradients(nf, row, inputs), wanted, dtype)


@rows()
def test_results_are_exported_with_the_strides_that_they_report(row):
    """Also from inputs in the hidden layout."""

    def hidden(x):
        return copy_in(x, channels_last)

    arrays = draw(row)
    results = values_and_gradients(nf, row, tensors(nf, arrays, "float32", "cpu", hidden))
    assert_close(results, expected(row, "float32"), "float32")
    for y in (y for y in results if y.numel() and y.layout is nf.strided):
        array = y.detach().numpy()
        steps = [(step // array.itemsize, own) for step, own in zip(array.strides, y.stride())]
        assert all(step == own for (step, own), n in zip(steps, y.shape) if n > 1)
        assert array.flags.writeable and array.ctypes.data == y.data_ptr()
        np.testing.assert_array_equal(array, y.tolist())
