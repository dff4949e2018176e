"""Fixtures that run a kernel on every instruction set, on random arrays."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from nnframe.core.spec import row_major
from tests.backends.cpu.kernels import (
    INSTRUCTION_SETS,
    launch,
)


@pytest.fixture(
    params=[(name, threads) for name in INSTRUCTION_SETS for threads in (1, 3, 16)], ids=str
)
def run(request):
    return lambda *call: launch(*request.param, *call)


@pytest.fixture(params=INSTRUCTION_SETS)
def run_alone(request):
    return lambda *call: launch(request.param, 1, *call)


@pytest.fixture
def draw(request):
    """Random sizes and arrays, which differ from test to test and not from run to run."""
    rng = np.random.default_rng(list((request.node.name + os.environ.get("SEED", "")).encode()))

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(shape, dtype, order=row_major):
        axes = order(len(shape))
        values = rng.standard_normal([shape[axis] for axis in axes])
        if np.dtype(dtype).kind in "biu":
            values = np.rint(3 * values).astype(np.int64)
        return np.asarray(values).astype(dtype).transpose(np.argsort(axes))

    def any_layout(shape, dtype):
        gaps = [pick(1, 1, 1, 2) for _ in shape]
        whole = array([n * gap for n, gap in zip(shape, gaps)], dtype, rng.permutation)
        return whole[(*(slice(None, None, gap) for gap in gaps), ...)]

    return SimpleNamespace(rng=rng, pick=pick, array=array, any_layout=any_layout)
