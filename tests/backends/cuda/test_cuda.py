"""What the op table does not reach on a GPU: odd sizes, streams, late errors, graphs, libraries."""

import gc
import sys
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, nn, optim
from nnframe.backends import cuda as internals
from nnframe.core import settings
from nnframe.core.plan import plan_for
from nnframe.errors import DeviceError

gpu = pytest.mark.gpu
FLOATS = [nf.float32, nf.float64, nf.float16, nf.bfloat16]
TOLERANCES = {nf.float64: 1e-11, nf.float32: 2e-5, nf.float16: 4e-3, nf.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def true_float32():
    nf.set_tf32(False)


def normal(*shape, seed=0):
    return nf.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape))


def integers(high, *shape):
    return nf.tensor(np.random.default_rng(high).integers(0, high, shape))


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def results_of(function, inputs, device, dtype, rounding):
    """The outputs, and the gradients of a weighted sum of them."""

    def moved(x):
        return x.to(rounding).to(device, dtype) if x.is_floating_point() else x.to(device)

    inputs = [moved(x).detach().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    smooth = [y for y in outputs if y.requires_grad]
    if smooth:
        weights = [moved(normal(*y.shape, seed=1)) for y in smooth]
        outputs += nf.autograd.grad(smooth, [x for x in inputs if x.requires_grad], weights)
    return outputs


def assert_agrees(function, *inputs, dtype=nf.float32):
    """The GPU against the CPU in float64, on the same rounded inputs, relative to the largest."""
    found = results_of(function, inputs, "cuda", dtype, dtype)
    expected = results_of(function, inputs, "cpu", nf.float64, dtype)
    for ours, theirs in zip(map(array, found), map(array, expected), strict=True):
        bound = TOLERANCES[dtype] * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)


def keep_busy():
    """Queue some milliseconds of work, so that the host runs ahead of the current stream."""
    x = nf.ones(4096, 4096, device="cuda")
    for _ in range(10):
        x @ x


# A machine without a GPU


@pytest.fixture
def pretend_cupy(monkeypatch):
    class Failure(RuntimeError):
        pass

    def install(driver=None, status=0, count=0):
        def device_count():
            if status:
                failure = Failure("cudaError")
                failure.status = status
                raise failure
            return count

        runtime = SimpleNamespace(
            getDeviceCount=device_count, driverGetVersion=lambda: driver, CUDARuntimeError=Failure
        )
        module = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
        monkeypatch.setitem(sys.modules, "cupy", None if driver is None else module)
        monkeypatch.setattr(internals, "_survey", internals._survey.__wrapped__)
        monkeypatch.delitem(vars(internals.runtime), "device", raising=False)

    return install


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({}, r'CuPy is not installed.*pip install "\.\[cuda13\]"'),
        ({"driver": 0, "status": 35}, "no NVIDIA driver"),
        ({"driver": 12040, "status": 35}, r"for CUDA 12, too old.*cuda12"),
        ({"driver": 13000, "status": 100}, "finds no GPU.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_missing_gpu_is_explained(pretend_cupy, machine, message):
    pretend_cupy(**machine)
    assert not cuda.is_available()
    assert cuda.device_count() == 0
    assert nf.device("auto").type == "cpu"
    for use in (nf.ones(2).cuda, nf.ones(2).pin_memory, cuda.synchronize, cuda.Stream):
        with pytest.raises(DeviceError, match=message):
            use()


def test_a_missing_index_is_explained(pretend_cupy):
    pretend_cupy(driver=13000, count=2)
    with pytest.raises(DeviceError, match=r'no device "cuda:99".* "cuda:0", "cuda:1"'):
        nf.ones(2).to("cuda:99")


def test_what_needs_no_gpu_works_without_one(pretend_cupy):
    pretend_cupy()
    cuda.empty_cache()
    cuda.manual_seed(1)
    with cuda.stream(None), cuda.device(-1):
        assert not cuda.is_bf16_supported()


# Kernels at sizes that fill no block evenly

ELEMENTWISE = {
    "dense": (lambda a, b: a * b + 2, (1003,), (1003,)),
    "unaligned": (lambda a, b: a[1:] * b[:-1], (1003,), (1003,)),
    "by row": (lambda a, b: a * b, (37, 48), (48,)),
    "by column": (lambda a, b: a * b, (37, 48), (37, 1)),
    "ragged": (lambda a, b: a * b, (5, 37, 45), (37, 1)),
    "transposed": (lambda a, b: a.t() * b, (37, 48), (48, 37)),
    "uniform": (lambda a, b: a * b.exp(), (70001,), ()),
}


@gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", ELEMENTWISE)
def test_elementwise(case, dtype):
    function, first, second = ELEMENTWISE[case]
    assert_agrees(function, normal(*first), normal(*second, seed=2), dtype=dtype)


@gpu
def test_subnormal_numbers_survive():
    assert (nf.tensor([1e-40], device="cuda") * 2).item() == pytest.approx(2e-40, rel=1e-4, abs=0)


@gpu
@pytest.mark.parametrize("kind", ["sum", "amax", "amin", "argmax", "argmin"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((70001,), 0), ((3, 40001), 1), ((40001, 3), 0), ((1000, 7), 1), ((5, 601, 45), 1)],
)
def test_reductions(kind, shape, dim):
    assert_agrees(lambda x: getattr(x, kind)(dim), normal(*shape))


@gpu
def test_reductions_over_scattered_axes():
    assert_agrees(lambda x: x.permute(3, 1, 0, 2)[:, 1:].sum((0, 2)), normal(41, 6, 7, 45))


@gpu
def test_the_first_of_many_ties_wins_and_nan_beats_them():
    x = nf.zeros(300_000, device="cuda")
    x[123_456:] = 1
    assert x.argmax().item() == 123_456
    x[200_000::7] = nf.nan
    assert (x.argmax().item(), x.argmin().item()) == (200_000, 200_000)


@gpu
def test_huge_sums_keep_their_digits():
    x = nf.full((1 << 27,), 0.1, device="cuda")
    assert x.mean().item() == pytest.approx(0.1, rel=1e-5)
    assert x.view(-1, 4).mean(0).tolist() == pytest.approx([0.1] * 4, rel=1e-5)


@gpu
def test_huge_tensors_are_indexed_in_64_bits():
    count = (1 << 31) + 5
    x = nf.ones(count, dtype=nf.uint8, device="cuda")
    x[-2] = 7
    assert (x + 1).sum().item() == 2 * count + 6
    assert x.argmax().item() == count - 2
    assert x[nf.tensor([count - 2], device="cuda")].item() == 7


@gpu
def test_a_huge_tensor_passes_through_relu_a_convolution_and_a_sum():
    x = nf.full((33, 16, 2048, 2048), -1, dtype=nf.float16, device="cuda")
    x[0, 0, 5, 5], x[-1, -1, -2, -2] = 2, 3
    y = F.conv2d(x.relu(), x.new_ones(1, 16, 3, 3), padding=1)
    assert (x.numel() > 1 << 31, x.relu().sum().item()) == (True, 5)
    assert (y[-1, 0, -1, -1].item(), y.sum().item()) == (3, 45)


@gpu
def test_huge_batches():
    """More than a grid's second axis can count."""
    assert_agrees(nf.bmm, normal(70001, 2, 3), normal(70001, 3, 2))
    assert_agrees(F.conv2d, normal(70001, 2, 3, 3), normal(3, 2, 2, 2), dtype=nf.float64)


@gpu
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("length", [1, 2, 37, 500, 1024, 1025, 3001, 70_000])
def test_sorting_is_stable(length, descending):
    x = normal(3, length).round()
    x[1, ::5] = nf.nan
    assert nf.equal(x.cuda().argsort(1, descending).cpu(), x.argsort(1, descending))


@gpu
def test_random_bits_are_the_cpus():
    on_gpu, on_cpu = (
        nf.rand(1003, generator=nf.Generator(device).manual_seed(1 << 63), device=device)
        for device in ("cuda", "cpu")
    )
    assert nf.equal(on_gpu.cpu(), on_cpu)


PRODUCTS = {
    "bias": (F.linear, (37, 45), (50, 45), (50,)),
    "one row": (F.linear, (1, 45), (50, 45), (50,)),
    "one column": (F.linear, (37, 45), (1, 45), (1,)),
    "depth one": (F.linear, (37, 1), (50, 1), (50,)),
    "deep": (F.linear, (8, 9000), (16, 9000), (16,)),
    "sliced": (lambda a, b: a[1:, 1:-2] @ b[3:].t().t(), (38, 48), (48, 50)),
    "stepped": (lambda a, b: a[::2, ::2] @ b[::2, ::3], (38, 48), (48, 50)),
    "expanded": (lambda a, b: a.expand(37, 45) @ b, (45,), (45, 50)),
    "batched": (lambda a, b: a @ b.transpose(1, 2), (3, 37, 45), (3, 50, 45)),
    "shared": (lambda a, b: a @ b, (37, 45), (3, 45, 50)),
}


@pytest.fixture(params=["library", "float32 copies", "plain"])
def kernels(request, monkeypatch):
    """Run as usual, as if the libraries took no half precision, and as if they took nothing."""
    from nnframe.backends.cuda.libs import cublaslt
    from nnframe.backends.cuda.libs.cudnn import engines
    from nnframe.backends.cuda.ops.conv import convolution
    from nnframe.backends.cuda.ops.matmul import gemm

    if request.param == "float32 copies":
        plan, choose = cublaslt.plan, engines.choose
        monkeypatch.setattr(cublaslt, "plan", lambda *a: plan(*a) if a[0].itemsize > 2 else None)
        monkeypatch.setattr(
            engines, "choose", lambda *a: choose(*a) if a[2][0].dtype.itemsize > 2 else None
        )
    if request.param == "plain":
        warnings.filterwarnings("ignore", ".*a plain kernel runs it")
        monkeypatch.setattr(cublaslt, "plan", lambda *_: None)
        monkeypatch.setattr(engines, "choose", lambda *_: None)
    else:
        monkeypatch.setattr(gemm, "_by_definition", None)
        monkeypatch.setattr(convolution, "instance", None)
    plan_for.cache_clear()
    yield
    plan_for.cache_clear()


@gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", PRODUCTS)
def test_products(case, dtype, kernels):
    function, *shapes = PRODUCTS[case]
    assert_agrees(function, *(normal(*shape) for shape in shapes), dtype=dtype)


CONVOLUTIONS = {
    "one channel": ((3, 1, 13, 11), (8, 1, 5, 5), {"padding": 2}),
    "strided": ((3, 5, 14, 17), (7, 5, 3, 2), {"stride": (2, 3), "padding": (1, 0)}),
    "dilated": ((2, 16, 12, 9), (8, 16, 3, 3), {"dilation": 2, "padding": 5}),
    "grouped": ((2, 6, 9, 8), (9, 2, 3, 3), {"groups": 3}),
    "depthwise": ((2, 8, 9, 8), (8, 1, 3, 3), {"groups": 8, "padding": 1}),
    "one pixel": ((4, 10, 1, 1), (6, 10, 1, 1), {}),
}


@gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions(case, dtype, kernels):
    x, w, options = CONVOLUTIONS[case]
    inputs = (normal(*x), normal(*w), normal(w[0]))
    assert_agrees(lambda *inputs: F.conv2d(*inputs, **options), *inputs, dtype=dtype)


@gpu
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


@gpu
@pytest.mark.parametrize("channels", [5, 12])
@pytest.mark.parametrize("case", POOLS)
def test_pooling(case, channels):
    assert_agrees(POOLS[case], normal(3, channels, 14, 17))


@gpu
@pytest.mark.parametrize("case", POOLS)
def test_pooling_in_half_precision(case):
    assert_agrees(POOLS[case], normal(3, 24, 14, 17), dtype=nf.float16)


def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


@gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(5, 3), (37, 50), (9, 16, 21, 19), (4, 44, 9), (2, 1, 9, 30, 31)]
)
def test_batch_norm(shape, dtype):
    assert_agrees(
        batch_norm, normal(*shape), normal(shape[1]), normal(shape[1], seed=2), dtype=dtype
    )


@gpu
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


@gpu
def test_a_large_first_convolution_in_half_precision():
    def convolve(x, weight):
        return F.conv2d(x, weight, None, 2, 3), F.conv2d(x.detach(), weight, None, 2, 3)

    assert_agrees(convolve, normal(16, 3, 211, 224), normal(8, 3, 7, 7), dtype=nf.float16)


@gpu
@pytest.mark.parametrize("dtype", [nf.float32, nf.float16])
@pytest.mark.parametrize("shape", [(45, 72, 57, 57), (2_000_000, 5), (9000, 1032)])
def test_batch_norm_past_the_cache(shape, dtype):
    vectors = normal(shape[1]), normal(shape[1], seed=2)
    assert_agrees(batch_norm, normal(*shape), *vectors, dtype=dtype)


@gpu
@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
@pytest.mark.parametrize(
    ("groups", "shape"),
    [(3, (5, 6, 9)), (1, (1, 50, 21, 19)), (8, (37, 8, 4, 5)), (4, (2, 40, 199, 201)), (2, (9, 4))],
)
def test_group_norm(groups, shape, dtype):
    def group_norm(x, weight, bias):
        return F.group_norm(x, groups, weight, bias)

    x = normal(*shape) + normal(shape[1]).view(-1, *[1] * len(shape[2:]))
    assert_agrees(group_norm, x, normal(shape[1], seed=1), normal(shape[1], seed=2), dtype=dtype)


@gpu
def test_batch_norm_survives_a_large_mean():
    x = (normal(64, 8, 16, 16) + 1e4).float()
    mean, variance = nf.zeros(8, device="cuda"), nf.zeros(8, device="cuda")
    F.batch_norm(x.cuda(), mean, variance, training=True, momentum=1.0)
    np.testing.assert_allclose(array(variance), array(x).var((0, 2, 3), ddof=1), rtol=1e-5)


@gpu
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("rows", "classes"), [(3, 2), (601, 10), (37, 300), (5, 10007)])
def test_cross_entropy(rows, classes, reduction):
    def loss(logits, labels):
        return F.cross_entropy(logits, labels, reduction=reduction)

    labels = integers(classes, rows)
    labels[1] = -100
    assert_agrees(loss, normal(rows, classes), labels)


@gpu
@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("width", [1, 64, 150])
def test_embeddings(width, in_order, monkeypatch):
    from nnframe.backends.cuda.ops.indexing import gather_scatter

    if not in_order:
        monkeypatch.setattr(gather_scatter, "CHEAP_SEARCH", 0)
    assert_agrees(F.embedding, integers(11, 3, 25 + in_order), normal(11, width))


@gpu
@pytest.mark.parametrize("rows", [1, 65, 30_000])
def test_the_gradient_of_a_large_embedding_is_repeatable(rows):
    tokens = integers(rows, 50_001) * (integers(2, 50_001))  # half of them are padding
    assert_agrees(F.embedding, tokens, normal(rows, 20))
    weight, g = (normal(n, 20).float().cuda().requires_grad_() for n in (rows, 50_001))
    first, *others = (
        nf.autograd.grad(F.embedding(tokens.cuda(), weight), weight, g) for _ in "abc"
    )
    assert all(nf.equal(first[0], other[0]) for other in others)


@gpu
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


@gpu
@pytest.mark.parametrize("dtype", [nf.uint8, nf.int16, nf.int32, nf.int64, nf.float16, nf.bfloat16])
def test_atomic_additions_of_any_type(dtype, monkeypatch):
    from nnframe.backends.cuda.ops.indexing import gather_scatter

    monkeypatch.setattr(gather_scatter, "CHEAP_SEARCH", 0)
    index, counts = integers(7, 500), nf.zeros(7, dtype=dtype, device="cuda")
    counts.scatter_add_(0, index.cuda(), nf.ones(500, dtype=dtype, device="cuda"))
    assert counts.tolist() == np.bincount(index.numpy()).tolist()


@gpu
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


# Precision


@gpu
@pytest.mark.parametrize(
    ("switch", "rounds"), [(None, [False, True]), (True, [True, True]), (False, [False, False])]
)
def test_tf32_is_a_choice(switch, rounds):
    nf.set_tf32(switch)
    a, b = nf.eye(256, device="cuda") * 1024.5, nf.eye(256, device="cuda")
    results = (a @ b, F.conv2d(a.view(1, 256, 16, 16), b.view(256, 256, 1, 1)))
    has_tf32 = cuda.get_device_capability() >= (8, 0)
    for result, rounded in zip(results, rounds):
        assert result.max().item() in ((1024, 1025) if rounded and has_tf32 else (1024.5,))


@gpu
def test_a_product_is_not_rounded_by_default():
    nf.set_tf32(None)
    assert (nf.tensor([[1024.5]]).cuda() @ nf.tensor([[1.0]]).cuda()).item() == 1024.5


# Errors


@gpu
@pytest.mark.parametrize(
    ("token", "label", "message"),
    [
        (10, 0, "embedding: index 10 .* size 10"),
        (0, 3, "cross_entropy: index 3 .* size 3"),
        (-1, 3, "embedding: index -1"),
    ],
)
def test_a_bad_index_is_raised_late_and_harms_nothing(token, label, message):
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 3)).cuda()
    optimizer = optim.Adam(model.parameters(), lr=0.1)

    def step(tokens, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        return loss

    good = nf.tensor([1, 2]).cuda()
    step(good, good)
    before = [parameter.detach().clone() for parameter in model.parameters()]
    step(nf.tensor([1, token]).cuda(), nf.tensor([1, label]).cuda())
    loss = step(good, good)
    with pytest.raises(IndexError, match=message):
        loss.item()
    assert all(map(nf.equal, before, model.parameters()))
    step(good, good)
    assert not any(map(nf.equal, before, model.parameters()))


@gpu
def test_a_bad_scatter_writes_nothing_outside():
    whole = nf.zeros(12, device="cuda")
    whole[4:8].scatter_(0, nf.tensor([4, 1, -1]).cuda(), 1.0)
    with pytest.raises(IndexError, match="scatter: index"):
        cuda.synchronize()
    assert whole.tolist() == [0] * 5 + [1] + [0] * 6


@gpu
def test_a_damaged_kernel_cache_is_rebuilt(monkeypatch, tmp_path):
    from nnframe.backends.cuda.runtime import nvrtc

    monkeypatch.setenv("NNFRAME_CACHE", str(tmp_path))
    request = (nvrtc.read("creation.cu"), "iota", 80)
    built = nvrtc.build(*request)
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert nvrtc.build(*request) == built
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert nvrtc.build(*request) == built


@gpu
def test_new_sizes_and_numbers_need_no_new_kernel(monkeypatch):
    from nnframe.backends.cuda.runtime import nvrtc

    (nf.ones(100, device="cuda") * 2).sum()
    monkeypatch.setattr(nvrtc, "build", None)
    for size in (7, 101, 1003):
        assert (nf.ones(size, device="cuda") * size).sum().item() == size * size


@gpu
def test_running_out_of_memory():
    with pytest.raises(MemoryError, match="4,398,046,511,104 bytes"):
        nf.empty(1 << 40, device="cuda")
    assert nf.ones(3, device="cuda").sum().item() == 3


@gpu
def test_a_missing_library_is_explained(monkeypatch):
    from nnframe.backends.cuda.runtime import library

    def load(name):
        raise library.pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(library.pathfinder, "load_nvidia_dynamic_lib", load)
    with pytest.raises(DeviceError, match=r"needs cuDNN.*pip install"):
        library.find("cudnn", "cuDNN")


# Devices, streams and copies


@gpu
def test_facts_about_the_device():
    free, total = cuda.mem_get_info()
    card = cuda.get_device_properties("cuda:0")
    assert 0 < free <= total == card.total_memory
    assert (card.name, (card.major, card.minor)) == (
        cuda.get_device_name(0),
        cuda.get_device_capability(),
    )
    with pytest.raises(DeviceError, match="expected a GPU"):
        cuda.synchronize("cpu")


@gpu
def test_every_gpu_works_from_every_other():
    for current in range(cuda.device_count()):
        for index in range(cuda.device_count()):
            with cuda.device(current):
                x = nf.ones(3, 3, device="cuda").to(f"cuda:{index}")
                assert ((x @ x + 1).sum().item(), x.device.index) == (36, index)
                assert cuda.current_device() == current


@gpu
def test_the_paths_for_several_gpus_run_on_one(monkeypatch):
    from nnframe.backends.cuda import backend
    from nnframe.backends.cuda.runtime import transfer

    monkeypatch.setattr(backend, "device_count", lambda: 2)
    plan_for.cache_clear()
    source, target = nf.arange(5, device="cuda:0"), nf.zeros(5, dtype=nf.int64, device="cuda:0")
    transfer._between_gpus(40, 0, 0)(source.data_ptr(), target.data_ptr())
    assert target.tolist() == [0, 1, 2, 3, 4]


@gpu
def test_threads_launch_at_once():
    x, totals = nf.ones(64, 64, device="cuda"), {}

    def work(i):
        bias = nf.full((64,), float(i), device="cuda")
        totals[i] = sum(F.linear(x, x, bias).mean() for _ in range(50)).item()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {i: 50 * (64 + i) for i in range(4)}


@gpu
def test_streams_and_events_order_work():
    side, start, end = cuda.Stream(), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    x = nf.zeros(1000, device="cuda")
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        assert cuda.current_stream() == side != cuda.default_stream()
        start.record()
        keep_busy()
        x += 1
        end.record()
    assert cuda.current_stream() == cuda.default_stream()
    cuda.current_stream().wait_event(end)
    assert x.sum().item() == 1000
    assert side.query()
    assert start.elapsed_time(end) > 0


@gpu
def test_backward_waits_for_a_forward_pass_on_another_stream():
    x, side = nf.ones(1000, device="cuda", requires_grad=True), cuda.Stream()
    for factor in (2, 3, 4):
        x.grad = None
        side.wait_stream(cuda.current_stream())
        with side:
            keep_busy()
            loss = (x * factor).square().sum()
        loss.backward()
        assert x.grad.unique().tolist() == [2 * factor**2]


@gpu
def test_memory_that_another_stream_reads_is_not_reused():
    side = cuda.Stream()
    for _ in range(2):  # the second round has nothing to prepare, so the host runs ahead
        x = nf.full((1 << 20,), 1.0, device="cuda")
        side.wait_stream(cuda.current_stream())
        with side:
            keep_busy()
            total = x.sum()
        x.record_stream(side)
        del x
        nf.full((1 << 20,), 2.0, device="cuda")
        side.synchronize()
        assert total.item() == 1 << 20


@gpu
@pytest.mark.parametrize("pinned", [True, False])
def test_the_source_of_an_asynchronous_copy_may_be_dropped(pinned):
    keep_busy()
    copies = []
    for value in range(20):
        source = nf.full((1000,), value)
        source = source.pin_memory() if pinned else source
        copies.append(source[1:].to("cuda", non_blocking=True))
        del source
    assert [copy.sum().item() for copy in copies] == [999 * value for value in range(20)]


@gpu
def test_a_copy_from_pinned_memory_holds_it_instead_of_waiting():
    source, held = nf.ones(1000).pin_memory(), internals.runtime.device._held
    source[5:].to("cuda", non_blocking=True)
    assert held[-1][1] is source._storage.owner
    cuda.synchronize()
    assert not held


@gpu
@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16, nf.int16])
def test_cupy_and_dlpack_share_memory(dtype):
    import cupy

    x = nf.arange(24, device="cuda").to(dtype).view(4, 6)[1:, ::2]
    for other in (x.cupy(), cupy.from_dlpack(x)):
        assert other.data.ptr == x.data_ptr()
        for back in (nf.as_tensor(other), nf.from_dlpack(other)):
            assert (back.data_ptr(), back.dtype, back.tolist()) == (x.data_ptr(), dtype, x.tolist())


@gpu
def test_arrays_keep_their_memory_and_may_be_flipped():
    import cupy

    exported = nf.arange(5, device="cuda").cupy()
    gc.collect()
    nf.zeros(5, dtype=nf.int64, device="cuda")
    assert nf.as_tensor(exported[::-1]).tolist() == [4, 3, 2, 1, 0]
    foreign = SimpleNamespace(__cuda_array_interface__=exported.__cuda_array_interface__)
    nf.as_tensor(foreign).add_(1)
    assert cupy.asnumpy(exported).tolist() == [1, 2, 3, 4, 5]


FAMILIES = {
    "elementwise": (lambda x: (x * 2).tanh(), lambda: [normal(100)]),
    "reduction": (lambda x: x.sum(0), lambda: [normal(70001, 3)]),
    "sort": (lambda x: x.sort(0).values, lambda: [normal(100)]),
    "iota": (lambda x: x * nf.arange(100, device="cuda"), lambda: [normal(100)]),
    "product": (F.linear, lambda: [normal(37, 45), normal(50, 45), normal(50)]),
    "conv": (F.conv2d, lambda: [normal(4, 8, 9, 9), normal(8, 8, 3, 3), normal(8)]),
    "pool": (lambda x: F.avg_pool2d(F.max_pool2d(x, 2), 2), lambda: [normal(2, 4, 8, 8)]),
    "batch norm": (batch_norm, lambda: [normal(9, 4), normal(4), normal(4)]),
    "loss": (F.cross_entropy, lambda: [normal(9, 4), integers(4, 9)]),
    "gather": (F.embedding, lambda: [integers(9, 30), normal(9, 4)]),
}


def captured(function):
    """What a function returns while it is captured, and a function that replays it.

    The graph's temporaries stay in the side stream's memory pool, where nothing else touches them.
    """
    with cuda.Stream():
        function()
        queue = internals.runtime.device.get_current_stream()
        queue.begin_capture()
        results = function()
        graph = queue.end_capture()

    def replay():
        cuda.synchronize()
        graph.launch(queue)
        cuda.synchronize()

    return results, replay


@gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_launches_can_be_captured_in_a_graph(family):
    function, make = FAMILIES[family]
    inputs = [
        x.float().cuda().requires_grad_() if x.is_floating_point() else x.cuda() for x in make()
    ]
    floats = [x for x in inputs if x.requires_grad]

    def both_passes():
        y = function(*inputs)
        return [y, *nf.autograd.grad((y * y).sum(), floats)]

    results, replay = captured(both_passes)
    floats[0].data.mul_(0.5)
    replay()
    for replayed, eager in zip(results, both_passes(), strict=True):
        np.testing.assert_allclose(array(replayed), array(eager), rtol=1e-4, atol=1e-3)


@gpu
def test_a_graph_draws_new_numbers_at_each_replay():
    cuda.manual_seed(3)
    expected = [nf.rand(10, device="cuda").tolist() for _ in range(3)]
    cuda.manual_seed(3)
    cuda.synchronize()
    drawn, replay = captured(lambda: nf.rand(10, device="cuda"))
    for numbers in expected[1:]:
        replay()
        assert drawn.tolist() == numbers
