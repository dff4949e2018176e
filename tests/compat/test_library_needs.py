"""Small parts of the interface that libraries rely on."""

import dataclasses

import pytest
import torch

import nnframe as nf
from nnframe import nn, optim
from nnframe.optim.hooks import register_optimizer_step_pre_hook
from nnframe.utils.flop_counter import FlopCounterMode
from tests.support.compare import assert_close


def test_step_hooks_run_once_and_in_order():
    class Subclass(optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    p, calls = nf.ones(1, requires_grad=True), []
    p.grad, optimizer = nf.ones(1), Subclass([p], 1.0)
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 5}))
    with (
        optimizer.register_step_post_hook(lambda *_: calls.append(("after", p.item()))),
        register_optimizer_step_pre_hook(lambda *_: calls.append(("before", p.item()))),
    ):
        assert optimizer.step() == 5
    optimizer.step()
    assert calls == [("before", 1), ("after", 0)]


def test_fork_rng_and_seed():
    assert nf.seed() == nf.initial_seed() != 0
    with nf.random.fork_rng():
        inside = nf.rand(3)
    assert nf.equal(nf.rand(3), inside)


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_a_batch_norm_is_folded_into_a_convolution(kind):
    conv, norm, x = kind(2, 3, 2), nn.BatchNorm2d(3), nf.randn(4, 2, 5, 5)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias), norm(conv(x))
    with pytest.raises(ValueError, match="eval mode"):
        nn.utils.fuse_conv_bn_eval(conv, norm)
    fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval(), kind is nn.ConvTranspose2d)
    assert_close(fused(x), norm(conv(x)), 1e-5)


def test_initialisation():
    state = nf.get_rng_state()
    layer = nn.utils.skip_init(nn.Linear, 5, 10)
    assert layer.weight.is_cpu and nf.equal(nf.get_rng_state(), state)
    assert (nn.init.sparse_(layer.weight, 0.25) == 0).sum(0).tolist() == [3] * 5


def test_clipping_in_two_parts():
    p = nf.zeros(2, requires_grad=True)
    p.grad = nf.tensor([3.0, 4.0])
    nn.utils.clip_grads_with_norm_(p, 1.0, nn.utils.get_total_norm([p.grad]))
    assert_close(p.grad, nf.tensor([0.6, 0.8]))


@pytest.mark.parametrize("cast", [None, nf.float32])
def test_a_function_has_one_autocast_state(cast):
    seen = []

    class Twice(nf.autograd.Function):
        @staticmethod
        @nf.amp.custom_fwd(device_type="cpu", cast_inputs=cast)
        def forward(ctx, x):
            seen.append((x.dtype, nf.is_autocast_enabled("cpu")))
            return 2 * x

        @staticmethod
        @nf.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append((grad.dtype, nf.is_autocast_enabled("cpu")))
            return 2 * grad

    with nf.autocast("cpu"):
        y = Twice.apply(nf.ones(1, dtype=nf.bfloat16, requires_grad=True))
    y.backward()
    assert seen == [(cast or nf.bfloat16, cast is None)] * 2


def test_dtypes_and_tensor_types_serve_in_dataclasses():
    options = dataclasses.make_dataclass("Options", [("dtype", nf.LongTensor | None)])
    assert dataclasses.asdict(options(nf.float16))["dtype"] is nf.float16


def test_another_makers_device_can_be_named_but_not_used():
    assert nf.device("mps") != nf.ones(1).device and not nf.is_autocast_enabled("mps")
    for use in (nf.ones(1).to, nn.Linear(1, 1).to, nf.autocast, lambda x: nf.ones(1, device=x)):
        with pytest.raises(nf.errors.DeviceError, match="there is no device 'mps'"):
            use("mps")


def test_flops_are_counted_by_module(capsys):
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Sequential(nn.ReLU(), nn.Linear(4, 7)))
    with FlopCounterMode() as counter:
        model(nf.ones(1, 2, 5, 5))
    counts = {name: sum(x.values()) for name, x in counter.get_flop_counts().items()}
    assert counts["Sequential.0"] == 2 * 48 * 8 and counts["Sequential.1"] == 2 * 12 * 28
    assert counter.get_total_flops() == counts["Sequential"] == 1440
    assert "1,440 FLOPs  Global" in capsys.readouterr().out


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_bicubic_grid_sample(padding, align_corners):
    values, results = (nf.randn(2, 2, 3, 5).double(), 2 * nf.randn(2, 4, 3, 2).double()), []
    for space in (nf, torch):
        x, grid = (space.tensor(each.numpy(), requires_grad=True) for each in values)
        y = space.nn.functional.grid_sample(x, grid, "bicubic", padding, align_corners)
        results.append((y, *space.autograd.grad(y.square().sum(), (x, grid))))
    for ours, theirs in zip(*results):
        assert_close(ours, theirs, 1e-10)


@pytest.mark.parametrize(("dtype", "top"), [("int64", 2**63), ("uint8", 255), ("float32", 2**24)])
def test_random_without_bounds_fills_the_dtypes_range(dtype, top):
    drawn = nf.empty(200, dtype=getattr(nf, dtype)).random_().tolist()
    assert 0 <= min(drawn) < top / 8 and top * 7 / 8 < max(drawn) <= top


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_bytes_are_resized(mode, antialias):
    """PyTorch's weights are in fixed point, so a value near a tie may be rounded the other way."""
    image, options = nf.randint(256, (1, 3, 9, 14)).byte(), {"mode": mode, "antialias": antialias}
    ours = nn.functional.interpolate(image, (13, 5), **options)
    theirs = torch.nn.functional.interpolate(torch.tensor(image.numpy()), (13, 5), **options)
    errors = (ours.int() - nf.tensor(theirs.numpy()).int()).abs()
    assert ours.dtype is nf.uint8 and errors.max() <= 1 and errors.float().mean() < 0.05
