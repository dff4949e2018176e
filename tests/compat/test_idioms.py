"""Older and rarer spellings mean what they do in PyTorch."""

import numpy as np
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
        lambda m, x: x.add(-2, x.exp()).addmm_(1, -2, x, x.T @ x).addmm_(3, x, x.T @ x),
        lambda m, x: x.apply_(lambda value: max(value, 2) ** 2),
        lambda m, x: m.dropout(m.embedding(x, m.tensor([1, 1, 0])), 0.5, train=False),
        lambda m, x: m.max_pool3d(x.view(1, 1, 2, 3), (1, 2, 2), 1),
        lambda m, x: m.stack(m.unravel_index(x.int() * 4, (2, 3, 4))),
        lambda m, x: np.sqrt(1 + x).to(m.float64).cumsum(0) + np.exp(x[0, 1]).clamp(max=2),
        lambda m, x: m.mode(m.relu_(x - 2).clamp(max=1)).values,
    ],
)
def test_idioms_follow_pytorch(idiom):
    assert_close(*(idiom(m, m.arange(6.0).view(2, 3)) for m in (nf, torch)))


def test_the_class_tensor_stands_for_the_default_type():
    assert nf.ones(1, dtype=nf.int64).type(nf.Tensor).dtype is nf.float32


@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
@pytest.mark.parametrize("m", [nf, torch])
def test_the_default_tensor_type_sets_the_default_dtype(m):
    try:
        m.set_default_tensor_type("torch.DoubleTensor")
        assert m.ones(1).dtype is m.float64
    finally:
        m.set_default_tensor_type(m.FloatTensor)
    assert m.ones(1).dtype is m.float32
    with pytest.raises(TypeError):
        m.set_default_tensor_type(m.LongTensor)


@pytest.mark.parametrize("m", [nf, torch])
def test_the_default_generator_is_the_one_that_draws(m):
    m.default_generator.manual_seed(5)
    assert m.equal(m.rand(3), m.rand(3, generator=m.Generator().manual_seed(5)))


def test_a_wrappers_prefix_is_stripped_from_a_state():
    def stripped(m):
        inner = m.nn.Sequential(m.nn.BatchNorm1d(2))
        state = m.nn.ModuleDict({"module": inner, "other": m.nn.PReLU()}).state_dict()
        m.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return list(state), dict(state._metadata)

    assert stripped(nf) == stripped(torch)


@pytest.mark.parametrize("m", [nf, torch])
def test_stacked_data_sets_give_tuples_or_dicts(m):
    stack = m.utils.data.StackDataset
    assert stack("ab", [1, 2])[1] == ("b", 2) and len(stack("ab", [1, 2])) == 2
    assert stack(x="ab", y=[1, 2])[0] == {"x": "a", "y": 1}
    for args, kwargs in (("ab", "c"), {}), (("ab",), {"y": "cd"}), ((), {}):
        with pytest.raises(ValueError):
            stack(*args, **kwargs)
