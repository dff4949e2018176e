"""The loop op: a persistent kernel where that is faster, and otherwise its body's launches."""

from __future__ import annotations

from nnframe.backends.cuda.ops.scan import persistent_cell
from nnframe.backends.cuda.runtime.graph_cache import Hazard, OrderedKernel
from nnframe.backends.cuda.runtime.launch import KERNELS
from nnframe.compiler.loop import REPEAT, Loop
from nnframe.core.runtime.backend import Call, Kernel

MAX_LAUNCHES = 1 << 13  # of a loop that is recorded whole, and so can be a part of a graph


@KERNELS.register(REPEAT)
def _loop(call: Call) -> Kernel:
    loop: Loop = call.attrs
    if kernel := persistent_cell.prepare(call):
        return kernel
    replay = loop.body.replay
    launches = [
        (kernel.unrecorded, words)
        for kernel, words, _ in replay.launches
        if isinstance(kernel, OrderedKernel) and kernel.unrecorded and kernel.capturable
    ]
    if len(launches) < len(replay.kernels) or len(launches) * loop.steps > MAX_LAUNCHES:
        return loop.in_python()
    arena = sum(nbytes for _, nbytes in replay.needs)

    def launch(*words: int) -> None:
        for t in loop.times:
            addresses = [*loop.words_at(words, t), words[-1], 0]
            for run, places in launches:
                run(*[addresses[slot] + offset for slot, offset in places])

    return OrderedKernel(f"loop of {len(launches)} launches", launch, arena, hazard=Hazard.ALL)
