"""What the op table cannot hold: edge values, random layers, and CTC's own gradient."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from nnframe.nn.functional import conv


def test_ctc_has_pytorchs_gradient_without_a_softmax(device):
    scores = np.random.default_rng(0).standard_normal((4, 2, 3)).astype(np.float32)

    def gradient(m, device):
        x = m.tensor(scores, device=device, requires_grad=True)
        targets = m.tensor([[1, 1], [2, -1]], device=device)  # padding may hold anything
        m.nn.functional.ctc_loss(x, targets, m.tensor([4, 2]), m.tensor([2, 1])).backward()
        return x.grad.cpu()

    np.testing.assert_allclose(gradient(nf, device), gradient(torch, "cpu"), atol=1e-5)


def test_ctc_of_impossible_classes_and_targets(device):
    x = nf.tensor([[0.5, 0.5, 0]] * 2, device=device).log().requires_grad_()
    losses = [F.ctc_loss(x, nf.tensor(y), 2, len(y)) for y in ([1], [2], [1, 1], [1, 2, 1, 2])]
    assert [y.item() for y in losses] == pytest.approx([-math.log(0.75)] + [math.inf] * 3)
    sum(losses).backward()
    assert x.grad.flatten().tolist() == pytest.approx([1 / 6, -1 / 6, 0] * 2, abs=1e-6)
    assert F.ctc_loss(x, nf.zeros(0).long(), 2, 0).item() == pytest.approx(math.log(4))


def test_zeros_give_finite_losses_and_gradients(device):
    x = nf.zeros(1, 2, device=device, requires_grad=True)
    masked, certain = x + x.new_tensor([-math.inf, 0]), x.new_tensor([[0, 1]])
    results = F.kl_div(masked, certain), F.normalize(x), F.cosine_similarity(x, x)
    sum(y.sum() for y in results).backward()
    assert not any(y.any() for y in results)
    assert x.grad.isfinite().all()


def test_a_clamped_variance_is_still_trained(device):
    var = nf.zeros(1, device=device, requires_grad=True)
    F.gaussian_nll_loss(var.new_ones(1), var.new_zeros(1), var, eps=0.5).backward()
    assert var.grad.item() == pytest.approx(-1)


def test_gumbel_softmax_samples_the_distribution(device):
    logits = nf.tensor([0.1, 0.6, 0.3], device=device).log().requires_grad_()
    samples = F.gumbel_softmax(logits.expand(4000, 3), 0.5, hard=True)
    assert (samples.sum(1) == 1).all()
    assert samples.mean(0).tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.03)
    samples[:, 0].mean().backward()
    assert logits.grad.sign().tolist() == [1, -1, -1]


def test_dropout3d_drops_whole_volumes(device):
    for shape in ((4, 8, 2, 2, 2), (32, 2, 2, 2)):
        sums = nn.Dropout3d()(nf.ones(shape, device=device)).sum((-3, -2, -1))
        assert set(sums.flatten().tolist()) == {0, 16}


def test_bilinear_starts_within_pytorchs_bound():
    layer = nn.Bilinear(4, 25, 3)
    assert 0.45 < layer.weight.abs().max() <= 0.5
    assert layer(nf.ones(2, 4), nf.ones(2, 25)).shape == (2, 3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: F.cross_entropy(x, x, weight=[1.0, 2.0]),
        lambda x: F.binary_cross_entropy(x, x, weight=2.0),
        lambda x: F.binary_cross_entropy_with_logits(x, x, pos_weight=2.0),
    ],
)
def test_the_weights_of_a_loss_must_be_a_tensor(mistake):
    with pytest.raises(TypeError, match="weight: expected an nnframe Tensor"):
        mistake(nf.ones(1, 2))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_a_convolutions_result(mode, device):
    def results(lib, device):
        x = lib.arange(480.0, device=device).view(2, 8, 5, 6).requires_grad_()
        y = lib.nn.functional.pad(lib.nn.functional.max_pool2d(x, 1), (2, 1, -1, 3), mode).view(
            2, -1
        )
        return y.tolist(), lib.autograd.grad(y.square().sum(), x)[0].tolist()

    assert results(nf, device) == results(torch, "cpu")


@pytest.mark.parametrize("padding", [(0, 0), (1, 2), (3, 3), (9, 4)])
@pytest.mark.parametrize("kernel", [(7, 7), (3, 4), (1, 2), (2, 5)])
def test_a_stem_is_a_convolution_with_stride_2(kernel, padding, device, monkeypatch):
    shapes = (2, 3, 9, 12), (5, 3, *kernel), (5,)
    inputs = [nf.randn(s, dtype=nf.float64, device=device, requires_grad=True) for s in shapes]

    def results():
        y = F.conv2d(*inputs, 2, padding)
        return y, *nf.autograd.grad(y.sin().sum(), inputs)

    expected = results()
    monkeypatch.setattr(conv, "is_stem", lambda *_: True)
    for ours, theirs in zip(results(), expected, strict=True):
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), atol=1e-12)


def test_a_stem_keeps_a_nan_within_the_filters_reach(device, monkeypatch):
    x, weight = nf.ones(1, 3, 12, 12, device=device), nf.ones(2, 3, 3, 3, device=device)
    x[0, 1, 6, 6] = float("nan")
    monkeypatch.setattr(conv, "is_stem", lambda *_: True)
    assert F.conv2d(x, weight, None, 2, 1)[0, 0].isnan().nonzero().tolist() == [[3, 3]]


def test_numpys_numbers_serve_as_pythons(device):
    x = nf.randn(2, 4, 20, 8, device=device)
    assert nf.equal(F.group_norm(x, np.int64(2)), F.group_norm(x, 2))
    options = {"is_causal": np.True_, "scale": np.float32(0.5)}
    plain = F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.5)
    assert nf.equal(F.scaled_dot_product_attention(x, x, x, **options), plain)


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(2, 17), min_size=4, max_size=4),
    mode=st.sampled_from(["bilinear", "bicubic"]),
    corners=st.booleans(),
)
def test_antialiasing_follows_pytorch(sizes, mode, corners):
    x = np.random.default_rng(0).standard_normal((1, 2, *sizes[:2]))
    ours, theirs = (
        m.nn.functional.interpolate(m.tensor(x), sizes[2:], None, mode, corners, antialias=True)
        for m in (nf, torch)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4]])
def test_offsets_that_make_no_bags_are_refused(offsets):
    with pytest.raises(ValueError, match="must rise from 0 to at most the number"):
        nf.nn.EmbeddingBag(2, 2)(nf.tensor([0, 1, 1]), nf.tensor(offsets))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_grid_that_is_not_finite_samples_as_in_pytorch(mode, padding, device):
    grid = [[[[math.nan, 0.1], [0.1, math.inf], [math.nan, 5], [5, 0.1], [0.2, 0.1]]]]
    ours, theirs = (
        m.nn.functional.grid_sample(x + 1, x.new_tensor(grid), mode, padding, False).tolist()
        for m, where in ((nf, device), (torch, "cpu"))
        for x in [m.arange(9.0, device=where).view(1, 1, 3, 3)]
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("factor", [1.1, 2.1])
def test_nearest_pixels_follow_the_factor_whatever_the_size(factor, device):
    """PyTorch's kernel for small images does not, so its kernel for lines is the oracle."""
    line = torch.nn.functional.interpolate(torch.arange(5.0).view(1, 1, 5), scale_factor=factor)
    image = F.interpolate(nf.arange(5.0, device=device).expand(1, 1, 5, 5), scale_factor=factor)
    assert image[:, :, 0].tolist() == line.tolist()
