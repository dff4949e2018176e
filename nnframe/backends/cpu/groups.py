"""Turns an elementwise group into the program and the loops that map.cpp runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.backends.cpu.recipe import Recipe, counted
from nnframe.core.group import Group, Member, Step, members
from nnframe.core.kernel import Call
from nnframe.core.spec import Ints, broadcast_strides, coalesce

SHORT_LOOP = 16  # elements; too few to repay the setting up of a row


def describe_map(call: Call) -> Recipe:
    group, all_members = _with_copied_results(call.attrs), list(members(call))
    operands = (*all_members[0].inputs, *all_members[0].outputs)
    roles = [(s.dtype.compute if s.immediate else s.dtype, s.immediate) for s in operands]
    steps = [
        (fn, dtype, slot, counted(args))
        for (fn, dtype, args), slot in zip(group.steps, _slots(group))
    ]
    loops = [_loops(member) for member in all_members]
    # Optimizer state decays into denormals, so writes of training state flush them.
    flushes = group.guarded
    return Recipe(
        "map",
        (group.inputs, flushes, counted(roles), counted(steps), group.results, counted(loops)),
    )


def _with_copied_results(group: Group) -> Group:
    """Inputs are read in place, so one that is a result must be saved from the other stores."""
    if len(group.results) == 1:
        return group
    steps, results = list(group.steps), list(group.results)
    for i, register in enumerate(group.results):
        if steps[register].fn == "load":
            results[i] = len(steps)
            steps.append(Step("cast", steps[register].dtype, (register,)))
    return group._replace(steps=tuple(steps), results=tuple(results))


def _slots(group: Group) -> list[int]:
    """Each step's place in the cache. Places are reused, so that blocks can be long."""
    last_use = {i: i for i in range(len(group.steps))}
    for i, step in enumerate(group.steps):
        if step.fn != "load":
            last_use |= dict.fromkeys(step.args, i)
    last_use |= dict.fromkeys(group.results, len(group.steps))

    slots: list[int] = []
    for i, step in enumerate(group.steps):
        in_place = step.fn != "cast"  # a cast can change the size of the elements
        taken = {slot for j, slot in enumerate(slots) if last_use[j] >= i + in_place}
        slots.append(min(set(range(i + 1)) - taken))
    return slots


def _loops(member: Member) -> Sequence[Any]:
    """Outer loops over matrices, and how each operand steps through them."""
    shape = member.outputs[0].shape
    strides = [broadcast_strides(spec, shape) for spec in (*member.inputs, *member.outputs)]
    sizes, (_, *steps) = coalesce(shape, strides[len(member.inputs)], *strides)
    if len(sizes) == 1:
        sizes, steps = (1, *sizes), [(0, *own) for own in steps]
    order = _loop_order(sizes, steps)
    operands = [(word, [own[axis] for axis in order]) for word, own in zip(member.words, steps)]
    *outer, rows, columns = (sizes[axis] for axis in order)
    return counted(outer), rows, columns, operands


def _loop_order(sizes: Ints, steps: list[Ints]) -> list[int]:
    """Columns follow the output's memory, and rows that of any operand that lies across it."""
    *others, columns = range(len(sizes))
    across = [axis for own in steps for axis in others if own[axis] == 1 and own[columns] > 1]
    if across:
        rows = across[0]
    elif sizes[others[-1]] * sizes[columns] < SHORT_LOOP:
        rows = max(others, key=sizes.__getitem__)
    else:
        rows = others[-1]
    others.remove(rows)
    return [*others, rows, columns]
