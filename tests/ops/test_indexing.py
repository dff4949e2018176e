"""Scatters, lookups and searches, on inputs that the op table does not draw."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nnframe as nf


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("reduce", ["amax", "amin", "prod", "sum"])
def test_scatter_reduce_with_many_collisions(reduce, dtype, device):
    rng = np.random.default_rng(0)
    index = rng.integers(0, 99, 6000)
    values = rng.integers(-99, 99, 6000) if reduce[0] == "a" else rng.choice([-1, 1], 6000)
    ours, theirs = (
        m.ones(101, device=where)
        .to(x.dtype)
        .scatter_reduce(0, m.tensor(index, device=where), x, reduce, include_self=False)
        for m, where in ((nf, device), (torch, "cpu"))
        for x in [m.tensor(values, device=where).to(getattr(m, dtype))]
    )
    assert ours.tolist() == theirs.tolist()


def test_a_product_with_zeros_has_its_gradient(device):
    for m, where in (torch, "cpu"), (nf, device):
        x = m.tensor([2.0, 0, 3, 0, 0, 5], device=where, requires_grad=True)
        index = m.tensor([0, 0, 1, 1, 1], device=where)
        m.scatter_reduce(x[5:].expand(2), 0, index, x[:5], "prod").sum().backward()
        assert x.grad.tolist() == [0, 10, 0, 0, 0, 0]


def test_take_can_clip_and_wrap(device):
    x, index = nf.arange(4, device=device), nf.tensor([-5, 1, 6], device=device)
    assert (x.take(index, mode="clip").tolist(), x.take(index, mode="wrap").tolist()) == (
        [0, 1, 3],
        [3, 1, 2],
    )


@given(st.lists(st.integers(-4, 4), max_size=12), st.integers(-5, 5))
def test_searching_agrees_with_numpy(values, wanted):
    x, array = nf.tensor(values, dtype=nf.long), np.array(values, np.int64)
    for ours, theirs in zip(
        x.unique(True, True, True), np.unique(array, False, True, True), strict=True
    ):
        assert ours.tolist() == theirs.tolist()
    assert nf.searchsorted(x.sort().values, wanted) == np.searchsorted(np.sort(array), wanted)
    assert nf.isin(nf.tensor(wanted), x) == (wanted in values)


def test_windows_of_a_tensor_written_later_refuse_a_wrong_gradient():
    y = nf.ones(4, requires_grad=True) * 1
    windows = y.unfold(0, 2, 1)
    y.mul_(2)
    with pytest.raises(nf.errors.AutogradError, match="unfold again"):
        windows.sum().backward()


@pytest.mark.parametrize(
    "key",
    [
        lambda m: [[0, 1], [1, 2]],
        lambda m: [m.tensor([0, 1]), np.array([1, 2])],
        lambda m: [slice(2), 1],
        lambda m: list(m.tensor([2, 0])),
        lambda m: [1, np.array(2)],
        lambda m: [np.int64(1), 2],
        lambda m: [0, (1, 2)],
        lambda m: [None, ..., 1],
        lambda m: [[0, 1]] * 32,
        lambda m: [True, False, True],
    ],
)
@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_a_short_list_of_indices_is_read_as_a_tuple(key, device):
    ours, theirs = nf.arange(9, device=device).view(3, 3), torch.arange(9).view(3, 3)
    assert ours[key(nf)].tolist() == theirs[key(torch)].tolist()
    ours[key(nf)] = theirs[key(torch)] = -1
    assert ours.tolist() == theirs.tolist()


def test_a_list_of_scalar_tensors_warns_but_a_subset_takes_rows():
    x, rows = nf.eye(3), nf.tensor([2, 0])
    with pytest.warns(match="non-tuple sequence") as caught:
        assert x[list(rows)].shape == ()
    assert caught[0].filename == __file__
    assert nf.utils.data.Subset(x, rows)[[0, 1]].tolist() == [[0, 0, 1], [1, 0, 0]]
