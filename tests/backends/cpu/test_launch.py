"""Chains of launches, and launches from several threads at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnframe.backends import cpu
from nnframe.core.device import CPU
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import Call, Launch
from nnframe.core.settings import Settings
from nnframe.core.spec import channels_last, strided
from nnframe.ops.indexing.gather_scatter import GATHER, IndexOptions
from nnframe.ops.nn.conv import CONV_WEIGHT_GRAD, Conv
from tests.backends.cpu.kernels import (
    INSTRUCTION_SETS,
    assert_same,
    f32,
    f64,
    function,
    launch,
    spec_of,
)


def test_a_chain_follows_its_addresses_and_stops_at_a_bad_index():
    backend, table = cpu.create(INSTRUCTION_SETS[0]), np.float32([5, 6, 7]).reshape(1, 3, 1)
    index, picked, state = np.zeros((1, 1, 1), np.int64), *np.zeros((2, 1, 1, 1), np.float32)
    number = strided((), (), (), f64, CPU, immediate=True)
    minus_two = int(np.float64(-2).view(np.uint64))

    def step(op, attrs, inputs, output, words):
        return Launch(backend.prepare(Call(op, attrs, inputs, (output,), Settings())), words)

    one = spec_of(picked)
    lookup = (
        GATHER,
        IndexOptions("test"),
        (spec_of(table), spec_of(index)),
        one,
        ((0, 0), (1, 8), (2, 0)),
    )
    scale = MAP, function("mul", f32, 2), (one, number), one, ((2, 0), (-1, minus_two), (3, 0))
    run = backend.make_runner([step(*lookup), step(*scale)], [])
    for place, expected in (2, -14), (0, -10):
        indices = np.array([99, place])
        run([x.ctypes.data for x in (table, indices, picked, state)] + [0])
        assert state.item() == expected
    indices[1], picked[...] = 3, 1
    with pytest.raises(IndexError, match="test: index 3 is out of range"):
        run([x.ctypes.data for x in (table, indices, picked, state)] + [0])
    assert state.item() == -10


def test_threads_that_launch_at_once_get_the_same_bits(draw):
    x, g = (draw.array((8, 16, 20, 20), np.float32, channels_last) for _ in range(2))
    operands = [g, x, draw.array((16, 16, 3, 3), np.float32)]
    call = INSTRUCTION_SETS[0], 4, CONV_WEIGHT_GRAD, Conv((1, 1), (1, 1), (1, 1), 1), operands
    expected = launch(*call)
    with ThreadPoolExecutor(6) as threads:
        for result in threads.map(lambda _: launch(*call), range(100)):
            assert_same(result, expected)
