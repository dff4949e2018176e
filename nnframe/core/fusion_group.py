"""Elementwise groups: the small typed expressions that all elementwise work is lowered to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from nnframe.core.dtypes import DType
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec

MAX_OPERANDS = 24  # inputs and outputs of one group
MAX_STEPS = 128


class ScalarOp(NamedTuple):
    """Defines one register, of type `dtype.compute`: float32, float64 or int64.

    `fn` is one of:
      "load"  input number `args[0]`, converted to `dtype`, which is a compute type;
      "cast"  register `args[0]`, converted to any `dtype` and so rounded, wrapped or made 0 or 1;
      or a function of `scalar.h`, on registers that are all of `dtype`, which is a compute type.
      On a GPU, a user's op may give the text of a C++ lambda in its place.
    Comparisons give 0 or 1 in the type of their operands.
    """

    fn: str
    dtype: DType
    args: tuple[int, ...]


class FusionGroup(NamedTuple):
    """One pass over memory. Inputs broadcast to the one shape that all outputs have.

    An output may be the very same elements as an input, so each element is loaded from every input
    before it is stored to any output. Operands overlap in no other way.
    """

    inputs: int
    steps: tuple[ScalarOp, ...]
    results: tuple[int, ...]  # each output's register, converted to the output's dtype when stored
    guarded: bool = False  # writes training state: skipped while the device holds an index error


class Member(NamedTuple):
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    words: tuple[int, ...]  # where the inputs, then the outputs, stand among the launch's words


def members(call: Call) -> Iterator[Member]:
    """Yield the independent applications of one group that a call of the `map` op holds.

    Usually there is one; an optimizer's step has one for each parameter. Their shapes differ, but
    corresponding operands agree in dtype and in being immediate.
    """
    group: FusionGroup = call.attrs
    reads, writes = group.inputs, len(group.results)
    for i in range(len(call.outputs) // writes):
        inputs, outputs = range(i * reads, (i + 1) * reads), range(i * writes, (i + 1) * writes)
        yield Member(
            tuple(call.inputs[k] for k in inputs),
            tuple(call.outputs[k] for k in outputs),
            (*inputs, *(len(call.inputs) + k for k in outputs)),
        )
