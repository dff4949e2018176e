"""`sdpa_kernel` is accepted as a block and as a decorator, and changes no result."""

import pytest

import nnframe as nf
from nnframe.nn.attention import SDPBackend, sdpa_kernel


def test_each_choice_gives_the_same_result():
    x, attend = nf.randn(1, 2, 3, 4), nf.nn.functional.scaled_dot_product_attention
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], set_priority=True):
        result = attend(x, x, x)
    assert nf.equal(result, sdpa_kernel(SDPBackend.MATH)(attend)(x, x, x))
    with pytest.raises(ValueError, match="SDPBackend"), sdpa_kernel("flash"):
        pass
