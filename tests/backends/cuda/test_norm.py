"""Batch norm and group norm on a GPU."""

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from tests.backends.cuda.compare import (
    FLOATS,
    array,
    assert_agrees,
    batch_norm,
    normal,
)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(5, 3), (37, 50), (9, 16, 21, 19), (4, 44, 9), (2, 1, 9, 30, 31)]
)
def test_batch_norm(shape, dtype):
    assert_agrees(
        batch_norm, normal(*shape), normal(shape[1]), normal(shape[1], seed=2), dtype=dtype
    )


@pytest.mark.parametrize("dtype", [nf.float32, nf.float16])
@pytest.mark.parametrize("shape", [(45, 72, 57, 57), (2_000_000, 5), (9000, 1032)])
def test_batch_norm_past_the_cache(shape, dtype):
    vectors = normal(shape[1]), normal(shape[1], seed=2)
    assert_agrees(batch_norm, normal(*shape), *vectors, dtype=dtype)


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
@pytest.mark.parametrize(
    ("groups", "shape"),
    [(3, (5, 6, 9)), (1, (1, 50, 21, 19)), (8, (37, 8, 4, 5)), (4, (2, 40, 199, 201)), (2, (9, 4))],
)
def test_group_norm(groups, shape, dtype):
    def group_norm(x, weight, bias):
        return F.group_norm(x, groups, weight, bias)

    x = normal(*shape) + normal(shape[1]).view(-1, *[1] * len(shape[2:]))
    assert_agrees(group_norm, x, normal(shape[1], seed=1), normal(shape[1], seed=2), dtype=dtype)


def test_batch_norm_survives_a_large_mean():
    x = (normal(64, 8, 16, 16) + 1e4).float()
    mean, variance = nf.zeros(8, device="cuda"), nf.zeros(8, device="cuda")
    F.batch_norm(x.cuda(), mean, variance, training=True, momentum=1.0)
    np.testing.assert_allclose(array(variance), array(x).var((0, 2, 3), ddof=1), rtol=1e-5)
