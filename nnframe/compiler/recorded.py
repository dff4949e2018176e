"""The library's own elementwise helpers, traced once for each signature and replayed fused."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from nnframe.compiler.executor import Executable
from nnframe.compiler.fusion.elementwise import fuse_live_maps
from nnframe.compiler.ir import Program
from nnframe.compiler.recorder import Trace, overlaps, ref
from nnframe.core import settings
from nnframe.core.caching.call_cache import opaque
from nnframe.core.modes import Autocast, current_thread, using
from nnframe.core.storage import next_search
from nnframe.core.tensor import Tensor, TensorBase

MAX_SIGNATURES = 256


class Recorded:
    """A function of its arguments alone, which are tensors or hashable; it has no other guards.

    It returns a tensor, a list of tensors and Nones, or None. Tensors pass off the tape.
    """

    def __init__(
        self, function: Callable[..., Any], optimize: Callable[[Program], Program] = fuse_live_maps
    ) -> None:
        self.function, self.optimize = function, optimize
        self.recordings: dict[Hashable, tuple[Executable, Any]] = {}
        self.last: tuple[Any, Any] | None = None  # comparing a key is quicker than hashing it

    def __call__(self, *args: Any) -> Any:
        state = current_thread()
        interceptor = state.interceptor
        if state.recorder is not None or (interceptor is not None and interceptor.sees_fused_ops):
            with using(without=Autocast, grad=False):
                return self.function(*args)
        return self.replay(args) if state.builder is None else _replay(self, *args)

    def replay(self, args: tuple[Any, ...]) -> Any:
        tensors: list[Any] = [x for x in args if isinstance(x, TensorBase)]
        aliases = overlaps(tensors) if _may_share_storages(tensors) else ()
        last = self.last
        if last is None or not _fits(last[0], args, aliases):
            key = (*[_token(x) for x in args], aliases, settings.current)
            recording = self.recordings.get(key)
            if recording is None:
                if len(self.recordings) >= MAX_SIGNATURES:
                    self.recordings.clear()
                recording = self.recordings[key] = self._record(args, tensors)
            last = self.last = key, recording
        executable, template = last[1]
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
        return Executable(trace.instructions, trace.given, outputs, self.optimize), result


def _token(value: Any) -> Any:
    if not isinstance(value, TensorBase):
        return value
    x = value
    return x._spec


def _fits(key: tuple[Any, ...], args: tuple[Any, ...], aliases: Any) -> bool:
    if len(key) != len(args) + 2 or key[-1] is not settings.current or key[-2] != aliases:
        return False
    for i in range(len(args)):
        token = _token(args[i])
        if token is not key[i] and token != key[i]:
            return False
    return True


def _may_share_storages(tensors: list[Tensor]) -> bool:
    search = next_search()
    for x in tensors:
        if x._storage.visit >= search:
            return True
        x._storage.visit = search
    return False


@opaque
def _replay(recorded: Recorded, *args: Any) -> Any:
    return recorded.replay(args)
