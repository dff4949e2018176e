"""Joins the fusion groups of several instructions into one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from nnframe.compiler.ir import Instruction, Ref
from nnframe.core.dtypes import DType
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import MAP

COMPARISONS = ("eq", "ne", "lt", "le")  # their 0 or 1 is the same in every dtype


def _is_exact(instruction: Instruction, step: ScalarOp, dtype: DType) -> bool:
    """Tell whether storing a step's result as `dtype` would not round it."""
    if step.fn == "load":
        source = instruction.inputs[step.args[0]].spec
        return source.dtype is dtype and step.dtype is dtype.compute and not source.immediate
    return step.fn in COMPARISONS or (step.fn == "cast" and step.dtype is dtype)


def concatenate(
    chain: Sequence[Instruction], is_needed: Callable[[Ref], bool]
) -> tuple[FusionGroup, tuple[Ref, ...], tuple[Ref, ...]]:
    """Return one group for a chain of maps or of loop nests, with its inputs and outputs.

    Values pass in registers, rounded as a store would round. A map's reads of what the chain has
    written must coincide with the write. A loop nest's are passed only where they equal it.
    """
    is_map = chain[0].op is MAP
    steps: dict[ScalarOp, int] = {}
    types: list[DType] = []
    inputs: list[Ref] = []
    written: dict[Hashable, tuple[Ref, int, bool]] = {}  # the register, and if it needs no rounding

    def emit(step: ScalarOp) -> int:
        register = steps.setdefault(step, len(types))
        if register == len(types):
            types.append(step.dtype.compute)
        return register

    def convert(register: int, dtype: DType) -> int:
        return register if types[register] is dtype else emit(ScalarOp("cast", dtype, (register,)))

    def load(ref: Ref, dtype: DType) -> int:
        if known := written.get(ref[:2] if is_map else ref):
            _, register, exact = known
            return convert(register if exact else convert(register, ref.spec.dtype), dtype)
        if (is_map and ref.spec.immediate) or ref not in inputs:  # so that maps' groups are alike
            inputs.append(ref)
            return emit(ScalarOp("load", dtype, (len(inputs) - 1,)))
        return emit(ScalarOp("load", dtype, (inputs.index(ref),)))

    groups = [step.attrs if is_map else step.attrs.group for step in chain]
    for instruction, group in zip(chain, groups):
        registers: list[int] = []
        for fn, dtype, args in group.steps:
            if fn == "load":
                registers.append(load(instruction.inputs[args[0]], dtype))
            else:
                registers.append(emit(ScalarOp(fn, dtype, tuple([registers[i] for i in args]))))
        for output, result in zip(instruction.outputs, group.results):
            is_exact = _is_exact(instruction, group.steps[result], output.spec.dtype)
            written[output[:2] if is_map else output] = output, registers[result], is_exact

    outputs, results, _ = zip(*(entry for entry in written.values() if is_needed(entry[0])))
    guarded = any(group.guarded for group in groups)
    return FusionGroup(len(inputs), tuple(steps), results, guarded), tuple(inputs), outputs
