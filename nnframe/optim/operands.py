"""Listing a fused optimizer's operands, which is done for each parameter at each step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nnframe.sparse.coo import parts_of

if TYPE_CHECKING:
    from nnframe.core.device import Device
    from nnframe.core.tensor import Tensor
    from nnframe.optim.fused import FusedOptimizer
    from nnframe.optim.options import Flags


def operands_by_device(
    parameters: Iterable[Tensor], optimizer: FusedOptimizer, slots: tuple[str, ...], flags: Flags
) -> dict[Device, tuple[list[Any], list[list[Any]]]]:
    """Return the parameters that have gradients, each with its gradient and its state.

    The dense ones are in one flat list. Each sparse one has a list that starts with its parts.
    """
    found: dict[Device, tuple[list[Any], list[list[Any]]]] = {}
    states, device = optimizer.state, None
    dense: list[Any] = []
    for p in parameters:
        grad = p._grad
        if grad is None:
            continue
        if p._spec.device is not device:
            device = p._spec.device
            dense = found.setdefault(device, ([], []))[0]
        if grad._is_wrapper:
            grad = optimizer._accepted(grad, flags)
        if grad._is_wrapper:
            operands = [*parts_of(grad), p]
            found[device][1].append(operands)
        else:
            operands = dense
            operands.append(p)
            operands.append(grad)
        state = states[p]
        for slot in slots:
            tensor = state.get(slot)
            if tensor is None:
                tensor = state[slot] = optimizer._new_state(p, slot)
            operands.append(tensor)
    return found
