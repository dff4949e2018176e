"""The dispatch mode that records launches as instructions instead of running them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from nnframe.compiler.ir import Instruction, Ref, Symbolic, escaped
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.hidden import live_mirrors, untie
from nnframe.core.modes import Recorder, thread, using
from nnframe.core.op import MAP
from nnframe.core.runtime.plan import Plan
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap


def ref(tensor: Tensor) -> Ref:
    return Ref(tensor._storage, tensor._offset, tensor._spec)


@lru_cache(maxsize=1 << 10)
def _fusion_group(plan: Plan) -> FusionGroup:
    assert plan.call.op.lower is not None
    return plan.call.op.lower(plan.call)


def instruction_for(plan: Plan, inputs: Sequence[Ref], outputs: Sequence[Ref]) -> Instruction:
    call = plan.call
    if call.op.lower:
        return Instruction(MAP, _fusion_group(plan), tuple(inputs), tuple(outputs))
    kernel = plan.kernel if call.op.definition else None  # which sized the reserve
    return Instruction(call.op, call.attrs, tuple(inputs), tuple(outputs), kernel)


def overlaps(tensors: Sequence[Tensor]) -> tuple[tuple[int, int], ...]:
    """Return how tensors alias each other, or () if no two share a storage.

    Each entry is the index of the first tensor in the same storage, and the bytes from it.
    """
    if len({x._storage for x in tensors}) == len(tensors):
        return ()
    first: dict[Storage, int] = {}
    firsts = [first.setdefault(x._storage, i) for i, x in enumerate(tensors)]
    return tuple((i, x._offset - tensors[i]._offset) for i, x in zip(firsts, tensors))


class Trace(Recorder):
    """A recording. Tensors that are captured, and not passed in, keep their real storages."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.given: list[Storage] = []  # one for each stand-in
        self._mark = object()
        self._immediates: dict[tuple[Spec, int], Tensor] = {}

    def stand_ins(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return a placeholder for each argument. They alias each other as the arguments do."""
        own = [self.placeholder(x._storage.nbytes) for x in tensors]
        self.given += own
        places = overlaps(tensors) or [(i, 0) for i in range(len(tensors))]
        return [wrap(own[first], x._spec, offset) for x, (first, offset) in zip(tensors, places)]

    def placeholder(self, nbytes: int) -> Storage:
        """Return a storage that stands for one which a replay is given."""
        return Symbolic(nbytes, self._mark)

    def allocate(self, spec: Spec) -> Storage:
        return Symbolic(spec.nbytes, self._mark, spec)

    def owns(self, storage: Storage) -> bool:
        return isinstance(storage, Symbolic) and storage.owner is self._mark

    @contextmanager
    def recording(self, grad: bool) -> Iterator[None]:
        try:
            with using(self, grad=grad):
                yield
        finally:
            for copy in list(live_mirrors):  # a later write to a real tensor must not reach these
                if self.owns(copy):
                    untie(copy)

    def check_own(self, tensors: Sequence[Tensor]) -> None:
        if any(isinstance(x._storage, Symbolic) and not self.owns(x._storage) for x in tensors):
            raise escaped()

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.check_own([*inputs, *outputs])
        inputs = [self._interned(x) if x._spec.immediate else x for x in inputs]
        self.add(instruction_for(plan, [*map(ref, inputs)], [*map(ref, outputs)]))

    def _interned(self, number: Tensor) -> Tensor:
        """Make equal numbers one operand, so that the passes can tell that they are equal."""
        return self._immediates.setdefault((number._spec, number._storage.resident_address), number)

    def add(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)


def active_trace() -> Trace | None:
    return thread.recorder if isinstance(thread.recorder, Trace) else None
