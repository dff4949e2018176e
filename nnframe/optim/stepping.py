"""The part of a fused optimizer's step that runs for each parameter at each step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nnframe.core.runtime.capi import entries_of
from nnframe.core.scope import Phase
from nnframe.optim.options import Options
from nnframe.sparse.coo import parts_of

if TYPE_CHECKING:
    from nnframe.core.device import Device
    from nnframe.core.tensor import Tensor
    from nnframe.optim.fused import FusedOptimizer, Update


def step_groups(optimizer: FusedOptimizer, skipped: Tensor | None) -> None:
    """Update all groups, unless `skipped` is set. After an error no parameter has changed."""
    phase = Phase.__new__(Phase)
    phase.begin("optimizer", optimizer, False)
    try:
        updates: list[Update] = []
        for i, group in enumerate(optimizer.param_groups):
            options = optimizer._options.get(i)
            if options is None:
                options = optimizer._options[i] = Options()
            if group != options.seen:
                options.update(group, optimizer)
            _add_updates(updates, group["params"], optimizer, options)
        for update, arguments in updates:
            if skipped is None:
                update(*arguments)
            else:
                optimizer._unless(skipped, update, *arguments)
    finally:
        phase.end()


def _add_updates(
    updates: list[Update], parameters: Iterable[Tensor], optimizer: FusedOptimizer, options: Options
) -> None:
    """Add one call for the dense gradients on each device, and one for each sparse gradient."""
    by_device: dict[Device, list[Any]] = {}
    states, slots, device = optimizer.state, options.slots, None
    dense: list[Any] = []
    for p in parameters:
        grad = p._grad
        if grad is None:
            continue
        if grad._is_wrapper:
            grad = optimizer._accepted(grad, options.flags)
        if grad._is_wrapper:
            operands = [*options.header(p._spec.device), *parts_of(grad), p]
            updates.append((optimizer._update_rows, operands))
        else:
            if p._spec.device is not device:
                device = p._spec.device
                if device not in by_device:
                    by_device[device] = options.header(device).copy()
                    updates.append((optimizer._update, by_device[device]))
                dense = by_device[device]
            operands = dense
            operands.append(p)
            operands.append(grad)
        state = entries_of(states[p])
        for slot in slots:
            tensor = state.get(slot)
            if tensor is None:
                tensor = states[p][slot] = optimizer._new_state(p, slot)
            operands.append(tensor)
