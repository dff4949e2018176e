"""Integer groups in narrow lanes give what they would in int64."""

import operator

import numpy as np
import pytest

import nnframe as nf
from nnframe.backends.cpu.narrowing import narrowed
from nnframe.core import dtypes
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import MAP
from tests.backends.cpu.kernels import assert_same, f32, function, i64, reference

NARROW = dtypes.REAL[:5]
ARITIES = dict.fromkeys("neg abs sign relu".split(), 1) | {"where": 3, "clamp": 3}
ARITIES |= dict.fromkeys("add sub mul maximum minimum gate eq ne lt le".split(), 2)
ARITIES |= dict.fromkeys(
    "floor_divide remainder fmod bitwise_and bitwise_or bitwise_xor".split(), 2
)
ARITIES |= {"bitwise_left_shift": 2, "bitwise_right_shift": 2}


def integers(draw, size, dtype):
    """Random bits, mixed with the dtype's limits, small numbers and powers of two."""
    if dtype is dtypes.bool_:
        return draw.rng.random(size) < 0.5
    info = np.iinfo(dtype.numpy)
    edges = np.array([info.min, info.max, 0, 1, -1, 2, 64]).astype(dtype.numpy)
    bits = draw.rng.integers(info.min, info.max, size, dtype.numpy, endpoint=True)
    return np.where(draw.rng.random(size) < 0.5, bits, draw.rng.choice(edges, size))


def lanes_of(group, *operands):
    return narrowed(group, tuple((dtype, False) for dtype in operands)).lanes


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_each_function(run_alone, draw, dtype):
    for name, arity in ARITIES.items():
        inputs = [integers(draw, 1001, dtype) for _ in range(arity)]
        for result in dtype, dtypes.bool_, i64:
            call = MAP, function(name, i64, arity), inputs
            assert_same(*(f(*call, [np.empty(1001, result.numpy)]) for f in (run_alone, reference)))


def test_random_groups(run_alone, draw):
    seen = set()
    for _ in range(300):
        types = [draw.pick(*NARROW) for _ in range(2)]
        steps = [ScalarOp("load", i64, (i,)) for i in range(2)]
        for _ in range(draw.pick(1, 2, 4)):
            name, usable = (
                draw.pick(*ARITIES),
                [i for i, s in enumerate(steps) if s.dtype is not f32],
            )
            steps.append(
                ScalarOp(name, i64, tuple(draw.pick(*usable) for _ in range(ARITIES[name])))
            )
            if draw.pick(True, False, False):  # by way of a comparison of floats
                last = len(steps) - 1
                steps += [ScalarOp("cast", f32, (i,)) for i in (0, last)]
                steps.append(ScalarOp("lt", f32, (last + 1, last + 2)))
            if steps[-1].dtype is f32 or draw.pick(True, False):
                steps.append(ScalarOp("cast", draw.pick(*types, *NARROW, i64), (len(steps) - 1,)))
        group, result = FusionGroup(2, tuple(steps), (len(steps) - 1,)), draw.pick(*types, i64, f32)
        seen.add(lanes_of(group, *types, result))
        size = draw.pick(5, 9001)
        call = MAP, group, [integers(draw, draw.pick(size, size, 1), dtype) for dtype in types]
        assert_same(*(f(*call, [np.empty(size, result.numpy)]) for f in (run_alone, reference)))
    assert seen == {*NARROW, i64}


def test_lanes_are_as_narrow_as_the_result_allows():
    bool_, uint8, int8, int16, int32 = NARROW
    assert lanes_of(function("bitwise_and", i64, 2), bool_, bool_, bool_) is bool_
    assert lanes_of(function("mul", i64, 2), uint8, uint8, uint8) is uint8
    assert lanes_of(function("mul", i64, 2), uint8, uint8, int32) is int32
    assert lanes_of(function("mul", i64, 2), uint8, uint8, f32) is i64
    assert lanes_of(function("add", i64, 2), int8, int8, int8) is int8
    assert lanes_of(function("lt", i64, 2), uint8, int8, bool_) is int16
    assert lanes_of(function("remainder", i64, 2), int8, int8, int8) is int32


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_numbers_beyond_the_lanes(draw, dtype):
    values = integers(draw, 301, dtype)
    x, wide = nf.tensor(values), values.astype(np.int64)
    compare = nf.compile(lambda x, number: (x.long() < number, x.long() == number))
    for number in 0, 1, 2, -1, 127, 128, 255, 256, -129, 2**15, 2**31, -(2**31) - 1, 1:
        is_less, is_equal = compare(x, number)
        np.testing.assert_array_equal(is_less.numpy(), wide < number)
        np.testing.assert_array_equal(is_equal.numpy(), wide == number)


@pytest.mark.parametrize("dtype", NARROW[1:], ids=str)
def test_shifts(draw, dtype):
    values = integers(draw, 301, dtype)
    counts = draw.rng.integers(-2, 8 * dtype.itemsize + 2, 301).astype(dtype.numpy)
    for shift in operator.lshift, operator.rshift:
        for count in *range(8 * dtype.itemsize), counts:
            np.testing.assert_array_equal(shift(nf.tensor(values), count), shift(values, count))


def test_any_byte_but_zero_is_true(run_alone, draw):
    a, b = (integers(draw, 301, dtypes.uint8) for _ in range(2))
    for name in "bitwise_and", "bitwise_xor", "eq", "add":
        group, outputs = function(name, i64, 2), [[np.empty(301, np.uint8)] for _ in range(2)]
        got = run_alone(MAP, group, [a.view(bool), b.view(bool)], outputs[0])
        assert_same(got, reference(MAP, group, [a != 0, b != 0], outputs[1]))
