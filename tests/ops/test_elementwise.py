"""Elementwise functions at special values and at the limits of integer types."""

import math

import numpy as np
import pytest
import torch

import nnframe as nf
from tests.support.compare import assert_close

SPECIAL = [0.0, -0.0, 1, -1, -2, 1e-20, 0.999999, -0.3, -7.5, 40, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("name", "erfinv digamma lgamma sinc logit signbit nan_to_num".split())
def test_special_functions_at_the_edges(name, device):
    ours, theirs = (
        nf.tensor(SPECIAL, dtype=nf.float64, device=device),
        torch.tensor(SPECIAL, dtype=torch.float64),
    )
    np.testing.assert_allclose(
        getattr(ours, name)().tolist(), getattr(theirs, name)().tolist(), 1e-10, 1e-15
    )


@pytest.mark.parametrize("name", "logaddexp xlogy fmax fmin".split())
def test_binary_functions_at_the_edges(name, device):
    ours, theirs = nf.tensor(SPECIAL, device=device), torch.tensor(SPECIAL)
    assert_close(
        getattr(nf, name)(ours[:, None], ours), getattr(torch, name)(theirs[:, None], theirs)
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("name", ["bitwise_left_shift", "bitwise_right_shift"])
def test_shifts_up_to_the_sign_bit_and_past_it(device, name, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min // 3, 1, 5, limits.max], dtype)
    x = nf.tensor(values, device=device)
    for count in 0, 3, limits.bits - 1, limits.bits, 64, 100, -1:
        wanted = getattr(torch, name)(torch.tensor(values), count).tolist()
        for other in count, x.new_full(x.shape, count):
            got = getattr(nf, name)(x, other)
            assert (got.tolist(), got.dtype) == (wanted, x.dtype)


def test_shifts_in_place_write_through_views(device):
    x = nf.tensor([[8, -8], [8, -8]], device=device)
    first, second = x
    first >>= 2
    second <<= 1
    assert x.tolist() == [[2, -2], [16, -16]]


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
def test_logarithms_of_whole_powers_are_whole(backend, dtype):
    for log, base, count in (nf.log2, 2.0, 62), (nf.log10, 10.0, 10):
        x = nf.tensor([base**i for i in range(count)], dtype=dtype, device=backend)
        assert log(x).tolist() == list(range(count))
        assert log(x.new_tensor([0, math.inf])).tolist() == [-math.inf, math.inf]


def test_whole_steps_of_linspace_are_exact(device):
    assert nf.linspace(0, 100, 101, dtype=nf.int64, device=device).tolist() == list(range(101))
    assert nf.linspace(0.1, 0.7, 4, dtype=nf.float64, device=device).tolist()[::3] == [0.1, 0.7]


def test_integers_keep_their_values_beside_floats(device):
    x = nf.tensor([2**40 + 1, 2], device=device)
    for zero in 0.0, nf.zeros((), device=device):
        assert x.masked_fill(x == 2, zero).tolist() == [2**40 + 1, 0]
    small = nf.tensor([1, 2], dtype=nf.uint8, device=device)
    assert nf.allclose(small, small.flip(0), atol=1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("wrap", [lambda function: function, nf.compile])
def test_a_remainder_in_half_precision_rounds_a_number_first(dtype, wrap, backend):
    def remainders(x):
        return x % 0.1, 100.1 % x, x.fmod(0.1), x * 10 % 257

    values = [5.3, 17.0, 100.0]
    ours = wrap(remainders)(nf.tensor(values, dtype=getattr(nf, dtype), device=backend))
    theirs = remainders(torch.tensor(values, dtype=getattr(torch, dtype)))
    assert [y.tolist() for y in ours] == [y.tolist() for y in theirs]
