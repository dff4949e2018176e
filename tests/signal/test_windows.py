"""The window functions, against PyTorch's."""

import numpy as np
import pytest
import torch

import nnframe as nf

OPTIONS = {
    "exponential": {"tau": 2.5},
    "gaussian": {"std": 1.5},
    "general_cosine": {"a": [0.4, 0.3, 0.2]},
    "general_hamming": {"alpha": 0.7},
    "kaiser": {"beta": 5.0},
}


@pytest.mark.parametrize("name", nf.signal.windows.__all__)
@pytest.mark.parametrize("sym", [False, True])
def test_each_window_agrees_with_pytorch(name, sym, device):
    def window(m, length, **place):
        options = {"sym": sym, "dtype": m.float64, **OPTIONS.get(name, {}), **place}
        return getattr(m.signal.windows, name)(length, **options)

    for length in 0, 1, 2, 7:
        got, want = window(nf, length, device=device), window(torch, length)
        np.testing.assert_allclose(got.tolist(), want, atol=1e-14)


def test_an_exponential_window_may_peak_off_centre():
    got = nf.signal.windows.exponential(3, center=0, sym=False)
    np.testing.assert_allclose(got, np.exp([0, -1, -2]), rtol=1e-6)


def test_a_narrow_kaiser_window_does_not_overflow():
    assert nf.kaiser_window(3, periodic=False, beta=1000).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("hann", {"dtype": nf.int64}, "floating-point, not int64"),
        ("gaussian", {"std": 0}, "std must be positive"),
        ("exponential", {"center": 1}, "sym=False"),
        ("kaiser", {"beta": -1}, "at least 0, not -1"),
        ("general_cosine", {"a": []}, "at least one"),
    ],
)
def test_bad_options(name, options, words):
    with pytest.raises(nf.errors.Error, match=f"{name}: .*{words}"):
        getattr(nf.signal.windows, name)(4, **options)
