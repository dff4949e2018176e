"""Elementwise, reduction, sorting and scatter kernels, at sizes that fill no block evenly."""

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, optim
from tests.backends.cuda.compare import (
    FLOATS,
    array,
    assert_agrees,
    integers,
    normal,
)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


ELEMENTWISE = {
    "dense": (lambda a, b: a * b + 2, (1003,), (1003,)),
    "unaligned": (lambda a, b: a[1:] * b[:-1], (1003,), (1003,)),
    "by row": (lambda a, b: a * b, (37, 48), (48,)),
    "by column": (lambda a, b: a * b, (37, 48), (37, 1)),
    "ragged": (lambda a, b: a * b, (5, 37, 45), (37, 1)),
    "transposed": (lambda a, b: a.t() * b, (37, 48), (48, 37)),
    "uniform": (lambda a, b: a * b.exp(), (70001,), ()),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", ELEMENTWISE)
def test_elementwise(case, dtype):
    function, first, second = ELEMENTWISE[case]
    assert_agrees(function, normal(*first), normal(*second, seed=2), dtype=dtype)


def test_subnormal_numbers_survive():
    assert (nf.tensor([1e-40], device="cuda") * 2).item() == pytest.approx(2e-40, rel=1e-4, abs=0)


@pytest.mark.parametrize("kind", ["sum", "mean", "amax", "amin", "argmax", "argmin"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((70001,), 0), ((3, 40001), 1), ((40001, 3), 0), ((1000, 7), 1), ((5, 601, 45), 1)],
)
def test_reductions(kind, shape, dim):
    assert_agrees(lambda x: getattr(x, kind)(dim), normal(*shape))


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64, nf.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(8, 8), (5, 61, 45), (70001, 2)], ids=str)
def test_extremes_come_with_their_indices(shape, dtype):
    x = normal(*shape).to(dtype).transpose(0, -1)
    x[1, 1] = nf.nan
    for function, dim, keepdim in (nf.max, 0, False), (nf.min, -1, True), (nf.max, 1, False):
        for ours, theirs in zip(function(x.cuda(), dim, keepdim), function(x, dim, keepdim)):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_array_equal(array(ours), array(theirs))


def test_reductions_over_scattered_axes():
    assert_agrees(lambda x: x.permute(3, 1, 0, 2)[:, 1:].sum((0, 2)), normal(41, 6, 7, 45))


def test_the_first_of_many_ties_wins_and_nan_beats_them():
    x = nf.zeros(300_000, device="cuda")
    x[123_456:] = 1
    assert x.argmax().item() == 123_456
    x[200_000::7] = nf.nan
    assert (x.argmax().item(), x.argmin().item()) == (200_000, 200_000)


def test_huge_sums_keep_their_digits():
    x = nf.full((1 << 27,), 0.1, device="cuda")
    assert x.mean().item() == pytest.approx(0.1, rel=1e-5)
    assert x.view(-1, 4).mean(0).tolist() == pytest.approx([0.1] * 4, rel=1e-5)


def test_huge_tensors_are_indexed_in_64_bits():
    count = (1 << 31) + 5
    x = nf.ones(count, dtype=nf.uint8, device="cuda")
    x[-2] = 7
    assert (x + 1).sum().item() == 2 * count + 6
    assert x.argmax().item() == count - 2
    assert x[nf.tensor([count - 2], device="cuda")].item() == 7


def test_a_huge_tensor_passes_through_relu_a_convolution_and_a_sum():
    x = nf.full((33, 16, 2048, 2048), -1, dtype=nf.float16, device="cuda")
    x[0, 0, 5, 5], x[-1, -1, -2, -2] = 2, 3
    y = F.conv2d(x.relu(), x.new_ones(1, 16, 3, 3), padding=1)
    assert (x.numel() > 1 << 31, x.relu().sum().item()) == (True, 5)
    assert (y[-1, 0, -1, -1].item(), y.sum().item()) == (3, 45)


def test_a_huge_tensor_passes_through_a_loop_nest():
    def centred(x):
        y = x * 2
        return y - y.amin(1, keepdim=True), y.sum(0)

    x = nf.zeros((1 << 21) + 3, 1024, dtype=nf.float16, device="cuda")
    x[0, 0], x[-1, -1], x[-2, 5] = 1, 2, -3
    rows, columns = nf.compile(centred)(x)
    assert rows[[0, -1, -2, -2], [0, -1, 5, 6]].tolist() == [2, 4, 0, 6]
    assert (columns[[0, -1, 5]].tolist(), columns.abs().sum().item()) == ([2, 4, -6], 12)


def test_huge_batches():
    """More than a grid's second axis can count."""
    assert_agrees(nf.bmm, normal(70001, 2, 3), normal(70001, 3, 2))
    assert_agrees(F.conv2d, normal(70001, 2, 3, 3), normal(3, 2, 2, 2), dtype=nf.float64)


@pytest.mark.parametrize("count", [1003, 8192, 8193])
def test_random_bits_are_the_cpus(count):
    generators = [nf.Generator(device).manual_seed(1 << 63) for device in ("cuda", "cpu")]
    for _ in range(4):
        on_gpu, on_cpu = (nf.rand(count, generator=g, device=g.device) for g in generators)
        assert nf.equal(on_gpu.cpu(), on_cpu)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("rows", "classes"), [(3, 2), (601, 10), (37, 300), (5, 10007)])
def test_cross_entropy(rows, classes, reduction):
    def loss(logits, labels):
        return F.cross_entropy(logits, labels, reduction=reduction)

    labels = integers(classes, rows)
    labels[1] = -100
    assert_agrees(loss, normal(rows, classes), labels)


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("width", [1, 64, 150])
def test_embeddings(width, in_order, monkeypatch):
    from nnframe.backends.cuda.ops.indexing import gather_scatter

    if not in_order:
        monkeypatch.setattr(gather_scatter, "CHEAP_SEARCH", 0)
    assert_agrees(F.embedding, integers(11, 3, 25 + in_order), normal(11, width))


@pytest.mark.parametrize("rows", [1, 65, 30_000])
def test_the_gradient_of_a_large_embedding_is_repeatable(rows):
    tokens = integers(rows, 50_001) * (integers(2, 50_001))  # half of them are padding
    assert_agrees(F.embedding, tokens, normal(rows, 20))
    weight, g = (normal(n, 20).float().cuda().requires_grad_() for n in (rows, 50_001))
    first, *others = (
        nf.autograd.grad(F.embedding(tokens.cuda(), weight), weight, g) for _ in "abc"
    )
    assert all(nf.equal(first[0], other[0]) for other in others)


@pytest.mark.parametrize("reduce", ["sum", "prod", "amax", None])
def test_a_sorted_scatter(reduce, monkeypatch):
    from nnframe.backends.cuda.ops.indexing import gather_scatter

    monkeypatch.setattr(gather_scatter, "CHEAP_SEARCH", 0)
    nf.use_deterministic_algorithms(True)

    def scattered(device):
        x, index = integers(5, 2, 9, 3).to(device), integers(8, 2, 1300, 3).to(device)
        source = integers(1000, 2, 1300, 3).to(device) | 1
        return x.scatter_reduce(1, index, source, reduce) if reduce else x.scatter(1, index, source)

    assert nf.equal(scattered("cuda").cpu(), scattered("cpu"))
    nf.zeros(3, device="cuda").index_add_(0, nf.arange(200).cuda(), nf.ones(200).cuda())
    with pytest.raises(IndexError, match="index_add: index"):
        cuda.synchronize()


@pytest.mark.parametrize("dtype", [nf.uint8, nf.int16, nf.int32, nf.int64, nf.float16, nf.bfloat16])
def test_atomic_additions_of_any_type(dtype, monkeypatch):
    from nnframe.backends.cuda.ops.indexing import gather_scatter

    monkeypatch.setattr(gather_scatter, "CHEAP_SEARCH", 0)
    index, counts = integers(7, 500), nf.zeros(7, dtype=dtype, device="cuda")
    counts.scatter_add_(0, index.cuda(), nf.ones(500, dtype=dtype, device="cuda"))
    assert counts.tolist() == np.bincount(index.numpy()).tolist()


def test_an_optimizer_step_over_more_parameters_than_one_launch_holds():
    def trained(device):
        weights = [normal(n).float().to(device).requires_grad_() for n in range(1, 3000, 29)]
        optimizer = optim.Adam(weights, lr=0.1)
        for step in range(2):
            for weight in weights:
                weight.grad = normal(len(weight), seed=step + 1).float().to(device)
            optimizer.step()
        return array(nf.cat(weights))

    np.testing.assert_allclose(trained("cuda"), trained("cpu"), atol=1e-5)


def test_new_sizes_and_numbers_need_no_new_kernel(monkeypatch):
    from nnframe.backends.cuda.runtime import nvrtc

    (nf.ones(100, device="cuda") * 2).sum()
    monkeypatch.setattr(nvrtc, "build", None)
    for size in (7, 101, 1003):
        assert (nf.ones(size, device="cuda") * size).sum().item() == size * size
