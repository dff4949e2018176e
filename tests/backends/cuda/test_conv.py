"""Convolutions and pooling, on cuDNN and on the fallback kernels."""

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core import settings
from tests.backends.cuda.compare import (
    FLOATS,
    assert_agrees,
    normal,
    results_of,
)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


CONVOLUTIONS = {
    "one channel": ((3, 1, 13, 11), (8, 1, 5, 5), {"padding": 2}),
    "strided": ((3, 5, 14, 17), (7, 5, 3, 2), {"stride": (2, 3), "padding": (1, 0)}),
    "dilated": ((2, 16, 12, 9), (8, 16, 3, 3), {"dilation": 2, "padding": 5}),
    "grouped": ((2, 6, 9, 8), (9, 2, 3, 3), {"groups": 3}),
    "depthwise": ((2, 8, 9, 8), (8, 1, 3, 3), {"groups": 8, "padding": 1}),
    "one pixel": ((4, 10, 1, 1), (6, 10, 1, 1), {}),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions(case, dtype, kernels):
    x, w, options = CONVOLUTIONS[case]
    inputs = (normal(*x), normal(*w), normal(w[0]))
    assert_agrees(lambda *inputs: F.conv2d(*inputs, **options), *inputs, dtype=dtype)


@pytest.mark.parametrize("dtype", [nf.float32, nf.float16, nf.bfloat16])
@pytest.mark.parametrize(
    ("shape", "stride", "padding"),
    [
        ((3, 12, 14, 9), 1, 1),
        ((2, 268, 9, 10), 2, 1),  # two slabs of channels, with a lane to spare
        ((2, 4, 8, 11), 2, 0),
        ((1, 8, 1, 2), 1, 2),
    ],
)
def test_depthwise_convolutions(shape, stride, padding, dtype):
    def convolve(x, w):
        return F.conv2d(x, w, None, stride, padding, groups=shape[1])

    assert_agrees(convolve, normal(*shape), normal(shape[1], 1, 3, 3), dtype=dtype)


@pytest.mark.parametrize("setting", ["benchmark", "deterministic"])
def test_convolutions_under_a_setting(setting):
    settings.change(**{setting: True})
    inputs = (normal(8, 16, 20, 20), normal(16, 16, 3, 3))
    assert_agrees(F.conv2d, *inputs)
    if setting == "deterministic":
        runs = [results_of(F.conv2d, inputs, "cuda", nf.float32, nf.float32) for _ in range(2)]
        assert all(map(nf.equal, *runs))


POOLS = {
    "max": lambda x: F.max_pool2d(x, 2),
    "max partition": lambda x: F.max_pool2d(x, (2, 3), ceil_mode=True),
    "max overlapping": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max dilated": lambda x: F.max_pool2d(x, (3, 2), (1, 4), 1, dilation=(2, 3)),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (5, 20)),
    "global": lambda x: F.adaptive_avg_pool2d(x, 1),
    "wide": lambda x: F.avg_pool2d(x, (9, 13), 3, 4),
}


@pytest.mark.parametrize("channels", [5, 12])
@pytest.mark.parametrize("case", POOLS)
def test_pooling(case, channels):
    assert_agrees(POOLS[case], normal(3, channels, 14, 17))


@pytest.mark.parametrize("case", POOLS)
def test_pooling_in_half_precision(case):
    assert_agrees(POOLS[case], normal(3, 24, 14, 17), dtype=nf.float16)


@pytest.mark.parametrize("fill", [float("nan"), 6e4])
@pytest.mark.parametrize("dtype", [nf.float32, nf.float16, nf.bfloat16])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [((2, 8, 20, 20), 3, 1), ((2, 3, 21, 21), 5, 2), ((32, 64, 56, 56), 3, 1)]
    + [((16, 3, 224, 224), kernel, 2) for kernel in (3, 7)],
)
def test_a_bad_pixel_stays_within_a_convolutions_reach(shape, kernel, stride, dtype, fill):
    nf.set_tf32(None)
    x = nf.randn(shape, device="cuda").to(dtype)
    weight = (nf.randn(64, shape[1], kernel, kernel, device="cuda") / 20).to(dtype)
    g = F.conv2d(x, weight, None, stride, kernel // 2)

    def passes(x, g, weight=weight):
        leaf = x.detach().requires_grad_()
        y, taped = (F.conv2d(each, weight, None, stride, kernel // 2) for each in (x, leaf))
        return y, taped.detach(), *nf.autograd.grad(taped, leaf, g)

    def marked(like, value, rest):
        pixels = nf.zeros_like(like, dtype=nf.bool)
        pixels[0, :, 8, 7] = pixels[1, :, 5, 6] = True
        return nf.where(pixels, value, rest).to(dtype)

    reaches = passes(marked(x, 1, 0), marked(g, 1, 0), nf.ones_like(weight))
    spoilt = passes(marked(x, fill, x), marked(g, fill, g))
    for reach, clean, found in zip(reaches, passes(x, g), spoilt):
        assert (found - clean)[reach == 0].abs().max() <= 0.02 * clean.abs().max()


def test_a_large_first_convolution_in_half_precision():
    def convolve(x, weight):
        return F.conv2d(x, weight, None, 2, 3), F.conv2d(x.detach(), weight, None, 2, 3)

    assert_agrees(convolve, normal(16, 3, 211, 224), normal(8, 3, 7, 7), dtype=nf.float16)


def test_only_a_filters_first_sizes_get_engines_that_compile(monkeypatch):
    from nnframe.backends.cuda.libs.cudnn import engines

    compiles, asked = engines._compiles, set()
    monkeypatch.setattr(engines, "_compiles", lambda engine: asked.add(length) or compiles(engine))
    for length in range(40, 46):
        x, weight = normal(4, 24, length), normal(24, 1, 7, seed=1)
        assert_agrees(lambda x, w: F.conv1d(x, w, groups=24), x, weight, dtype=nf.bfloat16)
    assert asked == {44, 45}


def test_patches_that_do_not_overlap_are_a_gemm():
    x, weight, bias = normal(16, 3, 226, 229), normal(24, 3, 16, 8, seed=1), normal(24, seed=2)
    assert_agrees(lambda *xs: F.conv2d(*xs, stride=(16, 8)), x, weight, bias, dtype=nf.bfloat16)
