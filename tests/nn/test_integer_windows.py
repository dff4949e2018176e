"""Convolution and pooling of integers, which are exact on the CPU, as PyTorch's are."""

import numpy as np
import pytest
import torch

import nnframe as nf

CALLS = {
    "conv": lambda f, x: f(x, x[:, :1, :2], x.flatten()[:2], padding=1, groups=2).relu(),
    "conv_transpose": lambda f, x: f(x, x, x.flatten()[:2], stride=2),
    "max_pool": lambda f, x: f(x, 3, 2, 1),
    "avg_pool": lambda f, x: f(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
}
CASES = [(name, spatial, "int64") for name in CALLS for spatial in (2, 3)]
CASES += [("conv", 1, "int16"), ("conv", 2, "uint8"), ("max_pool", 2, "int8")]


@pytest.mark.parametrize(("name", "spatial", "dtype"), CASES)
def test_integers_agree_with_pytorch(name, spatial, dtype, maybe_compile):
    bits = 28 if "conv" in name else 57
    array = np.random.default_rng(0).integers(-(2**bits), 2**bits, (2, 2, *[4] * spatial))
    ours, theirs = (getattr(m.nn.functional, f"{name}{spatial}d") for m in (nf, torch))
    found = maybe_compile(lambda x: CALLS[name](ours, x))(nf.tensor(array.astype(dtype)))
    wanted = CALLS[name](theirs, torch.tensor(array.astype(dtype)))
    assert found.dtype.name == dtype and found.tolist() == wanted.tolist()
