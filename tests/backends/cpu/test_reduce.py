"""The C++ reductions, alone and fused with an elementwise group."""

from itertools import product
from operator import attrgetter

import numpy as np
import pytest

from nnframe.core import dtypes
from nnframe.core.op import MAP
from nnframe.core.spec import channels_last
from nnframe.ops.compiler_ops import MAP_REDUCE, MapReduce
from nnframe.ops.reduce.reduction import REDUCE, Reduce
from tests.backends.cpu.kernels import (
    FLOATS,
    check,
    f32,
    f64,
    i64,
    random_group,
    reference,
    spec_of,
)


def test_reductions(run, draw):
    for _ in range(60):
        shape = [draw.pick(1, 2, 5, 19) for _ in range(draw.pick(0, 1, 2))]
        shape += [draw.pick(1, 3, 40, 300) for _ in range(draw.pick(0, 1, 2 - len(shape) // 2))]
        dims = tuple(axis for axis in range(len(shape)) if draw.pick(True, False))
        kind, dtype = (
            draw.pick("sum", "sum", "max", "min", "prod"),
            draw.pick(f32, f32, f64, i64, dtypes.int8),
        )
        x = draw.any_layout(shape, dtype.numpy)
        if kind == "prod":
            np.copyto(x, np.where(x > 0, 1, -1))
        elif dtype.is_floating_point and draw.pick(True, False, False):
            x[tuple(draw.rng.integers(n) for n in shape)] = np.nan
        result = dtype if kind in ("max", "min") else dtype.compute
        check(run, REDUCE, Reduce(kind, dims, draw.pick(True, False), result), [x])


@pytest.mark.parametrize("dtype", dtypes.REAL[:6], ids=str)
def test_integers_at_their_limits(run, draw, dtype):
    limits = (0, 1) if dtype is dtypes.bool_ else attrgetter("min", "max")(np.iinfo(dtype.numpy))
    for shape in (70_001,), (300, 77), (5, 3):
        for value in limits:
            x = np.full(shape, value, dtype.numpy)
            x.flat[draw.rng.integers(x.size)] = sum(limits) - value
            for kind, dim in product(("sum", "prod", "max", "min"), range(len(shape))):
                result = dtype if kind in ("max", "min") else i64
                check(run, REDUCE, Reduce(kind, (dim,), False, result), [x])


@pytest.mark.parametrize("kind", ["argmax", "argmin"])
def test_argmax_and_argmin(run, draw, kind):
    for shape, dim in ((9, 3), 0), ((3, 300, 40), 2), ((4, 21, 30, 5), 2), ((4, 21, 30, 5), 0):
        x = np.rint(draw.array(shape, draw.pick(*FLOATS), channels_last))  # with many ties
        x[x == 3], x[x == -2], x[x == 2] = np.nan, -np.inf, np.inf
        check(run, REDUCE, Reduce(kind, (dim,), draw.pick(True, False), i64), [x])


@pytest.mark.parametrize("kind", ["argmax", "argmin"])
def test_argmax_and_argmin_of_any_layout_and_dtype(run, draw, kind):
    for _ in range(40):
        shape = [draw.pick(1, 3), draw.pick(1, 2, 9), draw.pick(1, 7, 8, 33, 2500)]
        x = draw.any_layout(shape, draw.pick(*FLOATS, np.float16, np.int64, np.uint8, np.bool_))
        if x.dtype.kind == "f":
            x[draw.rng.random(shape) < draw.pick(0, 0.001, 1)] = draw.pick(np.nan, np.inf, -np.inf)
        check(run, REDUCE, Reduce(kind, (draw.pick(0, 1, 2, 2),), False, i64), [x])


@pytest.mark.parametrize("shape", [(3_000_000,), (300_000, 10)])
def test_long_sums_keep_their_digits(run, shape):
    (total,) = run(REDUCE, Reduce("sum", (0,), False, f32), [np.full(shape, 0.1, np.float32)])
    np.testing.assert_allclose(total, shape[0] * 0.1, rtol=2e-6)


def test_groups_are_summed_without_being_stored(run, draw):
    for shape in [(), (7,), (3, 1, 50), (37, 300), (5, 301, 200)] * 3:
        group = random_group(draw, 2)
        group = group._replace(results=group.results[:1])
        shapes = ([draw.pick(n, n, 1) for n in shape] for _ in range(2))
        inputs = [draw.any_layout(own, np.float32) for own in shapes]
        (values,) = reference(MAP, group, inputs, [np.empty(shape, np.float32)])
        attrs = MapReduce(
            group, spec_of(values), Reduce("sum", tuple(range(len(shape))), False, f32)
        )
        (total,) = run(MAP_REDUCE, attrs, inputs, [np.empty((), np.float32)])
        assert abs(total - values.sum(dtype=np.float64)) <= 2e-6 * np.abs(values).sum()
