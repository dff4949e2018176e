"""PyTorch computes some constants in its default dtype, so the oracle gets float64 for them."""

import pytest
import torch


@pytest.fixture(autouse=True)
def exact_oracle():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(before)
