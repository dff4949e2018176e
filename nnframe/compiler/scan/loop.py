"""The loop op: a recorded body that runs once for each slice of some tensors."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.pipeline import optimize
from nnframe.compiler.recorder import Trace, active_trace, ref
from nnframe.compiler.replay import Replay
from nnframe.core import dtypes, hidden, settings
from nnframe.core.dispatch import launch_observed
from nnframe.core.modes import LaunchEvent, observers
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.scope import current_origin
from nnframe.core.spec import Spec, dense
from nnframe.core.storage import Storage, pinned, unpin
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.writes import check_writable


def _products(call: Call) -> int:
    steps = call.attrs.body.program.instructions
    return len(call.attrs.times) * sum(x.op.products(x.call) for x in steps if x.op.products)


LOOP = Op("loop", lambda attrs, *specs: (), products=_products)


class Operand(NamedTuple):
    """The tensor behind one of the body's storages. Step t reads it from byte `t * stride`."""

    tensor: Tensor
    stride: int = 0  # in bytes


class Body:
    """A program on numbered storages, of which the first are operands. It holds no tensor."""

    def __init__(
        self, steps: tuple[Any, ...], sizes: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        storages = [Symbolic(size) for size in sizes]

        def placed(refs: Sequence[tuple[int, int, Spec]]) -> tuple[Ref, ...]:
            return tuple(
                Ref(Storage(None, i, 0) if spec.immediate else storages[i], offset, spec)
                for i, offset, spec in refs
            )

        instructions = [
            Instruction(op, attrs, placed(a), placed(b), kernel)
            for op, attrs, a, b, kernel in steps
        ]
        operands, self.strides = storages[: len(strides)], strides
        self.program = optimize(Program(instructions, frozenset(operands), frozenset()))
        self.written = [i for i, storage in enumerate(operands) if self.program.writers[storage]]
        moving = [storage for storage, stride in zip(operands, strides) if stride]
        self.replay = Replay(self.program, {s: slot for slot, s in enumerate(operands)}, moving)
        self.lock = threading.Lock()  # for the arena


@lru_cache(maxsize=64)
def _body(*description: Any) -> Body:
    return Body(*description)


settings.listeners.append(_body.cache_clear)


@dataclass(frozen=True, repr=False)
class Loop:
    """The attributes of a `loop` instruction, and its launch."""

    body: Body
    times: range

    def __call__(self, *words: int) -> None:
        body = self.body
        with body.lock:
            for t in self.times:
                body.replay.run([word + t * stride for word, stride in zip(words, body.strides)])

    def __repr__(self) -> str:
        return f"{len(self.times)} times {len(self.body.program.instructions)} launches"


def found_by(instructions: Sequence[Instruction], trace: Trace) -> dict[Storage, Operand]:
    """Return the captured storages of some instructions: those that the trace did not make."""
    refs = (r for step in instructions for r in step.operands if not r.spec.immediate)
    return {
        storage: Operand(wrap(storage, dense((storage.nbytes,), dtypes.uint8, spec.device)))
        for storage, _, spec in refs
        if not trace.owns(storage)
    }


def repeat(
    instructions: Sequence[Instruction], operands: Mapping[Storage, Operand], times: range
) -> None:
    """Run or record the loop. Instructions that differ only in their operands compile once."""
    numbers = {storage: i for i, storage in enumerate(operands)}

    def numbered(refs: Sequence[Ref]) -> tuple[tuple[int, int, Spec], ...]:
        return tuple(
            (s.address if spec.immediate else numbers.setdefault(s, len(numbers)), offset, spec)
            for s, offset, spec in refs
        )

    steps = tuple(
        (s.op, s.attrs, numbered(s.inputs), numbered(s.outputs), s.kernel) for s in instructions
    )
    tensors, strides = [x.tensor for x in operands.values()], [x.stride for x in operands.values()]
    loop = Loop(_body(steps, tuple(s.nbytes for s in numbers), tuple(strides)), times)
    if not (written := [tensors[i] for i in loop.body.written]):
        return
    for tensor in written:
        check_writable("scan", tensor)
        tensor._storage.version += 1
    kernel = Kernel(repr(loop), loop, capturable=False)
    if (trace := active_trace()) is None:
        hidden.fetch(tensors)
        storages = pinned([x._storage for x in tensors])
        try:
            launch = partial(loop, *(x._storage.address + x._offset for x in tensors))
            read = [x for i, x in enumerate(tensors) if i not in loop.body.written]
            if observers:
                launch_observed(
                    LaunchEvent(LOOP, loop, read, written, kernel, current_origin()), launch
                )
            else:
                launch()
        finally:
            unpin(storages)
        hidden.store(written)
    else:
        trace.add(
            Instruction(LOOP, loop, tuple(map(ref, tensors)), tuple(map(ref, written)), kernel)
        )
