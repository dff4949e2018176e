"""Elementwise helper functions, which a cached call runs as one fused kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe.compiler.fusion.elementwise import fuse_live_maps
from nnframe.compiler.ir import Program
from nnframe.compiler.recorded import Recorded
from nnframe.compiler.recorder import Trace, overlaps, ref
from nnframe.core.caching.call_cache import constant
from nnframe.core.dispatch import apply
from nnframe.core.modes import Autocast, current_thread, using
from nnframe.core.op import MAP, Op
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.eager import is_unwatched

# Its attributes are a fusion group and the output's spec.
FUSED = Op("fused", lambda attrs, *specs: attrs[1], lower=lambda call: call.attrs[0])


class Fused(Recorded):
    """A recorded function that writes nothing and returns one tensor.

    Where it is a single elementwise launch, a cached call makes that launch without the replay.
    """

    def __call__(self, *args: Any) -> Any:
        launch = current_thread().builder and is_unwatched() and _single_launch(self.function, args)
        return apply(FUSED, *launch) if launch else Recorded.__call__(self, *args)


@constant
def _single_launch(function: Callable[..., Tensor], args: tuple[Any, ...]) -> Any:
    """Return the operands and attributes of the `FUSED` op that equals a call, or None."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    if overlaps(tensors) or any(x._is_wrapper for x in tensors):
        return None
    trace = Trace()
    stand_ins = trace.stand_ins(tensors)
    given, remaining = dict(zip(map(ref, stand_ins), tensors)), iter(stand_ins)
    with trace.recording(grad=False), using(without=Autocast):
        result = ref(function(*[next(remaining) if isinstance(x, Tensor) else x for x in args]))
    program = Program(trace.instructions, frozenset(trace.given), frozenset([result.storage]))
    steps = fuse_live_maps(program).instructions
    if len(steps) != 1 or steps[0].op is not MAP or steps[0].outputs != (result,):
        return None
    inputs = steps[0].inputs
    if not (result.is_whole and all(x in given or x.spec.immediate for x in inputs)):
        return None
    operands = [given[x] if x in given else wrap(x.storage, x.spec) for x in inputs]
    return operands, (steps[0].attrs, result.spec)
