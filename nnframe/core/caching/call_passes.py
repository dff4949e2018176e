"""Passes that shorten a cached call. The launches that remain give the same bits as before."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from nnframe.core.dispatch import _adopted, _allocated, execute
from nnframe.core.modes import current_thread
from nnframe.core.tensor import TensorBase

if TYPE_CHECKING:
    from nnframe.core.caching.call_cache import CachedStep

MAX_CONSTANT = 4096  # bytes that a folded result may keep


def simplify(steps: list[CachedStep], registers: list[Any], returned: list[int]) -> None:
    """Rewrite the three lists in place. `registers` has the constants, and None elsewhere."""
    if not any(step.is_taped for step in steps):
        for step in steps:
            step.grad = step.grad and step.plan is None and step.function is not _adopted
    for step in steps:
        if _is_adoption(step):
            del step.operands[2:]  # the op's inputs, which only the tape needs
    if len(steps) > 1:
        _merge_allocations(steps, returned)
        _skip_handles(steps, returned)
    state = current_thread()
    if state.deferral is None and state.recorder is None:  # or a hit would record less than a miss
        _fold_constants(steps, registers, returned)
    for i in set(range(len(registers))).difference(returned, *(step.operands for step in steps)):
        registers[i] = None


def _users(steps: list[CachedStep]) -> dict[int, list[CachedStep]]:
    users = defaultdict(list)
    for step in steps:
        for register in step.operands:
            users[register].append(step)
    return users


def _merge_allocations(steps: list[CachedStep], returned: list[int]) -> None:
    """Drop an allocation that nothing uses, or whose one elementwise write can make it itself."""
    allocations = [step for step in steps if step.function is _allocated]
    users = _users(steps) if allocations else {}
    for step in allocations:
        (register,) = step.results
        if register in returned or len(users[register]) > 1:
            continue
        for user in users[register]:
            if not (user.write and user.write.call.op.lower and user.operands[0] == register):
                break
            user.become(user.write, user.operands[3:])
        else:
            steps.remove(step)


def _skip_handles(steps: list[CachedStep], returned: list[int]) -> None:
    """Drop the steps that only put a new handle on an address, where the old one serves as well.

    Off the tape a plan needs only its operands' addresses, and an op's output needs no adopting.
    """
    if not any(_is_adoption(step) or _keeps_address(step) for step in steps):
        return
    users, sources = _users(steps), dict[int, int]()
    launches = (step for step in steps if step.plan and not (step.plan.is_view or step.grad))
    fresh = {i for step in launches for i in step.results if len(users[i]) == 1} - {*returned}

    def needs_only_addresses(step: CachedStep) -> bool:
        return not step.grad if step.plan else _is_adoption(step) and step.results[0] in unseen

    unseen: set[int] = set()  # the handles that nothing can tell from their sources
    for step in reversed(steps):
        if _is_adoption(step) or _keeps_address(step):
            (result,), source = step.results, step.operands[-1]
            if result not in returned and all(map(needs_only_addresses, users[result])):
                unseen.add(result)
            if result in unseen or (_is_adoption(step) and source in fresh):
                sources[result] = source

    def resolved(register: int) -> int:
        return resolved(sources[register]) if register in sources else register

    steps[:] = [step for step in steps if sources.keys().isdisjoint(step.results)]
    for step in steps:
        step.operands = list(map(resolved, step.operands))
    returned[:] = map(resolved, returned)


def _is_adoption(step: CachedStep) -> bool:
    return step.function is _adopted and not step.grad


def _keeps_address(step: CachedStep) -> bool:
    plan = step.plan
    if plan is None or not plan.is_view or plan.offset or step.grad:
        return False
    return plan.outputs[0].nbytes <= plan.call.inputs[0].nbytes


def _fold_constants(steps: list[CachedStep], registers: list[Any], returned: list[int]) -> None:
    """Compute now what depends on no tensor, such as a mask, unless anyone could write to it."""
    exposed = set(returned)
    for step in reversed(steps):
        if step.plan is None or (step.plan.is_view and step.results[0] in exposed):
            exposed.update(step.operands)
    known = {i for i, x in enumerate(registers) if isinstance(x, TensorBase) and x._spec.immediate}
    for step in steps.copy():
        plan = step.plan
        if plan is None or not known.issuperset(step.operands) or step.results[0] in exposed:
            continue
        op = plan.call.op
        is_pure = plan.is_view or op.lower or not (step.operands or op.has_effect)
        if is_pure and plan.single and plan.sizes[0] <= MAX_CONSTANT and not plan.pins:
            operands = [registers[i] for i in step.operands]
            registers[step.results[0]] = execute(plan, operands, None, False, current_thread())
            known.add(step.results[0])
            steps.remove(step)
