"""The kernels in bfloat16 itself: on this processor's instructions, or their portable form."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.backends import cpu
from nnframe.backends.cpu import backend as native
from tests.backends.cpu.kernels import INSTRUCTION_SETS
from tests.support.backends import forget_plans, on_backend

# The builds without AVX-512 have one portable form for both units.
UNITS = [(name, "amx") for name in INSTRUCTION_SETS if name != "avx512"][:1]
UNITS += [(name, "vectors") for name, _ in UNITS]
if "avx512" in INSTRUCTION_SETS and (own := cpu.create("avx512").bfloat16_unit):
    UNITS += [("avx512", unit) for unit in dict.fromkeys([own, "vectors"])]


@pytest.fixture(params=UNITS, ids="-".join)
def unit(request, monkeypatch):
    name, unit = request.param
    monkeypatch.setattr(cpu.create(name), "bfloat16_unit", unit)
    with on_backend(name):
        yield unit


def kernels_that_agree(function, inputs, threads, names=("bfloat16_",)):
    """The exact result, rounded once, may be one step of bfloat16 away."""

    def passes(dtype):
        leaves = [x.to(dtype).requires_grad_() for x in inputs]
        y = function(*leaves)
        g = nf.arange(y.numel()).sin().view(y.shape).bfloat16()
        return y, *nf.autograd.grad(y, leaves[:2], g.to(dtype))

    nf.set_num_threads(threads)
    with nf.profile() as profile:
        found = passes(nf.bfloat16)
    for ours, exact in zip(found, passes(nf.float64), strict=True):
        assert ours.dtype is nf.bfloat16
        assert ((ours - exact).abs() <= exact.abs() / 256 + 1e-5 * exact.abs().max()).all()
    return sum(row.calls for (_, kernel), row in profile.ops.items() for x in names if x in kernel)


SIZES = st.sampled_from([1, 2, 7, 32, 33, 64, 95, 400])
VIEWS = st.sampled_from(
    [
        lambda x: x,
        lambda x: x.mT.contiguous().mT,
        lambda x: x.repeat_interleave(2, -1)[..., 1::2],
        lambda x: F.pad(x, (1, 0))[..., 1:],
    ]
)


@settings(max_examples=30)
@given(SIZES, SIZES, SIZES | st.just(1100), st.booleans(), VIEWS, VIEWS, st.integers(1, 3))
def test_products(unit, m, n, k, is_batched, left, right, threads):
    a, b, bias = (nf.randn(x).bfloat16() for x in [(2, m, k), (2, n, k), n])
    names = ["bfloat16_", "widening_"] if min(m, n, k) <= 2 else ["bfloat16_"]  # GEMVs are widened
    if is_batched:
        count = kernels_that_agree(lambda a, b: left(a) @ right(b).mT, [a, b], threads, names)
    else:
        inputs = [a[1], b[0], bias]
        count = kernels_that_agree(
            lambda a, b, c: F.linear(left(a), right(b), c), inputs, threads, names
        )
    assert count == 3


@pytest.mark.parametrize(("rows", "name"), [(1, "widening"), (2, "widening"), (3, "bfloat16")])
def test_the_weights_are_not_packed_for_a_token_or_two(unit, rows, name):
    x, weight = nf.ones(rows, 300).bfloat16(), nf.ones(40, 300).bfloat16()
    with nf.profile() as profile:
        y = F.linear(x, weight)
    assert [kernel.split()[1] for _, kernel in profile.ops] == [f"{name}_matmul"]
    assert y.tolist() == [[300] * 40] * rows


@settings(max_examples=30)
@given(
    channels=st.tuples(st.sampled_from([16, 21, 70]), st.sampled_from([16, 67])),
    image=st.tuples(st.integers(7, 19), st.integers(7, 30)),
    kernel=st.sampled_from([(1, 1), (3, 3), (2, 4), (3, 1)]),
    options=st.tuples(st.integers(1, 2), st.integers(0, 3), st.integers(1, 2)),
    threads=st.integers(1, 3),
)
def test_convolutions(unit, channels, image, kernel, options, threads):
    shapes = (3, channels[0], *image), (channels[1], channels[0], *kernel), channels[1]
    inputs = [nf.randn(shape).bfloat16() for shape in shapes]
    count = kernels_that_agree(lambda *x: F.conv2d(*x, *options), inputs, threads)
    may_take_winograd = kernel == (3, 3) and (unit == "vectors" or min(channels) < 64)
    assert count == 4 - options[0] or may_take_winograd


def test_a_nan_stays_in_its_row_and_its_column(unit):
    a, b = nf.ones(40, 33, dtype=nf.bfloat16), nf.ones(33, 50, dtype=nf.bfloat16)
    a[3, 32] = b[0, 49] = nf.nan
    assert nf.equal((a @ b).isnan(), (nf.arange(40) == 3)[:, None] | (nf.arange(50) == 49))


def test_with_accelerate_large_products_go_to_numpy(monkeypatch):
    def layers(x, w):
        return (x @ w).relu() @ w[:, :2]

    x, w = nf.randn(200, 160), nf.randn(160, 160)
    expected = layers(x, w)
    monkeypatch.setattr(native, "HAS_ACCELERATE", True)
    forget_plans()
    with nf.profile() as profile:
        found = nf.compile(layers)(x, w)
    forget_plans()
    assert nf.allclose(found, expected, atol=1e-3)
    assert [kernel.startswith("numpy") for op, kernel in profile.ops if op == "matmul"].count(
        True
    ) == 1
