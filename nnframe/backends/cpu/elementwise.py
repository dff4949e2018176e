"""Lowers a fusion group to the program and the loop nests that map.cpp interprets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nnframe.backends.cpu.descriptor import Descriptor, counted, floating, pack
from nnframe.backends.cpu.narrowing import Narrowing, OperandType, narrowed
from nnframe.backends.cpu.superinstructions import with_superinstructions
from nnframe.core.dtypes import HALVES, DType, Kind, bool_, float32, int64
from nnframe.core.fusion_group import FusionGroup, Member, ScalarOp, members
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, broadcast_strides, coalesce

SHORT_LOOP = 16  # elements; too few to amortise a row's set-up
SMALL_MATRIX = 512  # and a block's


def describe_map(call: Call) -> Descriptor:
    group = _without_last_rounding(call.attrs, call.outputs[0].dtype)
    group, all_members = _scheduled(_with_copied_results(group)), list(members(call))
    loops = [_loops(member, member.outputs[0]) for member in all_members]
    # Optimizer state decays into denormals, which would slow every step.
    flush_denormals = group.guarded
    narrowing = narrowed(group, _operand_types(all_members[0]))
    program = _program(group, all_members, loops, narrowing), flush_denormals
    if not narrowing.speculates:
        return Descriptor("map", (program, counted([])))
    inputs = (pair for member in all_members for pair in zip(member.words, member.inputs))
    words = [word for word, spec in inputs if spec.immediate and spec.dtype.kind is Kind.INT]
    wide = _program(group, all_members, loops, Narrowing()), flush_denormals, counted([])
    return Descriptor("map", (program, counted(words), narrowing.limits, wide))


def describe_map_reduce(call: Call) -> Descriptor | None:
    """Describe a fused sum of all elements. A sum over only some axes has no fused kernel."""
    (group, values, _), (total,) = call.attrs, call.outputs
    (result,) = (group := _scheduled(group)).results
    if total.numel > 1 or not group.steps[result].dtype.compute is values.dtype is total.dtype:
        return None
    member = Member(call.inputs, (), tuple(range(group.inputs)))
    program = _program(group, [member], [_loops(member, values)], Narrowing())
    return floating("map_sum", total, program, result)


def _operand_types(member: Member) -> tuple[OperandType, ...]:
    return tuple([(spec.dtype, spec.immediate) for spec in member.inputs + member.outputs])


def _program(
    group: FusionGroup, all_members: Sequence[Member], loops: Sequence[Any], narrowing: Narrowing
) -> Sequence[Any]:
    first = all_members[0]
    columns = zip(*[member.inputs for member in all_members])
    single = tuple([max([spec.numel for spec in specs]) == 1 for specs in columns])
    largest = max([spec.numel for spec in first.inputs], default=0)
    small = tuple([spec.numel < largest for spec in first.inputs])
    return _code(group, _operand_types(first), narrowing, single, small), counted(loops)


@lru_cache(maxsize=1 << 10)
def _code(
    group: FusionGroup,
    operand_types: tuple[OperandType, ...],
    narrowing: Narrowing,
    single: tuple[bool, ...],
    small: tuple[bool, ...],
) -> bytes:
    """Return the part of a program that calls of any size share."""
    steps = []
    for (fn, dtype, args), slot in zip(group.steps, _allocate_registers(group, single, small)):
        if fn == "cast" and dtype.compute is int64 and args[0] in narrowing.masks:
            # Any integer type gives the same 0 or 1, and these are the quickest.
            dtype = bool_ if group.steps[args[0]].dtype.is_floating_point else int64
        steps.append((fn, dtype, slot, counted(args)))
    stored = group.results[: len(operand_types) - len(single)]
    types = [(t.compute if immediate else t, immediate) for t, immediate in operand_types]
    for output, register in enumerate(stored, group.inputs):
        is_byte = group.steps[register].dtype.compute is int64 and narrowing.lanes.itemsize == 1
        if is_byte and register in narrowing.masks and types[output][0] is bool_:
            types[output] = narrowing.lanes, False  # so that it needs no conversion
    return pack((group.inputs, narrowing.lanes, counted(types), counted(steps), stored))


def _without_last_rounding(group: FusionGroup, stored: DType) -> FusionGroup:
    """Leave it to the store to round a single result to half precision."""
    *steps, (fn, dtype, args) = group.steps
    is_rounding = fn == "cast" and dtype in HALVES and steps[args[0]].dtype is float32
    if is_rounding and dtype is stored and group.results == (len(steps),):
        return group._replace(steps=tuple(steps), results=args)
    return group


def _with_copied_results(group: FusionGroup) -> FusionGroup:
    """Copy each result that is just an input, which another output's store could overwrite."""
    if len(group.results) == 1:
        return group
    steps, results = list(group.steps), list(group.results)
    for i, register in enumerate(group.results):
        if steps[register].fn == "load":
            results[i] = len(steps)
            steps.append(ScalarOp("cast", steps[register].dtype, (register,)))
    return group._replace(steps=tuple(steps), results=tuple(results))


@lru_cache(maxsize=1 << 10)
def _scheduled(group: FusionGroup) -> FusionGroup:
    """Form superinstructions and hoist the loads, so that none interrupts threaded code."""
    kept = with_superinstructions(group)
    order = sorted(kept, key=lambda i: kept[i].fn != "load")
    new_index = {old: new for new, old in enumerate(order)}.__getitem__
    steps = (kept[i] for i in order)
    moved = (s if s.fn == "load" else s._replace(args=tuple(map(new_index, s.args))) for s in steps)
    return group._replace(steps=tuple(moved), results=tuple(map(new_index, group.results)))


def _allocate_registers(
    group: FusionGroup, single: Sequence[bool], small: Sequence[bool]
) -> list[int]:
    """Assign each step a virtual register by liveness. Fewer registers allow longer blocks.

    An input that is a `single` number needs none, nor does what is computed from those alone.
    A `small` one keeps its register, so that one load may serve all blocks.
    """
    last_use = {i: i for i in range(len(group.steps))}
    for i, step in enumerate(group.steps):
        if step.fn != "load":
            last_use |= dict.fromkeys(step.args, i)
    kept = [i for i, step in enumerate(group.steps) if step.fn == "load" and small[step.args[0]]]
    last_use |= dict.fromkeys([*group.results, *kept], len(group.steps))

    slots: dict[int, int] = {}
    for i, (fn, _, args) in enumerate(group.steps):
        if single[args[0]] if fn == "load" else slots.keys().isdisjoint(args):
            continue
        in_place = fn != "cast"  # a cast can change the size of the elements
        taken = {slot for j, slot in slots.items() if last_use[j] >= i + in_place}
        slots[i] = min(set(range(i + 1)) - taken)
    return [slots.get(i, -1) for i in range(len(group.steps))]


def _loops(member: Member, result: Spec) -> Sequence[Any]:
    """Return a member's loop nest (outer sizes, rows, columns) and each operand's strides."""
    shape = result.shape
    strides = [broadcast_strides(spec, shape) for spec in (*member.inputs, *member.outputs)]
    sizes, (_, *steps) = coalesce(shape, result.strides, *strides)
    if len(sizes) == 1:
        sizes, steps = (1, *sizes), [(0, *own) for own in steps]
    order = _loop_order(sizes, steps)
    operands = [(word, [own[axis] for axis in order]) for word, own in zip(member.words, steps)]
    *outer, rows, columns = (sizes[axis] for axis in order)
    return counted(outer), rows, columns, operands


def _loop_order(sizes: Ints, steps: list[Ints]) -> list[int]:
    """Order the loops: columns are contiguous in the output, and rows in a transposed operand."""
    *others, columns = range(len(sizes))
    across = [axis for own in steps for axis in others if own[axis] == 1 and own[columns] > 1]
    if across and sizes[across[0]] * sizes[columns] >= SHORT_LOOP:
        rows = across[0]
    elif across or sizes[others[-1]] * sizes[columns] < SHORT_LOOP:
        rows = max(others, key=sizes.__getitem__)
    elif sizes[others[-1]] * sizes[columns] < SMALL_MATRIX:
        rows = max(others[-2:], key=sizes.__getitem__)  # such as the tokens, and not the heads
    else:
        rows = others[-1]
    others.remove(rows)
    return [*others, rows, columns]
