"""A number or a 0-d tensor beyond an integer tensor's range acts as it does in PyTorch."""

import pytest
import torch

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.errors import ArgumentError, DivisionError

VALUES = [1, 2, 44, 100, 127, -1, -127, -56]


def of_any_operand(lib, x, n):
    comparisons = x == n, x != n, x < n, x <= n, x > n, x >= n
    quotients = x // n, n // x, x % n, n % x, x.fmod(n), x.div(n, rounding_mode="trunc")
    searches = lib.isin(x, n), lib.isin(n, x), lib.searchsorted(x.sort().values, n)
    return *comparisons, *quotients, *searches, x + n, x * n, x & n, n**x, x / n


def of_a_tensor(lib, x, n):
    extremes = x.maximum(n), x.minimum(n), x.fmax(n), x.clamp(n), x.clamp(max=n)
    return *of_any_operand(lib, x, n), *extremes, x**n


def assert_same(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(ours.cpu().numpy()), theirs)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32"])
@pytest.mark.parametrize("is_tensor", [False, True])
def test_a_number_that_changes_between_calls(maybe_compile, backend, dtype, is_tensor):
    theirs = torch.tensor(VALUES).to(getattr(torch, dtype))
    x, span = nf.tensor(theirs.numpy(), device=backend), 256**theirs.itemsize
    function = of_a_tensor if is_tensor else of_any_operand
    ours = maybe_compile(lambda x, n: function(nf, x, n))
    for n in 44, 44, 44, span + 44, -1, span - 1, -span + 2, span + 44, span + 44, 44:
        expected = function(torch, theirs, torch.tensor(n) if is_tensor else n)
        assert_same(ours(x, nf.tensor(n, device=backend) if is_tensor else n), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_truth_and_shifts_by_a_number_that_wraps_to_zero(maybe_compile, backend, dtype):
    def function(x, n):
        return x.logical_and(n), n.logical_or(x > 2), n.logical_xor(x), x << n, x >> 2**16

    theirs = torch.tensor(VALUES).to(getattr(torch, dtype))
    x, ours = nf.tensor(theirs.numpy(), device=backend), maybe_compile(function)
    for n in 3, 3, 3, 2**16, 2**16 + 1:
        assert_same(ours(x, nf.tensor(n, device=backend)), function(theirs, torch.tensor(n)))


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_wide_unsigned_types(dtype):
    theirs = torch.tensor(VALUES).to(getattr(torch, dtype))
    x = nf.tensor(theirs.numpy())
    for n in -1, 2**32 + 44:
        assert_same([x == n, x != nf.tensor(n)], [theirs == n, theirs != torch.tensor(n)])


def test_bytes_take_a_negative_bound_as_its_complement():
    def function(lib, x):
        return x.clamp(min=-56), x.clamp(1, -56), lib.linspace(0, -1, 3, dtype=x.dtype)

    theirs = torch.tensor(VALUES).byte()
    for _ in range(3):
        assert_same(function(nf, nf.tensor(theirs.numpy())), function(torch, theirs))


def test_a_sum_of_masks_stays_a_mask():
    theirs = torch.tensor([True, False])
    mask = nf.tensor(theirs.numpy())
    assert_same([mask.add(mask, alpha=2)], [theirs.add(theirs, alpha=2)])


def test_what_pytorch_refuses():
    x = nf.tensor(VALUES).byte()
    with pytest.raises(DivisionError, match="256 wraps around to 0 in uint8"):
        x % 256
    with pytest.raises(DivisionError):
        x // nf.tensor(256)
    with pytest.raises(ArgumentError, match="300 does not fit uint8"):
        F.threshold(x, 300, 0)
    with pytest.raises(ArgumentError, match="uint8 has no -1"):
        F.hardtanh(x)
    with pytest.raises(TypeError, match="logical_and: expected an nnframe Tensor, but got int"):
        x.logical_and(1)
