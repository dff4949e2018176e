"""Half precision that a library declines, such as bfloat16 on a T4, runs on float32 copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnframe.backends.cuda.ops.elementwise.map import copies
from nnframe.backends.cuda.runtime.launch import Planned
from nnframe.backends.cuda.runtime.sizes import workspace_offsets
from nnframe.core import dtypes
from nnframe.core.spec import Spec


def in_float32(
    operands: Sequence[Spec], plan: Callable[[list[Spec]], Planned | None]
) -> Planned | None:
    """Plan for float32 copies of the operands, the last of which is the result."""
    if operands[0].dtype not in dtypes.HALVES:
        return None
    wide = [spec.like(dtypes.float32) for spec in operands]
    if not (planned := plan(wide)):
        return None
    compute, nbytes = planned
    widenings = [copies([pair]) for pair in zip(operands[:-1], wide)]
    narrow = copies([(wide[-1], operands[-1])])
    *starts, end = workspace_offsets(*(spec.nbytes for spec in wide), nbytes)

    def launch(*words: int) -> None:
        places = [words[-1] + start for start in starts]
        for widen, source, target in zip(widenings, words, places):
            widen(source, target)
        compute(*places)
        narrow(places[-2], words[-2])

    return launch, end
