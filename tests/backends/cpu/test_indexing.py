"""The C++ gather, scatter and argsort, and the kernels that generate numbers."""

import numpy as np
import pytest

import nnframe as nf
from nnframe.core.device import CPU
from nnframe.core.dtypes import bfloat16, float32
from nnframe.core.spec import channels_last, dense
from nnframe.ops.creation import IOTA
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, IndexOptions, ScatterReduce
from nnframe.ops.indexing.sort import ARGSORT
from nnframe.ops.nn.cross_entropy import CROSS_ENTROPY, CrossEntropyOptions
from nnframe.ops.random import NEXT_NORMAL, NEXT_UNIFORM, UNIFORM
from tests.backends.cpu.kernels import (
    FLOATS,
    assert_close,
    assert_same,
    check,
    reference,
)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32, np.int64])
def test_gather_at_evenly_spaced_indices(run, draw, dtype):
    spans = (69, -1, -1), (3, 70, 2), (60, 5, -7), (-5, 5, 1), (0, 70, 1)
    for index in *(np.arange(*span) for span in spans), np.full(9, 4), np.array([0, 1, 2, 4]):
        table = draw.pick(draw.array, draw.any_layout)((300, 70, 1), dtype)
        shared = np.broadcast_to(index[:, None], (300, len(index), 1))
        check(run, GATHER, IndexOptions("test", wrap=True), [table, shared])


def test_gather_and_scatter(run, draw):
    for _ in range(30):
        outer, size, count, inner = (draw.pick(1, 3, 70) for _ in range(4))
        dtype = draw.pick(*FLOATS, np.float16, bfloat16.numpy, np.int64, np.int16, np.uint8)
        lookup = IndexOptions(
            "test",
            wrap=draw.pick(True, False),
            reduce=draw.pick(ScatterReduce.ASSIGN, ScatterReduce.ADD),
        )
        index = draw.rng.integers(-size * lookup.wrap, size, (outer, count, draw.pick(1, inner)))
        index = np.broadcast_to(index, (outer, count, inner))
        table = draw.pick(draw.array, draw.any_layout)((outer, size, inner), dtype)
        (picked,) = check(run, GATHER, lookup, [table, index])
        source, expected = picked + np.ones(1, dtype), table.copy()
        source = np.broadcast_to(source[..., : draw.pick(1, inner)], source.shape)
        reference(SCATTER, lookup, [expected, index, source], [expected])
        assert_close(run(SCATTER, lookup, [table, index, source], [table]), [expected])


@pytest.mark.parametrize("bad", [4, -1, -(2**63)])
def test_a_bad_index_raises_before_any_write(run_alone, bad):
    table, index = np.zeros((1, 4, 1), np.float32), np.array([0, bad]).reshape(1, 2, 1)
    with pytest.raises(IndexError, match=f"test: index {bad} is out of range for size 4"):
        run_alone(
            SCATTER, IndexOptions("test"), [table, index, np.ones((1, 2, 1), np.float32)], [table]
        )
    assert not table.any()
    with pytest.raises(IndexError, match=f"cross_entropy: index {bad} is out of range for size 4"):
        run_alone(
            CROSS_ENTROPY, CrossEntropyOptions(-100, "mean"), [np.zeros((2, 4)), index.ravel()]
        )


def test_argsort(run, draw):
    for _ in range(30):
        shape = draw.pick(1, 3, 40), draw.pick(1, 2, 32, 33, 96, 700)
        x = draw.any_layout(shape, draw.pick(*FLOATS, np.float16, np.int64, np.int8, np.bool_))
        for value in (np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0) if x.dtype.kind == "f" else ():
            x[draw.rng.random(shape) < 0.1] = value
        if x.dtype == np.int64 and draw.pick(True, False):
            x.flat[:2] = (np.iinfo(np.int64).max, np.iinfo(np.int64).min)[: x.size]
        check(run, ARGSORT, draw.pick(True, False), [x])


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [0, 1, 3, 20, 100, 700])
def test_topk_is_the_start_of_a_stable_sort(k, largest):
    x = nf.randn(700, 5).round(decimals=1).t()
    x[0], x[1, ::3], x[2] = nf.nan, nf.nan, nf.arange(700)
    for rows in x, x[3:].long(), x[:, : max(k, 9)]:
        assert nf.equal(rows.topk(k, largest=largest).indices, rows.argsort(1, largest)[:, :k])


@pytest.mark.parametrize("count", [1, 64, 65, 10_003])
def test_kernels_that_advance_the_state(run, count):
    spec, state = dense((count,), float32, CPU), np.array([7, 2**32 - 1])
    (u,), (v,) = (reference(UNIFORM, spec, [state + np.array([0, i])]) for i in range(2))
    normal = np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)
    assert_close(run(NEXT_NORMAL, spec, [twice := state.copy()]), [normal])
    assert_same(run(NEXT_UNIFORM, spec, [state]), [u])
    assert (state.tolist(), twice.tolist()) == ([7, 2**32], [7, 2**32 + 1])


@pytest.mark.parametrize("count", [1, 7, 64, 65, 256, 100_003])
def test_generators(run, count):
    state = np.array([-(2**40) - 5, 2**33 + 1])
    for spec in dense((count,), float32, CPU), dense((1, 2, count), float32, CPU, channels_last):
        assert_same(run(UNIFORM, spec, [state]), reference(UNIFORM, spec, [state]))
    assert_same(run(IOTA, (count, CPU), []), [np.arange(count)])
