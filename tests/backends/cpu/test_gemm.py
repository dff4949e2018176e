"""The C++ matrix products, dense and sparse, and their epilogues."""

from itertools import product

import numpy as np
import pytest

from nnframe.core import dtypes
from nnframe.core.spec import channels_last
from nnframe.ops.compiler_ops import EPILOGUE, Epilogue
from nnframe.ops.linalg.matmul import MATMUL, Gemm
from nnframe.ops.linalg.spmm import SPMM
from nnframe.ops.nn.batch_norm import BATCH_NORM
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, Conv
from tests.backends.cpu.kernels import (
    FLOATS,
    assert_same,
    check,
    garbage,
    reference,
    spec_of,
)


def test_matrix_products(run, draw):
    for _ in range(40):
        rows, columns, depth = (draw.pick(1, 2, 5, 17, 50, 64, 203, 270) for _ in range(3))
        batch, dtype = draw.pick((), (), (3,)), draw.pick(*FLOATS)
        flips = Gemm(draw.pick(True, False), draw.pick(True, False))
        make = draw.pick(draw.array, draw.array, draw.any_layout)
        a = make((*batch, *(rows, depth)[:: -1 if flips.a else 1]), dtype)
        b = make((*batch, *(depth, columns)[:: -1 if flips.b else 1]), dtype)
        if batch and draw.pick(True, False):
            b = np.broadcast_to(b[:1], b.shape)
        check(run, MATMUL, flips, [a, b, *draw.pick([], [draw.array([columns], dtype)])])


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (2, 70_001, 9),
        (601, 530, 141),
        (9, 2100, 600),
        (270, 3300, 7),
        (50, 3, 2100),
        (40, 1100, 301),
    ],
)
def test_products_of_several_blocks(run, draw, rows, depth, columns):
    a, b, bias = (draw.array(s, np.float32) for s in ((rows, depth), (columns, depth), [columns]))
    check(run, MATMUL, Gemm(False, True), [a, b, bias])
    check(run, MATMUL, Gemm(True, False), [a.T.copy(), b.T.copy()])


@pytest.mark.parametrize("half", dtypes.HALVES, ids=str)
def test_few_rows_in_half_precision(run, draw, half):
    """Sums of small integers are exact in float32, so the one rounding has one result."""
    sizes = (1, 4203, 70), (3, 50, 1100), (4, 1, 16), (17, 1030, 203)
    for (rows, depth, columns), flip in product(sizes, (True, False)):
        batch = draw.pick((), (), (3,))
        shapes = (*batch, rows, depth), (*batch, *(depth, columns)[:: -1 if flip else 1])
        make = draw.pick(draw.array, draw.any_layout)
        inputs = [make(shape, half.numpy) for shape in shapes]
        inputs += draw.pick([], [draw.array([columns], half.numpy)])
        for x in inputs:
            x[...] = np.rint(3 * x)
        assert_same(*(f(MATMUL, Gemm(False, flip), inputs) for f in (run, reference)))


def test_a_matrix_times_its_transpose(run, draw):
    for rows, depth in (96, 300), (157, 97), (531, 100):
        x, flip = draw.any_layout((rows, depth), draw.pick(*FLOATS)), draw.pick(True, False)
        check(run, MATMUL, Gemm(flip, not flip), [x.T if flip else x] * 2)


def test_sparse_products(run, draw):
    for rows, depth, width in (
        (1, 1, 1),
        (300, 7, 64),
        (9, 3000, 150),
        (530, 40, 21),
        (40, 3000, 70),
    ):
        dtype, kept = draw.pick(*FLOATS), draw.rng.random((rows, depth)) < draw.pick(0.01, 0.3)
        kept[0, 0] = True
        starts, columns = np.cumsum([0, *kept.sum(1)]), kept.nonzero()[1].copy()
        inputs = [starts, columns, draw.array(columns.shape, dtype)]
        for by_columns in False, True:
            check(run, SPMM, by_columns, [*inputs, draw.any_layout((depth, width), dtype)])


def producers(draw, dtype):
    def images(*shape):
        return draw.array(shape, dtype, channels_last)

    def plain(*shape):
        return draw.array(shape, dtype)

    yield MATMUL, Gemm(False, True), [plain(2, 300), plain(37, 300), plain(37)]
    yield MATMUL, Gemm(False, True), [plain(9, 5000), plain(20, 5000), plain(20)]
    yield MATMUL, Gemm(False, False), [plain(3, 70, 300), plain(3, 300, 150)]
    yield BATCH_NORM, 1e-5, [images(5, 19, 30, 30), plain(19), plain(19)]
    for stride, groups in (1, 1), (2, 1), (1, 2), (1, 35), (1, 70):  # Winograd, direct, channelwise
        conv, w = Conv((stride, stride), (1, 1), (1, 1), groups), plain(70, 70 // groups, 3, 3)
        yield CONV, conv, [images(3, 70, 12, 12), w, plain(70)]
        g = images(3, 70, 12 // stride, 12 // stride)
        yield CONV_INPUT_GRAD, (conv, (3, 70, 12, 12)), [g, w]
    for side in 1, 3:  # im2col, without its copy and with it
        conv, x = Conv((1, 1), (side // 2,) * 2, (1, 1), 1), images(1, 70, 3, 3)
        yield CONV, conv, [x, plain(70, 70, side, side), plain(70)]
        yield CONV_INPUT_GRAD, (conv, x.shape), [x, plain(70, 70, side, side)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_epilogues_give_the_bits_of_separate_passes(run, draw, dtype):
    for op, attrs, inputs in producers(draw, dtype):
        y, *others = run(op, attrs, inputs)
        addend, keeper = (np.empty_like(y) for _ in range(2))
        addend[...], keeper[...] = (draw.array(y.shape, dtype) for _ in range(2))
        for tail, extra, expected in (
            (Epilogue(op, attrs, relu=True), [], np.maximum(y, 0)),
            (Epilogue(op, attrs, add=True), [addend], y + addend),
            (Epilogue(op, attrs, gate=True), [keeper], y * (keeper > 0)),
            (Epilogue(op, attrs, True, True), [addend], np.maximum(y + addend, 0)),
            (Epilogue(op, attrs, True, gate=True), [addend, keeper], (y + addend) * (keeper > 0)),
        ):
            outputs = [garbage(spec_of(x)) for x in (y, *others)]
            assert_same(run(EPILOGUE, tail, inputs + extra, outputs), [expected, *others])
