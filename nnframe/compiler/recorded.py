"""A function that is traced once for each signature, and then replayed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from nnframe.compiler.fuse import fuse
from nnframe.compiler.program import Program, Ref, remove_dead_code
from nnframe.compiler.replay import Replay
from nnframe.compiler.trace import Symbolic, Trace, ref
from nnframe.core import settings
from nnframe.core.kernel import backend_of
from nnframe.core.mode import mode, using
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.writes import read_only, update_mirrors

MAX_SIGNATURES = 256
MAX_VARIANTS = 8  # of one signature, by what the function read: gradients, training mode


class Recorded:
    """Takes tensors and hashable values; returns a tensor, a list or tuple of them, or None.

    Tensors pass in and out off the tape. The function may also use and write tensors that it finds
    by itself, and run backward. Its other Python values are taken to be constant.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.recordings: dict[Hashable, list[Recording]] = {}

    def __call__(self, *args: Any) -> Any:
        if mode.recorder is not None:
            return self.function(*args)
        tensors = [x for x in args if isinstance(x, Tensor)]
        signature = [x._spec if isinstance(x, Tensor) else x for x in args]
        key = (mode.grad, settings.current, _overlaps(tensors), *signature)
        for recording in self.recordings.get(key, ()):
            if recording.holds():
                break
        else:
            recording = Recording(self.function, args)
            if len(self.recordings) >= MAX_SIGNATURES:
                self.recordings.clear()
            self.recordings[key] = [recording, *self.recordings.get(key, ())][:MAX_VARIANTS]
        if recording.hidden and not recording.can_take(tensors):
            return self.function(*args)
        return recording.run(tensors)


def _overlaps(tensors: Sequence[Tensor]) -> tuple[tuple[int, int], ...]:
    """If any share a storage: for each, the first tensor in its storage and the distance to it."""
    if len({x._storage for x in tensors}) == len(tensors):
        return ()
    first: dict[Storage, int] = {}
    firsts = [first.setdefault(x._storage, i) for i, x in enumerate(tensors)]
    return tuple((i, x._offset - tensors[i]._offset) for i, x in zip(firsts, tensors))


class Recording:
    """One trace of a function, with the conditions under which it holds."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        trace = Trace()
        stand_ins = iter(trace.stand_ins([x for x in args if isinstance(x, Tensor)]))
        try:
            with using(recorder=trace):
                result = function(*[next(stand_ins) if isinstance(x, Tensor) else x for x in args])
            self.container = type(result) if isinstance(result, list | tuple) else None
            values = [getattr(*attribute) for attribute in trace.rebound.values()]
            values += result if self.container else [result]
        finally:
            trace.undo()
        self.read, self.conditions = trace.read, trace.conditions
        self.rebound = list(trace.rebound.values())
        self.attributes = [attribute for attribute, was in trace.read if isinstance(was, Spec)]

        kept = [ref(value) for value in values if isinstance(value, Tensor)]
        used = [r for step in trace.instructions for r in step.operands if not r.spec.immediate]
        real = {r.storage: None for r in used + kept if not isinstance(r.storage, Symbolic)}
        fresh = {r.storage: r.spec.device for r in kept if r.storage not in real}
        for storage in trace.given:
            fresh.pop(storage, None)
        self.captured = {storage: storage.generation for storage in real}
        self.fresh = [(backend_of(device).allocate, s.nbytes) for s, device in fresh.items()]
        self.hidden = bool(self.captured or self.attributes)

        slots = {storage: slot for slot, storage in enumerate([*trace.given, *real, *fresh])}
        self.values = [
            (slots[x._storage], ref(x)) if isinstance(x, Tensor) else (-1, x) for x in values
        ]
        temporaries = frozenset(r.storage for r in used if r.storage not in slots)
        self.program = fuse(remove_dead_code(Program(trace.instructions, temporaries)))
        self.replay = Replay(self.program, list(slots))
        written = {r.storage for step in self.program.instructions for r in step.outputs}
        self.written = [slot for s, slot in slots.items() if s in written and s not in fresh]

    def holds(self) -> bool:
        for storage, generation in self.captured.items():
            if storage.generation != generation:
                return False
        for attribute, was in self.read:
            if getattr(value := getattr(*attribute), "_spec", value) != was:
                return False
        return (
            all(prepare() == value for prepare, value in self.conditions)
            if self.conditions
            else True
        )

    def can_take(self, tensors: Sequence[Tensor]) -> bool:
        """False if tensors that the trace saw apart share a storage after all."""
        given = {x._storage for x in tensors}
        found = {getattr(*attribute)._storage for attribute in self.attributes}
        return len({*given, *found, *self.captured}) == len(given) + len(self.attributes) + len(
            self.captured
        )

    def run(self, tensors: list[Tensor]) -> Any:
        homes = [(x._storage, x._offset) for x in tensors]
        if self.hidden:
            found = (getattr(*attribute) for attribute in self.attributes)
            homes += [(x._storage, x._offset) for x in found]
            homes += [(storage, 0) for storage in self.captured]
        for allocate, nbytes in self.fresh:
            memory = allocate(nbytes or 1)
            homes.append((Storage(memory, memory.ptr, nbytes), 0))
        written = [homes[slot][0] for slot in self.written]
        for storage in written:
            if storage.readonly:
                raise read_only("a recorded function")
            storage.version += 1
        self.replay.run([storage.address + offset for storage, offset in homes])
        for storage in written:
            if storage.mirror or storage.mirrors:
                with using(grad=False):
                    update_mirrors(storage)

        values = [
            wrap(homes[slot][0], x.spec, homes[slot][1] + x.offset) if isinstance(x, Ref) else x
            for slot, x in self.values
        ]
        for (owner, name), value in zip(self.rebound, values):
            setattr(owner, name, value)
        return self.container(values[len(self.rebound) :]) if self.container else values[-1]
