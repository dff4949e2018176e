"""From the same weights, the benchmark's models train as they do in PyTorch."""

import numpy as np
import pytest
from workloads import MODERN, WORKLOADS, Training, sized, usual


@pytest.mark.parametrize("name", usual("cpu"))
def test_losses_follow_pytorch(name, device):
    workload = WORKLOADS[name]
    workload = workload._replace(inputs=(8, *workload.inputs[1:]))
    ours = Training("nnframe", workload, device)
    theirs = Training("torch", workload, "cpu", ours.weights())
    losses = [[side.step(*side.batch).item() for _ in range(4)] for side in (ours, theirs)]
    np.testing.assert_allclose(*losses, rtol=3e-3)
    assert losses[0][-1] < losses[0][0]


@pytest.mark.parametrize("name", usual("cpu", MODERN))
def test_the_modern_models_follow_pytorch(name, device):
    """In float64, as MobileNetV2's losses soon follow the rounding of float32."""
    workload = WORKLOADS[name]
    workload = workload._replace(inputs=(2, 16) if workload.tokens else (2, *workload.inputs[1:]))
    ours = Training("nnframe", workload, device)
    losses = []
    for side in ours, Training("torch", workload, "cpu", ours.weights()):
        (x, y), _ = side.batch, side.model.double()
        losses.append([side.step(x if workload.tokens else x.double(), y).item() for _ in range(2)])
    np.testing.assert_allclose(*losses, rtol=1e-6)


def test_a_name_stands_for_the_devices_size():
    names = ["mlp", "gpt2", "vit"]
    assert (sized(names, "cpu"), sized(names, "cuda")) == (names, ["mlp", "gpt2", "vit-gpu"])
