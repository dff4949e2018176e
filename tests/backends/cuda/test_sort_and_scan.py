"""Sorts, top-k, cumulative sums and weighted draws, at the lengths where their kernels change."""

import numpy as np
import pytest

import nnframe as nf
from tests.backends.cuda.compare import FLOATS, assert_agrees, integers, normal

pytestmark = pytest.mark.gpu

INTEGERS = [nf.bool, nf.uint8, nf.int8, nf.int16, nf.int32, nf.int64, nf.uint32]


def awkward(length, dtype=nf.float32):
    """Rows of distinct values, of many ties, of special values, and of one value."""
    if not dtype.is_floating_point:
        bits = np.random.default_rng(length).integers(-(2**63), 2**63, (4, length))
        bits[1], bits[2], bits[3] = bits[1] % 5, bits[2] % 3 - 1, -1
        return nf.tensor(bits).to(dtype)
    x = normal(4, length)
    special = nf.tensor([nf.nan, -nf.nan, nf.inf, -nf.inf, 0.0, -0.0, 1e-40, -1e-40], dtype=x.dtype)
    x[1], x[2], x[3] = x[1].round(), special[integers(8, length)], nf.nan
    return x.to(dtype)


def assert_ranks_agree(x, *counts):
    for descending in False, True:
        order = x.argsort(1, descending)
        assert nf.equal(x.cuda().argsort(1, descending).cpu(), order)
        for k in counts:
            assert nf.equal(x.cuda().topk(k, 1, descending).indices.cpu(), order[:, :k]), k


@pytest.mark.parametrize("length", [1, 2, 37, 128, 129, 500, 1000, 2049, 4096, 4097, 9001])
def test_sort_and_topk_are_stable(length):
    assert_ranks_agree(awkward(length), 1, min(50, length), length // 3, length // 2, length - 1)


@pytest.mark.parametrize("dtype", [*FLOATS[1:], *INTEGERS], ids=str)
def test_sort_and_topk_of_each_dtype(dtype):
    for length in 45, 2100, 4500:
        assert_ranks_agree(awkward(length, dtype), 7)


def test_a_row_of_several_sections():
    assert_ranks_agree((normal(2, 140_001) * 1000).round().float(), 5, 2048)


def test_chunks_of_several_tiles(monkeypatch):
    monkeypatch.setattr("nnframe.backends.cuda.ops.indexing.sort.MAX_CHUNKS", 2)
    assert_ranks_agree(awkward(20_011), 3000)


def test_ranks_along_any_dim():
    def ranks(x):
        return x.sort(0).values, x[1:, ::2].topk(3, 0).values, x.topk(2, 1, False).values

    assert_agrees(ranks, normal(300, 5, 3))


@pytest.mark.parametrize("size", [255, 256, 70_000])
def test_a_sorted_scatter_tells_all_slots_apart(size):
    index = nf.cat([integers(size, 5000), nf.tensor([0, size - 1])])
    assert_agrees(nf.nn.functional.embedding, index, normal(size, 2))


@pytest.mark.parametrize(
    "shape",
    [(9, 64), (9, 65), (3, 257), (37, 1000), (2, 8192), (5, 8193), (3, 9999), (1, 70_001)],
)
def test_cumsum_of_rows(shape):
    for dtype in nf.float32, nf.float64:
        assert_agrees(lambda x: x.cumsum(1), normal(*shape), dtype=dtype)
    x = integers(1 << 40, *shape)
    assert nf.equal(x.cuda().cumsum(1).cpu(), x.cumsum(1))


def test_an_infinity_spoils_only_later_sums():
    x = nf.ones(2, 9000)
    x[0, 4100], x[1, 8999] = nf.inf, -nf.inf
    assert nf.equal(x.cuda().cumsum(1).cpu(), x.cumsum(1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_multinomial_draws_what_the_cpu_does(dtype):
    weights = normal(3, 4999).relu().to(dtype)

    def draws(device):
        x, generator = weights.to(device), nf.Generator(device).manual_seed(5)
        cases = (x, 1), (x, 20), (x[1:], 2), (x[:, :9].T + 1, 2), (x, 20, True), (x[0], 1)
        return [nf.multinomial(*case, generator=generator).tolist() for case in cases]

    assert draws("cuda") == draws("cpu")


@pytest.mark.parametrize("shape", [(1, 30_001), (16, 9001), (7, 3), (1500, 5)])
def test_one_draw_finds_the_cpus_winner(shape):
    weights = (3 * normal(*shape)).softmax(1).float()

    def draws(device):
        x, generator = weights.to(device), nf.Generator(device).manual_seed(9)
        return [x.multinomial(1, generator=generator).tolist() for _ in range(5)]

    assert draws("cuda") == draws("cpu")


@pytest.mark.parametrize("bad", [-1.0, nf.inf, nf.nan])
@pytest.mark.parametrize("how", [(1,), (3,), (3, True)])
def test_multinomial_finds_one_bad_weight(bad, how):
    weights = nf.ones(2, 5001)
    weights[1, -1] = bad
    with pytest.raises(ValueError, match="cannot draw"):
        nf.multinomial(weights.cuda(), *how).tolist()


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16])
def test_large_rows_that_are_not_whole_vectors(dtype):
    def ragged(x, column):
        flat = x.flatten()
        return nf.cat([x, x[:, 1:]], 1), x * column, flat[1:] + flat[:-1], x.T.contiguous()

    assert_agrees(ragged, normal(515, 1027), normal(515, 1), dtype=dtype)
