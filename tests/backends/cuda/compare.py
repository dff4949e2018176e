"""Runs a function on the GPU, and on the CPU in float64 as its oracle."""

import numpy as np

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda
from nnframe.backends import cuda as internals

FLOATS = [nf.float32, nf.float64, nf.float16, nf.bfloat16]
TOLERANCES = {nf.float64: 1e-11, nf.float32: 2e-5, nf.float16: 4e-3, nf.bfloat16: 3e-2}


def normal(*shape, seed=0):
    return nf.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape))


def integers(high, *shape):
    return nf.tensor(np.random.default_rng(high).integers(0, high, shape))


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def results_of(function, inputs, device, dtype, rounding):
    """The outputs, and the gradients of a weighted sum of them."""

    def moved(x):
        return x.to(rounding).to(device, dtype) if x.is_floating_point() else x.to(device)

    inputs = [moved(x).detach().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    smooth = [y for y in outputs if y.requires_grad]
    if smooth:
        weights = [moved(normal(*y.shape, seed=1)) for y in smooth]
        outputs += nf.autograd.grad(smooth, [x for x in inputs if x.requires_grad], weights)
    return outputs


def assert_agrees(function, *inputs, dtype=nf.float32):
    """The GPU against the CPU in float64, on the same rounded inputs, relative to the largest."""
    found = results_of(function, inputs, "cuda", dtype, dtype)
    expected = results_of(function, inputs, "cpu", nf.float64, dtype)
    for ours, theirs in zip(map(array, found), map(array, expected), strict=True):
        bound = TOLERANCES[dtype] * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)


def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def captured(function):
    """What a function returns while it is captured, and a function that replays it.

    The graph's temporaries stay in the side stream's memory pool, where nothing else touches them.
    """
    with cuda.Stream():
        function()
        queue = internals.runtime.device.get_current_stream()
        queue.begin_capture()
        results = function()
        graph = queue.end_capture()

    def replay():
        cuda.synchronize()
        graph.launch(queue)
        cuda.synchronize()

    return results, replay
