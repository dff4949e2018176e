"""A recorded function: a list of launches on storages. Views leave no trace in it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nnframe.core.kernel import Kernel
from nnframe.core.op import Op
from nnframe.core.spec import Spec, same_strides
from nnframe.core.storage import Storage


class Ref(NamedTuple):
    """Some elements of a storage."""

    storage: Storage
    offset: int
    spec: Spec

    def coincides(self, other: Ref) -> bool:
        """Whether both name the same elements in the same places."""
        a, b = self.spec, other.spec
        same_start = self.storage is other.storage and self.offset == other.offset
        return same_start and a.shape == b.shape and same_strides(a.shape, a.strides, b.strides)


class Instruction(NamedTuple):
    op: Op
    attrs: Any
    inputs: tuple[Ref, ...]
    outputs: tuple[Ref, ...]
    kernel: Kernel | None = None  # eager mode's, if it is known already

    @property
    def operands(self) -> tuple[Ref, ...]:
        return self.inputs + self.outputs


@dataclass(frozen=True)
class Program:
    instructions: list[Instruction]
    temporaries: frozenset[Storage]  # storages that nothing sees after the program has run


def remove_dead_code(program: Program) -> Program:
    """Drop the instructions that write only temporaries which nothing reads."""
    read: set[Storage] = set()
    kept = []
    for instruction in reversed(program.instructions):
        written = (ref.storage for ref in instruction.outputs)
        if any(storage in read or storage not in program.temporaries for storage in written):
            read.update(ref.storage for ref in instruction.inputs)
            kept.append(instruction)
    return replace(program, instructions=kept[::-1])
