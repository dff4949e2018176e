"""The kernels of weighted draws without replacement."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import blocks_for, ceil_div
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import row_major
from nnframe.ops.sampling.categorical import NEXT_RACE, NEXT_WINNER

TILE = 4 * THREADS  # weights that a block takes at a time
WINNER_BYTES = 16


@KERNELS.register(NEXT_RACE, row_major)
def _next_race(call: Call) -> Kernel:
    x = call.inputs[0]
    race = bind(instance("race.cu", "race", x.dtype), blocks_for(ceil_div(x.numel, 4)), 3, x.numel)
    count_draws = bind(instance("race.cu", "count_draws"), 1, 1)

    def launch(weights: int, state: int, ratios: int) -> None:
        race(weights, state, ratios)
        count_draws(state)

    return Kernel("race", launch)


@KERNELS.register(NEXT_WINNER, row_major)
def _next_winner(call: Call) -> Kernel | None:
    x, rows, length = call.inputs[0], call.outputs[0].numel, call.inputs[0].shape[-1]
    if 2 * length < TILE and rows > 8 * sm_count():  # a block for each row would be mostly idle
        return None
    chunk_length = TILE * ceil_div(length, TILE * ceil_div(4 * sm_count(), rows))
    chunks = ceil_div(length, chunk_length)
    function = instance("race.cu", "race_chunks", x.dtype)
    race = bind(function, rows * chunks, 3, x.numel, length, chunks, chunk_length)
    merge = bind(instance("race.cu", "merge_winners"), rows, 4, chunks)

    def launch(weights: int, state: int, ratios: int, indices: int, winners: int) -> None:
        race(weights, state, winners)
        merge(winners, state, ratios, indices)

    return Kernel("race", launch, WINNER_BYTES * rows * chunks)
