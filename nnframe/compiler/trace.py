"""Running a function on shapes alone, and noting what it would do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nnframe.compiler.program import Instruction, Ref
from nnframe.core.op import MAP
from nnframe.core.plan import Plan
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import TraceError

Attribute = tuple[Any, str]  # an object, and a name on it


class Symbolic(Storage):
    """A storage that exists only in a trace."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes

    @property
    def address(self) -> NoReturn:  # type: ignore[override]
        raise TraceError(
            "this tensor was made while a function was being recorded, and has no values. "
            "Return it from the function, and use the result."
        )


def ref(tensor: Tensor) -> Ref:
    return Ref(tensor._storage, tensor._offset, tensor._spec)


class Trace:
    """The `Recorder`. Tensors that the function finds by itself appear with their real storages."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.given: list[
            Storage
        ] = []  # stand-ins for the arguments', then the attributes' storages
        self.read: list[tuple[Attribute, Any]] = []  # each with the value or the spec that it had
        self.rebound: dict[tuple[int, str], Attribute] = {}
        self.conditions: list[tuple[Callable[[], Any], Any]] = []
        self._originals: dict[tuple[int, str], tuple[Attribute, Any]] = {}

    def stand_ins(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """One for each tensor; they overlap as the tensors do."""
        firsts: dict[Storage, tuple[Storage, int]] = {}
        for x in tensors:
            self.given.append(Symbolic(x._storage.nbytes))
            firsts.setdefault(x._storage, (self.given[-1], x._offset))
        homes = (firsts[x._storage] for x in tensors)
        return [wrap(home, x._spec, x._offset - start) for x, (home, start) in zip(tensors, homes)]

    def allocate(self, nbytes: int) -> Storage:
        return Symbolic(nbytes)

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        call, operands = plan.call, (tuple(map(ref, inputs)), tuple(map(ref, outputs)))
        if call.op.lower:
            self.instructions.append(Instruction(MAP, call.op.lower(call), *operands))
        else:
            self.instructions.append(Instruction(call.op, call.attrs, *operands, plan.kernel))

    def _first_touch(self, owner: object, attribute: str) -> bool:
        if first := (key := (id(owner), attribute)) not in self._originals:
            self._originals[key] = ((owner, attribute), getattr(owner, attribute))
        return first

    def reads(self, owner: object, attribute: str) -> None:
        if self._first_touch(owner, attribute):
            value = getattr(owner, attribute)
            if isinstance(value, Tensor):
                setattr(owner, attribute, *self.stand_ins([value]))
            self.read.append(((owner, attribute), getattr(value, "_spec", value)))

    def sets(self, owner: object, attribute: str) -> None:
        self._first_touch(owner, attribute)
        self.rebound[id(owner), attribute] = (owner, attribute)

    def before_replay(self, prepare: Callable[[], Any]) -> None:
        self.conditions.append((prepare, prepare()))

    def undo(self) -> None:
        """Give the attributes back their values, as nothing has really run."""
        for (owner, attribute), value in self._originals.values():
            setattr(owner, attribute, value)
        self._originals.clear()
