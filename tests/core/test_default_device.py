"""The device "meta", and default devices."""

import copy
import threading

import numpy as np
import pytest

import nnframe as nf
from nnframe import nn
from nnframe.errors import DeviceError
from nnframe.training.checkpoint.rng_state import RngState
from tests.support.layer_samples import samples


@pytest.mark.parametrize(
    ("name", "arguments", "arrays"),
    [pytest.param(*x, id=x[0]) for x in samples() if x[0] != "CTCLoss"],  # which reads its lengths
)
def test_a_layer_on_meta_gives_the_shapes(name, arguments, arrays):
    def shapes():
        layer, inputs = getattr(nn, name)(*arguments), [*map(nf.tensor, arrays)]
        output = layer(*inputs)
        output = output[0] if isinstance(output, tuple) else output
        if output.requires_grad:
            output.sum().backward()
        results = [output, *(p.grad for p in layer.parameters())]
        return {y.device.type for y in results}, [(y.shape, y.dtype) for y in results]

    with nf.device("meta"):
        found = shapes()
    assert found == ({"meta"}, shapes()[1])


def test_a_huge_model_takes_no_memory_and_its_values_cannot_be_read():
    layer = nn.Linear(1 << 20, 1 << 20, device="meta")
    weight = copy.deepcopy(layer).weight
    assert weight.is_meta and not weight.is_cpu and weight.numel() == 1 << 40
    assert repr(layer.bias.detach()) == "tensor(..., size=(1048576,), device='meta')"
    bias = layer.bias.detach()
    for read in bias.tolist, bias.cpu, bias.numpy, bias[0].item, lambda: nf.ones(1 << 20) + bias:
        with pytest.raises(DeviceError, match="meta"):
            read()


def test_a_module_leaves_meta_by_loading_or_by_to_empty():
    state = nn.BatchNorm1d(3).state_dict()
    first, second = (nn.BatchNorm1d(3).to("meta") for _ in range(2))
    with pytest.raises(RuntimeError, match="assign=True"):
        first.load_state_dict(state)
    first.load_state_dict(state, assign=True)
    second.to_empty(device="cpu").reset_parameters()
    for layer in first, second:
        assert all(map(nf.equal, layer.state_dict().values(), state.values()))


def test_a_draw_on_meta_leaves_checkpoints_alone():
    nf.rand(2, device="meta")
    assert "meta" not in RngState().state_dict()["nnframe"]


def test_the_default_device_holds_for_each_factory_and_one_thread():
    def places():
        made = nf.zeros(2), nf.rand(2), nf.arange(2), nf.tensor([1]), nf.tensor(np.ones(1))
        return {x.device.type for x in made}

    assert [places() for _ in range(3)] == [{"cpu"}] * 3  # which fills the call cache
    nf.set_default_device("meta")
    try:
        assert places() == {"meta"} and nf.get_default_device() == nf.device("meta")
        assert nf.zeros(1, device="cpu").is_cpu
        with nf.device("cpu"):
            assert places() == {"cpu"}
        seen = []
        (thread := threading.Thread(target=lambda: seen.append(places()))).start()
        thread.join()
        assert seen == [{"cpu"}]
    finally:
        nf.set_default_device(None)
    assert places() == {"cpu"}
