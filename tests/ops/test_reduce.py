"""Reductions, running sums and order statistics, on NaN, ties and long inputs."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from tests.support.compare import assert_close


def test_nan_in_running_values_and_order_statistics(device):
    values = [[1, math.nan, 3, 0], [2, 2, 1, 5], [math.nan] * 4]
    ours, theirs = nf.tensor(values, device=device), torch.tensor(values)
    for call in (
        lambda x: x.cummax(1).indices,
        lambda x: x.cummin(1).values,
        lambda x: x.median(1).values,
        lambda x: x.nanmedian(1).values,
        lambda x: x.quantile(0.5, 1),
        lambda x: x.nanquantile(0.5, 1),
    ):
        assert_close(call(ours), call(theirs))


@pytest.mark.parametrize("shape", [(1, 300_001, 1), (3, 1000, 37), (5000, 3, 2), (2, 70, 600)])
def test_long_cumsums(shape, device):
    values = np.random.default_rng(0).integers(-9, 30, shape)
    for dtype in nf.int64, nf.float32:
        x = nf.tensor(values, dtype=dtype, device=device).requires_grad_(dtype.is_floating_point)
        np.testing.assert_array_equal(x.cumsum(1).numpy(force=True), values.cumsum(1))
    x.cumsum(1).backward(x.detach())
    np.testing.assert_array_equal(x.grad.cpu(), values[:, ::-1].cumsum(1)[:, ::-1])
    assert nf.ones(5000, dtype=nf.float16, device=device).cumsum(0)[-1] == 5000


def test_norm_quantile_and_einsum_at_edge_points(device):
    x = nf.tensor([0.0, 4], device=device, requires_grad=True)
    assert nf.autograd.grad(x.norm(0.5), x)[0].tolist() == pytest.approx([0, 1])
    assert (x / 0).detach()[1:].quantile([1], interpolation="lower").tolist() == [math.inf]
    assert nf.einsum("ii", nf.eye(3, device=device).bool()).item() == 3


@settings(max_examples=30)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.sampled_from([0, -1]))
def test_mode_follows_pytorch(numbers, dim):
    x = np.array([numbers, numbers[::-1]])
    values, indices = nf.tensor(x).mode(dim, keepdim=True)
    assert values.tolist() == torch.tensor(x).mode(dim, keepdim=True).values.tolist()
    assert nf.equal(nf.tensor(x).gather(dim, indices), values)


@pytest.mark.parametrize("density", [False, True])
@pytest.mark.parametrize("values", [[0, 1, 1, 2, 4], [3, 3]])
def test_a_histograms_bin_holds_its_start_and_the_last_one_its_end(values, density, device):
    x = nf.tensor(values, dtype=nf.float64, device=device)
    for got, want in zip(x.histogram(4, density=density), np.histogram(values, 4, density=density)):
        np.testing.assert_allclose(got.tolist(), want)
