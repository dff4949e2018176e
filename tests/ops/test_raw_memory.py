"""`as_strided`, `view(dtype)` and buffers, which show how elements lie in memory."""

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.errors import ArgumentError, AutogradError, ShapeError


def hidden(m, x):
    """Return twice `x`, which nnframe keeps channels-last."""
    return m.nn.functional.conv2d(x, 2 * m.eye(4, device=x.device).view(4, 4, 1, 1))


def agree(function, device, compiles):
    ours = nf.compile(function) if compiles else function
    for seed in range(3):
        values = np.random.default_rng(seed).integers(-8, 8, (2, 4, 3, 4)).astype("float32")
        found, wanted = (
            ours(nf, nf.tensor(values, device=device)),
            function(torch, torch.tensor(values)),
        )
        assert [y.tolist() for y in found] == [y.tolist() for y in wanted]


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_random_strides_on_a_hidden_layout(seed, compiles, device):
    rng = np.random.default_rng(seed)
    shape, strides = rng.integers(1, 5, 3).tolist(), rng.integers(0, 8, 3).tolist()

    def function(m, x):
        y = hidden(m, x := x.detach().requires_grad_())
        y.as_strided((3,), (7,), seed).mul_(3)
        z, beyond = y.as_strided(shape, strides, 12), y[0, 1].as_strided(shape, strides)
        return y, z, beyond, z @ z.mT, z.sum(1), *m.autograd.grad((z * z).sum(), x)

    agree(function, device, compiles)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("source", [hidden, lambda m, x: x * 2])
def test_writes_show_through_another_dtype(source, compiles, device):
    def function(m, x):
        y = source(m, x) + 0.5
        words, parts = y.view(m.int32), y.view(m.uint8)
        before = words + 1, words.sum(-1), (y.relu() + 1).view(m.int32) >> 23
        parts[..., 3::4] &= 127
        y[1] *= 2
        words[:, 0] += 1 << 23
        return *before, y * 1, parts.clone(), y.view(m.int64) - 1

    agree(function, device, compiles)


def test_overlapping_windows_refuse_a_gradient_after_a_write():
    y = nf.ones(2, 50, requires_grad=True) * 1
    windows = y[:, :3].unfold(1, 2, 1)
    y.mul_(2)
    with pytest.raises(AutogradError, match="overlapping"):
        windows.sum().backward()


def test_vmap_refuses_samples_that_straddle_an_element():
    with pytest.raises(ShapeError, match="aligned"):
        nf.vmap(lambda x: x[:4].view(nf.int32) + 1)(nf.ones(3, 5, dtype=nf.uint8))


def test_buffers_are_shared():
    memory = bytearray(np.arange(4, dtype="int16").tobytes())
    x = nf.frombuffer(memory, dtype=nf.int16, count=2, offset=2)
    x += 5
    assert nf.asarray(memory, dtype=nf.int16, copy=False).tolist() == [0, 6, 7, 3]
    assert nf.asarray(x) is x and nf.asarray(x, copy=True).data_ptr() != x.data_ptr()
    assert nf.asarray([1.0], requires_grad=True).requires_grad
    with pytest.raises(ArgumentError, match="copy"):
        nf.asarray(x, dtype=nf.int32, copy=False)
    with pytest.raises(ArgumentError, match="aligned"):
        nf.frombuffer(memory, dtype=nf.int16, count=1, offset=1)


def test_a_subclass_that_overrides_kernels_is_refused():
    with pytest.raises(NotImplementedError, match="Boxes"):
        type("Boxes", (nf.Tensor,), {"__torch_dispatch__": classmethod(print)})
