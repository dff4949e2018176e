"""Older and rarer spellings mean what they do in PyTorch."""

import pytest
import torch

import nnframe as nf
from tests.support.compare import assert_close


@pytest.mark.filterwarnings("ignore:This overload", "ignore:`nn.functional.upsample`")
@pytest.mark.parametrize(
    "idiom",
    [
        lambda m, x: x.add_(-0.1, x).addcmul_(0.5, x, x).addcdiv_(2, x, x.exp()).multiply_(2),
        lambda m, x: m.cat([x.clone().resize_(2, 2)[0], x.new().resize_as_(x).copy_(x)[1]]),
        lambda m, x: m.special.expit(x.split(split_size=1)[1].where(x > 2, 0).mH[m.newaxis]),
        lambda m, x: m.nn.functional.upsample(m.nn.functional.leaky_relu_(-x)[None], 5),
        lambda m, x: m.tensor([x.get_device(), x.is_cpu, x.nbytes, x.itemsize, m.is_complex(x)]),
        lambda m, x: m.mode(m.relu_(x - 2).clamp(max=1)).values,
    ],
)
def test_idioms_follow_pytorch(idiom):
    assert_close(*(idiom(m, m.arange(6.0).view(2, 3)) for m in (nf, torch)))


def test_the_class_tensor_stands_for_the_default_type():
    assert nf.ones(1, dtype=nf.int64).type(nf.Tensor).dtype is nf.float32
