"""The library's own elementwise helpers, traced once for each signature and replayed fused."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from nnframe.compiler.executor import Executable
from nnframe.compiler.fusion.elementwise import fuse_elementwise
from nnframe.compiler.ir import eliminate_dead_code
from nnframe.compiler.recorder import Trace, overlaps, ref
from nnframe.core import settings
from nnframe.core.caching.call_cache import opaque
from nnframe.core.modes import Autocast, current_thread, using
from nnframe.core.tensor import Tensor, TensorBase

MAX_SIGNATURES = 256


class Recorded:
    """A function of its arguments alone, which are tensors or hashable; it has no other guards.

    It returns a tensor, a list of tensors and Nones, or None. Tensors pass off the tape.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.recordings: dict[Hashable, tuple[Executable, Any]] = {}
        self.last: tuple[list[Any], Any] = [], None  # comparing a key is quicker than hashing it

    def __call__(self, *args: Any) -> Any:
        state = current_thread()
        interceptor = state.interceptor
        if state.recorder is not None or (interceptor is not None and interceptor.sees_fused_ops):
            with using(without=Autocast, grad=False):
                return self.function(*args)
        return self.replay(args) if state.builder is None else _replay(self, *args)

    def replay(self, args: tuple[Any, ...]) -> Any:
        tensors: list[Tensor] = []
        key: list[Any] = [settings.current]
        for value in args:
            if isinstance(value, TensorBase):
                x = value
                tensors.append(value)  # type: ignore[arg-type]
                key.append(x._spec)
            else:
                key.append(value)
        key.append(overlaps(tensors) if _share_storages(tensors) else ())
        last_key, recording = self.last
        if key != last_key:
            recording = self.recordings.get(tuple(key))
            if recording is None:
                if len(self.recordings) >= MAX_SIGNATURES:
                    self.recordings.clear()
                recording = self.recordings[tuple(key)] = self._record(args, tensors)
            self.last = key, recording
        executable, template = recording
        outputs = executable.run(tensors)
        if isinstance(template, list):
            return [None if x is None else outputs.pop(0) for x in template]
        return outputs[0] if outputs else None

    def _record(self, args: Sequence[Any], tensors: Sequence[Tensor]) -> tuple[Executable, Any]:
        trace = Trace()
        stand_ins = iter(trace.stand_ins(tensors))
        with trace.recording(grad=False), using(without=Autocast):
            result = self.function(*[next(stand_ins) if isinstance(x, Tensor) else x for x in args])
        outputs = [
            ref(x) for x in (result if isinstance(result, list) else [result]) if x is not None
        ]
        return Executable(
            trace.instructions,
            trace.given,
            outputs,
            lambda p: fuse_elementwise(eliminate_dead_code(p)),
        ), result


def _share_storages(tensors: list[Tensor]) -> bool:
    if len(tensors) > 8:
        return len({x._storage for x in tensors}) < len(tensors)
    for i in range(len(tensors)):
        x = tensors[i]
        for k in range(i):
            other = tensors[k]
            if x._storage is other._storage:
                return True
    return False


@opaque
def _replay(recorded: Recorded, *args: Any) -> Any:
    return recorded.replay(args)
