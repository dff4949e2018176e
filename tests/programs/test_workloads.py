"""From the same weights, the benchmark's models train as they do in PyTorch."""

import numpy as np
import pytest
from workloads import WORKLOADS, Training, usual


@pytest.mark.parametrize("name", usual("cpu"))
def test_losses_follow_pytorch(name, device):
    workload = WORKLOADS[name]
    workload = workload._replace(inputs=(8, *workload.inputs[1:]))
    ours = Training("nnframe", workload, device)
    theirs = Training("torch", workload, "cpu", ours.weights())
    losses = [[side.step(*side.batch).item() for _ in range(4)] for side in (ours, theirs)]
    np.testing.assert_allclose(*losses, rtol=3e-3)
    assert losses[0][-1] < losses[0][0]
