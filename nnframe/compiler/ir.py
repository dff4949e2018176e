"""The compiler's IR: a program is a list of instructions that read and write storages.

Views are not instructions: an operand carries its own offset, shape and strides.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from nnframe.core import settings
from nnframe.core.dtypes import DType
from nnframe.core.node import next_serial
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, same_strides
from nnframe.core.storage import Storage
from nnframe.errors import TraceError


class Symbolic(Storage):
    """A storage that has no memory until its program runs."""

    def __init__(self, nbytes: int, owner: object = None, spec: Spec | None = None) -> None:
        super().__init__(owner, 0, nbytes, spec)
        self.born = next_serial()

    @property
    def address(self) -> NoReturn:
        raise escaped()


def escaped() -> TraceError:
    return TraceError(
        "this tensor has no values: it was made while scan, summary or an ONNX export traced a "
        "function on shapes alone, and escaped into a cache or a global. If it is from a "
        "functools.cache, call cache_clear(), and fill the cache by an ordinary call before the "
        "trace. Otherwise return the tensor from the function, and use the result."
    )


class Ref(NamedTuple):
    """An operand: a strided view of a storage."""

    storage: Storage
    offset: int
    spec: Spec

    def coincides(self, other: Ref) -> bool:
        """Return whether both views cover the same elements in the same order."""
        a, b = self.spec, other.spec
        same_start = self.storage is other.storage and self.offset == other.offset
        is_alike = a.shape == b.shape and a.dtype is b.dtype
        return same_start and is_alike and same_strides(a.shape, a.strides, b.strides)

    @property
    def is_whole(self) -> bool:
        """Return whether the view covers each element of its storage once."""
        return self.offset == 0 and self.spec.nbytes == self.storage.nbytes and self.spec.is_dense()


class Instruction(NamedTuple):
    """One launch of an op, with its attributes and operands."""

    op: Op
    attrs: Any
    inputs: tuple[Ref, ...]
    outputs: tuple[Ref, ...]
    kernel: Kernel | None = None  # if it has been prepared already

    @property
    def operands(self) -> tuple[Ref, ...]:
        return self.inputs + self.outputs

    @property
    def call(self) -> Call:
        inputs, outputs = (tuple(ref.spec for ref in refs) for refs in (self.inputs, self.outputs))
        return Call(self.op, self.attrs, inputs, outputs, settings.current)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A sequence of instructions, and which of its storages are visible from outside."""

    instructions: list[Instruction]
    outer: frozenset[Storage]  # what exists before it runs: arguments, parameters, state
    results: frozenset[Storage]  # what it makes and hands out. All else is temporary.

    def is_temporary(self, storage: Storage) -> bool:
        is_seen = storage in self.outer or storage in self.results
        return isinstance(storage, Symbolic) and not is_seen

    def with_(self, instructions: list[Instruction]) -> Program:
        return replace(self, instructions=instructions)

    def _positions(self, role: str) -> dict[Storage, list[int]]:
        positions = defaultdict(list)
        for i, step in enumerate(self.instructions):
            for ref in getattr(step, role):
                positions[ref.storage].append(i)
        return positions

    @cached_property
    def readers(self) -> dict[Storage, list[int]]:
        return self._positions("inputs")

    @cached_property
    def writers(self) -> dict[Storage, list[int]]:
        return self._positions("outputs")

    @cached_property
    def _bitcast(self) -> set[Storage]:
        """The storages that are seen as several dtypes."""
        first: dict[Storage, DType] = {}
        refs = (ref for step in self.instructions for ref in step.operands)
        return {s for s, _, spec in refs if first.setdefault(s, spec.dtype) is not spec.dtype}

    def is_value(self, ref: Ref) -> bool:
        """Return whether `ref` is in SSA form: all of a storage, written once before any read."""
        writers, readers = self.writers[ref.storage], self.readers.get(ref.storage)
        if len(writers) != 1 or (readers and readers[0] <= writers[0]):
            return False
        return ref.storage not in self._bitcast and ref.storage not in self.outer and ref.is_whole

    def is_private(self, ref: Ref) -> bool:
        """Return whether `ref` is in SSA form and invisible from outside the program."""
        return self.is_temporary(ref.storage) and self.is_value(ref)

    def sole_reader(self, ref: Ref) -> int | None:
        """Return the position of a private value's only reader, or None."""
        readers = self.readers[ref.storage]
        return readers[0] if self.is_private(ref) and len(readers) == 1 else None

    def is_written(self, ref: Ref, start: int, stop: int) -> bool:
        writers = self.writers[ref.storage]
        return bisect_left(writers, start) < bisect_left(writers, stop)


def eliminate_dead_code(program: Program) -> Program:
    """Dead code elimination (DCE): drop instructions whose results nothing reads."""
    read: set[Storage] = set()
    kept = []
    for step in reversed(program.instructions):
        needed = (r.storage in read or not program.is_temporary(r.storage) for r in step.outputs)
        if step.op.has_effect or any(needed):
            read.update(ref.storage for ref in step.inputs)
            kept.append(step)
    return program.with_(kept[::-1])
