"""GEMMs with general epilogues, on the reference back end and by Hopper's kernel."""

import contextlib

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.ops.compiler_ops import GEMM_NEST
from tests.compiler.fusion_cases import assert_compiles_rightly, every_gemm_fused
from tests.support.backends import GPU, on_backend


def feed_forward(x, first, bias, second):
    return F.linear(F.gelu(F.linear(x, first / 8, bias)), second / 16)


def gated(x, both, bias, down):
    gate, up = F.linear(x, both / 8, bias).chunk(2, -1)
    return (F.silu(gate) * up) @ (down / 16)


def residual(x, weight, gain, stream):
    y = stream.float() + gain * F.dropout(x @ (weight / 8), 0.25)
    return F.linear(y.to(x.dtype), weight / 16)


def masked(x, weight, of_rows):
    y = F.linear(x[..., 8:], weight / 8).tanh()
    return nf.where(of_rows > 0, y, of_rows.detach()) @ (weight / 16)


# A function, its inputs' shapes for rows, depth and columns, and how many of its GEMMs fuse.
CASES = {
    "feed-forward": (feed_forward, lambda m, k, n: [(m, k), (n, k), (n,), (k, n)], 2),
    "gated": (gated, lambda m, k, n: [(m, k), (2 * n, k), (2 * n,), (n, k)], 2),
    "residual": (residual, lambda m, k, n: [(2, m, k), (k, n), (n,), (m, n)], 1),
    "masked": (masked, lambda m, k, n: [(m, k + 8), (n, k), (m, 1)], 1),
}


@pytest.fixture(params=["reference", GPU])
def fusing(request):
    """Yield the device, and whether it has a kernel for them."""
    with on_backend(request.param) as device, contextlib.ExitStack() as stack:
        on_gpu = nf.device(device).type == "cuda"
        stack.enter_context(every_gemm_fused() if on_gpu else contextlib.nullcontext())
        yield device, not on_gpu or nf.cuda.get_device_capability() == (9, 0)


def fused_gemms(replay):
    return [step for step in replay.program.instructions if step.op is GEMM_NEST]


@pytest.mark.parametrize("sizes", [(37, 24, 40), (300, 200, 264)], ids=str)
@pytest.mark.parametrize("dtype", [nf.bfloat16, nf.float16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_epilogues(name, dtype, sizes, fusing):
    (function, shapes, count), (device, has_kernel) = CASES[name], fusing
    replay = assert_compiles_rightly(function, *shapes(*sizes), device=device, dtype=dtype)
    assert len(fused_gemms(replay)) >= count * has_kernel


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_blocks_that_take_many_tiles(name):
    function, shapes, _ = CASES[name]
    with every_gemm_fused():
        assert_compiles_rightly(function, *shapes(9000, 136, 1544), device="cuda", dtype=nf.float16)


def test_column_sums_of_several_dtypes(fusing):
    def function(x, weight):
        y = (x @ weight).relu()
        return y.sum(0), y.float().mean(0), (y > 0).sum(0)

    x, weight = (nf.ones(n, 64, device=fusing[0], dtype=nf.bfloat16) for n in (512, 64))
    assert [y.unique().item() for y in nf.compile(function)(x, weight)] == [512 * 64, 64, 512]


def test_a_nan_stays_in_its_row_and_column(fusing):
    x, weight = (nf.ones(n, 72, device=fusing[0], dtype=nf.bfloat16) for n in (130, 264))
    x[129, 70] = weight[5, 0] = nf.nan
    found = nf.compile(lambda: F.linear(x, weight) * 2)().isnan()
    assert found[129].all() and found[:, 5].all() and found.sum() == 130 + 264 - 1


def test_a_gemm_does_not_move_past_a_write_to_its_operand(fusing):
    def function(x, weight):
        product = x @ weight
        x.zero_()
        return product.sin()

    x, weight = (nf.ones(16, 16, device=fusing[0], dtype=nf.bfloat16) for _ in range(2))
    nf.testing.assert_close(nf.compile(function)(x, weight), (16 * weight).sin())
