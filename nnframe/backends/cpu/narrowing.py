"""Integer narrowing: finds the narrowest lanes in which a fusion group gives its int64 results.

A vector holds eight times as many bytes as int64s. A narrow register has the low bits of its value,
which is all that sums, products and bitwise functions need of their arguments. Any other reader
needs a value that fits the lanes, so each register has a bound: a dtype that holds its value.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from nnframe.core.dtypes import DType, bool_, int8, int16, int32, int64, promote_types, uint8
from nnframe.core.fusion_group import FusionGroup

OperandType = tuple[DType, bool]  # and whether it is an immediate

LANES = bool_, uint8, int8, int16, int32, int64
COMPARISONS = {"eq", "ne", "lt", "le"}
BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
MODULAR = {"neg", "add", "sub", "mul", *BITWISE}
BOUNDED = {"sign", "relu", "maximum", "minimum", "gate", "where", "fmod", "remainder", *BITWISE}
BOUNDED |= {"clamp", "bitwise_right_shift"}
# Of these functions' arguments only some have to fit the lanes.
READ_WHOLE = {"where": slice(1), "bitwise_left_shift": slice(1, 2)}
OF_MASKS = {"mul": bool_, "add": uint8}  # the bounds where both arguments are 0 or 1
# The narrowest lanes for which loops.cpp has these functions.
NARROWEST = {"neg": uint8, "add": uint8, "sub": uint8, "pow": int64}
NARROWEST |= {"floor_divide": int32, "remainder": int32, "fmod": int32}
NARROWEST |= {"bitwise_left_shift": uint8, "bitwise_right_shift": uint8}


class Narrowing(NamedTuple):
    """The type of a group's integer registers, and on what condition."""

    lanes: DType = int64
    speculates: bool = False  # that the integer immediates fit the lanes, which a launch must check
    masks: tuple[int, ...] = ()  # the registers that hold only 0 and 1

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of the lanes."""
        count = 2 if self.lanes is bool_ else 256**self.lanes.itemsize
        lowest = 0 if self.lanes in (bool_, uint8) else -count // 2
        return lowest, lowest + count - 1


@lru_cache(maxsize=1 << 10)
def narrowed(group: FusionGroup, operands: tuple[OperandType, ...]) -> Narrowing:
    """Return the narrowest lanes that hold the integer tensors read, and give exact results."""
    if len(group.steps) == 1 or all(step.dtype.is_floating_point for step in group.steps):
        return Narrowing()
    loads = [operands[args[0]] for fn, dtype, args in group.steps if (fn, dtype) == ("load", int64)]
    needs = [dtype for dtype, immediate in loads if not immediate or dtype.is_floating_point]
    floors = [NARROWEST.get(fn, bool_) for fn, dtype, _ in group.steps if dtype is int64]
    for lanes in LANES[max(map(LANES.index, floors), default=0) : -1]:
        for speculates in (False, True) if all(_fits(need, lanes) for need in needs) else ():
            if bounds := _bounds(group, operands, lanes, lanes if speculates else int64):
                masks = tuple(i for i, bound in enumerate(bounds) if bound is bool_)
                return Narrowing(lanes, speculates, masks)
    return Narrowing()


def _fits(bound: DType, lanes: DType) -> bool:
    return promote_types(bound, lanes) is lanes


def _wraps(dtype: DType) -> bool:
    """Tell whether converting an integer to `dtype` just keeps low bits."""
    return dtype is not bool_ and not dtype.is_floating_point


def _bounds(
    group: FusionGroup, operands: Sequence[OperandType], lanes: DType, immediates: DType
) -> list[DType] | None:
    """Return each register's bound, or None if the lanes are too narrow for some reader."""
    bounds: list[DType] = []

    def is_exact(register: int) -> bool:
        return group.steps[register].dtype.is_floating_point or _fits(bounds[register], lanes)

    for fn, dtype, args in group.steps:
        if fn == "load":
            source, immediate = operands[args[0]]
            bound = immediates if immediate and source is not bool_ else source
            bounds.append(dtype if dtype.is_floating_point and bound is not bool_ else bound)
        elif fn == "cast":
            source = bounds[args[0]]
            if _wraps(dtype) and source.is_floating_point and dtype.itemsize > lanes.itemsize:
                return None
            if not (_wraps(dtype) or is_exact(args[0])):
                return None
            is_kept = source is bool_ or (_wraps(dtype) and _fits(source, dtype))
            bounds.append(source if is_kept else dtype)
        elif fn not in MODULAR and not all(map(is_exact, args[READ_WHOLE.get(fn, slice(None))])):
            return None
        elif fn in COMPARISONS:
            bounds.append(bool_)
        elif fn in OF_MASKS and dtype is int64 and all(bounds[i] is bool_ for i in args):
            bounds.append(OF_MASKS[fn])
        elif fn in BOUNDED and dtype is int64:
            bounds.append(reduce(promote_types, [bounds[i] for i in args[fn == "where" :]]))
        else:
            bounds.append(dtype)
    if lanes is bool_ and not all(map(is_exact, range(len(bounds)))):  # these keep no low bits
        return None
    for register, (dtype, _) in zip(group.results, operands[group.inputs :]):
        if not (is_exact(register) or (_wraps(dtype) and dtype.itemsize <= lanes.itemsize)):
            return None
    return bounds
