"""The C++ convolutions, direct and Winograd, and pooling."""

import math

import numpy as np
import pytest

from nnframe.backends.cpu.conv import describe_conv
from nnframe.core.runtime.backend import Call
from nnframe.core.settings import Settings
from nnframe.core.spec import channels_last, row_major
from nnframe.ops.compiler_ops import EPILOGUE, Epilogue
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv
from nnframe.ops.nn.pool import MAX_POOL, MAX_POOL_GRAD, SUM_POOL, SUM_POOL_GRAD, Axis, Window
from tests.backends.cpu.kernels import (
    FLOATS,
    assert_close,
    assert_same,
    check,
    reference,
    spec_of,
)


def check_convolution(run, draw, conv, x_shape, w_shape, dtype):
    x = draw.array(x_shape, dtype, channels_last)
    w = draw.array(w_shape, dtype, draw.pick(row_major, channels_last, draw.rng.permutation))
    (y,) = check(run, CONV, conv, [x, w, *draw.pick([], [draw.array(w_shape[:1], dtype)])])
    g = draw.array(y.shape, dtype, channels_last)
    check(run, CONV_INPUT_GRAD, (conv, x_shape), [g, w])
    check(run, CONV_WEIGHT_GRAD, conv, [g, x, w])


def test_convolutions(run, draw):
    for _ in range(25):
        kernel, stride, padding, dilation = (
            (draw.pick(*options), draw.pick(*options))
            for options in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (0, 1, 2, 4), (1, 1, 1, 2))
        )
        sizes = [
            max(1, d * (k - 1) + 1 - 2 * p) + draw.pick(0, 3, 10)
            for k, p, d in zip(kernel, padding, dilation)
        ]
        groups, inputs, outputs = draw.pick(
            (draw.pick(1, 1, 3), draw.pick(1, 3, 9, 33), draw.pick(1, 7, 16, 70)),
            (1, draw.pick(1, 3, 16, 50), draw.pick(8, 50, 64)),
            (draw.pick(2, 21, 32), 1, 1),
        )
        shapes = (draw.pick(1, 2, 7), groups * inputs, *sizes), (groups * outputs, inputs, *kernel)
        check_convolution(
            run, draw, Conv(stride, padding, dilation, groups), *shapes, draw.pick(*FLOATS)
        )


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(19, 3, 1), (18, 1, 2), (1, 37, 1), (2, 50, 3), (2, 2, 21)]
)
def test_groups_that_produce_few_channels(run, draw, groups, inputs, outputs):
    conv = Conv(draw.pick((1, 1), (1, 2)), (2, draw.pick(0, 3)), draw.pick((1, 1), (2, 1)), groups)
    shapes = (2, groups * inputs, 7, draw.pick(9, 140)), (groups * outputs, inputs, 5, 4)
    check_convolution(run, draw, conv, *shapes, draw.pick(*FLOATS))


def test_convolutions_by_im2col(run, draw):
    for conv, x_shape, w_shape in (
        (Conv((1, 1), (1, 1), (1, 1), 1), (2, 37, 2, 3), (70, 37, 3, 3)),
        (Conv((2, 3), (0, 2), (2, 1), 1), (1, 50, 8, 7), (64, 50, 2, 5)),
        (Conv((2, 2), (0, 0), (1, 1), 1), (1, 40, 5, 4), (33, 40, 1, 1)),
        (Conv((1, 1), (0, 0), (1, 1), 1), (3, 19, 40, 41), (21, 19, 1, 1)),
    ):
        dtype = draw.pick(*FLOATS)
        x, w = draw.array(x_shape, dtype, channels_last), draw.array(w_shape, dtype)
        g = draw.array(CONV.shapes(conv, spec_of(x), spec_of(w)).shape, dtype, channels_last)
        for op, attrs, inputs in (
            (CONV, conv, [x, w, draw.array(w_shape[:1], dtype)]),
            (CONV_INPUT_GRAD, (conv, x_shape), [g, w]),
            (CONV_WEIGHT_GRAD, conv, [g, x, w]),
        ):
            result = check(run, op, attrs, inputs)
            specs = (tuple(map(spec_of, arrays)) for arrays in (inputs, result))
            assert describe_conv(Call(op, attrs, *specs, Settings())).kernel == "im2col_conv"


@pytest.mark.parametrize("kernel", [3, 5])
def test_convolutions_by_winograds_method(run, draw, kernel):
    for images, inputs, outputs in (37, 8, 9), (33, 50, 33), (2, 130, 70):
        conv = Conv((1, 1), (draw.pick(0, 1, 2), draw.pick(0, 1, 2, 5)), (1, 1), 1)
        shapes = (images, inputs, draw.pick(15, 16, 17), 18), (outputs, inputs, kernel, kernel)
        x, w = (spec_of(np.empty(shape, np.float32)) for shape in shapes)
        call = Call(CONV, conv, (x, w), (CONV.shapes(conv, x, w),), Settings())
        assert describe_conv(call).kernel == "winograd_conv"
        check_convolution(run, draw, conv, *shapes, np.float32)


def assert_within_reach(run, op, attrs, inputs, filled=0):
    """Each result's error is small beside the values of `inputs[filled]` in its own sum."""
    sizes = [np.abs(x) if i == filled else x != 0 for i, x in enumerate(inputs)]
    (wanted,), (reached,) = (
        run(op, attrs, [x.astype("f8") for x in arrays]) for arrays in (inputs, sizes)
    )  # float64 is always summed directly
    (got,), finite = run(op, attrs, inputs), np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    assert (np.abs(got[finite] - wanted[finite]) <= 1e-5 * reached[finite]).all()


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("fill", [np.nan, -np.inf, 1e36, 1e20, 1e9, -9999])
def test_a_fill_value_stays_within_a_convolutions_reach(run_alone, draw, kernel, fill):
    conv = Conv((1, 1), (0, 0), (1, 1), 1)
    x_shape, w = (3, 9, 18, 18), draw.array((20, 9, kernel, kernel), np.float32)
    g_shape = (3, 20, 19 - kernel, 19 - kernel)

    def filled(shape, y, x):
        images = draw.array(shape, np.float32, channels_last)
        images[1, draw.pick(0, 8, slice(None)), y, x] = fill
        return images

    for place in (1, 6), (-2, -1), (7, slice(None)), draw.rng.integers(12, size=2):
        x, g = filled(x_shape, *place), filled(g_shape, *place)
        assert_within_reach(run_alone, CONV, conv, [x, w, w[:, 0, 0, 0].copy()])
        assert_within_reach(run_alone, CONV_INPUT_GRAD, (conv, x_shape), [g, w])
        # Zeros in the other factor, as from a masked loss or a ReLU, keep the fill from some taps.
        sparse_x, sparse_g = (
            np.maximum(draw.array(a.shape, "f4", channels_last), 0) for a in (x, g)
        )
        sparse_g[1, :, 6:8] = sparse_x[1, :, 7] = 0
        assert_within_reach(run_alone, CONV_WEIGHT_GRAD, conv, [sparse_g, x, w], 1)
        assert_within_reach(run_alone, CONV_WEIGHT_GRAD, conv, [g, sparse_x, w])


@pytest.mark.parametrize("fill", [1e9, -9999])
def test_fills_in_most_channels_do_not_hide_one_at_the_border(run_alone, draw, fill):
    x, g = (draw.array((3, 32, 16, 16), "f4", channels_last) for _ in range(2))
    x[0, 1:, 8, 8] = x[1, 0, 0, 5] = fill
    inputs = [g, x, draw.array((32, 32, 3, 3), "f4")]
    conv = Conv((1, 1), (1, 1), (1, 1), 1)
    (got,), (wanted,) = (
        run_alone(CONV_WEIGHT_GRAD, conv, inputs),
        reference(CONV_WEIGHT_GRAD, conv, inputs),
    )
    assert_close([got[:, 0, 2]], [wanted[:, 0, 2]])  # the taps that the top row never meets


def test_winograds_repairs_on_any_threads_with_padding_and_an_epilogue(run, draw):
    conv = Conv((1, 1), (draw.pick(1, 2), draw.pick(1, 5)), (1, 1), 1)
    x, w = draw.array((2, 10, 16, 15), np.float32, channels_last), draw.array((70, 10, 3, 3), "f4")
    x[1], x[0, 3, -1, 2], x[1, 0, 5, 5] = 0, 1e9, 1  # windows of zeros give exact zeros
    assert_within_reach(run, CONV, conv, [x, w])
    (y,) = run(CONV, conv, [x, w])
    addend = draw.array(y.shape, np.float32, channels_last)
    fused = run(
        EPILOGUE, Epilogue(CONV, conv, True, True, False), [x, w, addend], [np.empty_like(y)]
    )
    assert_same(fused, [np.maximum(y + addend, 0)])


@pytest.mark.parametrize("kernel", [3, 5])
def test_a_masked_kernel_reaches_no_further_than_its_mask(run_alone, draw, kernel):
    x, w = draw.array((3, 8, 16, 16), "f4", channels_last), draw.array((8, 8, kernel, kernel), "f4")
    x[0, 0, 6, 6], w[:, :, kernel // 2 + 1 :] = 1e9, 0
    assert_within_reach(run_alone, CONV, Conv((1, 1), (1, 1), (1, 1), 1), [x, w])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_ordinary_data_is_left_to_winograds_method(run_alone, draw, scale):
    """Direct sums of small integers are exact, and Winograd's are not."""
    conv, shape, unit = (
        Conv((1, 1), (1, 1), (1, 1), 1),
        (4, 32, 16, 16),
        2 ** round(math.log2(scale)),
    )
    x, g = (draw.array(shape, np.int64, channels_last).astype("f4") for _ in range(2))
    w = draw.array((32, 32, 3, 3), np.int64).astype("f4")
    x *= (x > 0) * unit  # as after a ReLU
    g *= g * g * (draw.rng.random(shape) < 0.125) * unit  # heavy-tailed, and sparse as from pooling
    for call in (CONV, conv, [x, w]), (CONV_INPUT_GRAD, (conv, shape), [g, w]):
        inexact = run_alone(*call)[0] / unit % 1 != 0
        assert inexact.reshape(4, 32, 4, 4, 4, 4).any((1, 3, 5)).mean() > 0.9  # of the squares
    assert (run_alone(CONV_WEIGHT_GRAD, conv, [g, x, w])[0] / unit**2 % 1).any()


@pytest.mark.parametrize("groups", [1, 9])
def test_convolutions_of_long_signals(run, draw, groups):
    conv = Conv((1, 1), (0, 3), (1, 1), groups)
    check_convolution(run, draw, conv, (2, 9, 1, 777), (9, 9 // groups, 1, 7), np.float32)


def random_axis(draw):
    size = draw.pick(1, 4, 9, 30)
    kernel, stride, dilation = draw.pick(0, 1, 2, 3), draw.pick(1, 2, 3), draw.pick(1, 1, 2)
    padding = draw.pick(0, kernel // 2)
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    if kernel == 0 or room < 0:
        return Axis(size, draw.pick(1, 3, 7))
    return Axis(size, room // stride + 1, kernel, stride, padding, dilation)


def test_pooling(run, draw):
    for _ in range(20):
        window = Window(random_axis(draw), random_axis(draw))
        shape = draw.pick(1, 5), draw.pick(1, 8, 37), window.height.size, window.width.size
        x = np.rint(draw.array(shape, draw.pick(*FLOATS), channels_last))  # with many ties
        (y,) = check(run, SUM_POOL, (window, 0.25), [x])
        check(run, SUM_POOL_GRAD, (window, 0.25), [y])
        x[x == 2], x[x == -1] = np.nan, -np.inf
        _, index = check(run, MAX_POOL, window, [x])
        check(run, MAX_POOL_GRAD, window, [y, index])
