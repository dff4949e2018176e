"""The loop op: a body of instructions that runs once for each slice of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.replay import Replay
from nnframe.core.dtypes import DType, uint8
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import dense
from nnframe.core.storage import Storage


class Region(NamedTuple):
    """The part of one of a body's operands that one sequence of the batch uses."""

    storage: Storage  # which stands for it in that sequence's instructions
    dtype: DType
    operand: int
    start: int  # in bytes, for the first sequence
    row_stride: int  # in bytes; 0 if all sequences share it
    is_read: bool  # its old contents matter
    is_written: bool


class RowBody(NamedTuple):
    """A body whose sequences are independent, as loop nests and GEMMs for one of them."""

    rows: int
    instructions: list[Instruction]
    regions: list[Region]


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """Step t finds each of `operands` at `t * stride` bytes from its address.

    The last `filled` operands are stacks whose old contents do not matter.
    """

    traced: Program
    operands: Sequence[Storage]
    strides: Sequence[int]
    optimize: Callable[[Program], Program]
    filled: int = 0
    split_rows: Callable[[Body], RowBody | None] = lambda body: None

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.optimize(self.traced), {s: i for i, s in enumerate(self.operands)})

    @cached_property
    def by_row(self) -> RowBody | None:
        return self.split_rows(self)

    def __repr__(self) -> str:
        return f"{len(self.traced.instructions)} ops"


class Loop(NamedTuple):
    """The attributes of a loop, whose first words are its body's operands."""

    body: Body
    steps: int
    reverse: bool = False

    @property
    def times(self) -> range:
        return range(self.steps)[:: -1 if self.reverse else 1]

    def words_at(self, words: Sequence[int], t: int) -> list[int]:
        return [word + t * stride for word, stride in zip(words, self.body.strides)]

    def in_python(self) -> Kernel:
        """Return the kernel for a body that a back end cannot take whole."""

        def launch(*words: int) -> None:
            for t in self.times:
                self.body.replay.run(self.words_at(words, t))

        return Kernel("loop in Python", launch, capturable=False)

    def on(self, homes: Sequence[tuple[Storage, int]]) -> Instruction:
        """Return the instruction, given each operand's storage and offset."""
        program = self.body.traced
        specs = {ref.storage: ref.spec for step in program.instructions for ref in step.operands}
        refs = {}
        for own, stride, home in zip(self.body.operands, self.body.strides, homes):
            nbytes, spec = own.nbytes + (self.steps - 1) * stride, specs[own]
            dtype = uint8 if stride > own.nbytes else spec.dtype  # as its gaps hold no numbers
            refs[own] = Ref(*home, dense((nbytes // dtype.itemsize,), dtype, spec.device))
        operands, read = tuple(refs.values()), len(refs) - self.body.filled
        changed = [x for own, x in zip(refs, operands[:read]) if program.writers[own]]
        return Instruction(REPEAT, self, operands[:read], (*operands[read:], *changed))


def _products(call: Call) -> int:
    body, steps, _ = call.attrs
    each = sum(x.op.products(x.call) for x in body.traced.instructions if x.op.products)
    return int(steps * each)


# Its body may assert, so it runs even if nothing reads it.
REPEAT = Op("repeat", lambda loop, *specs: (), products=_products, has_effect=True)
