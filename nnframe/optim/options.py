"""An optimizer's options, copied to tensors so that a change reaches kernels that are replayed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.modes import Recorder, using
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import empty
from nnframe.optim.optimizer import ParamGroup

if TYPE_CHECKING:
    from nnframe.optim.fused import FusedOptimizer

Flags = frozenset[str]  # the options that are on, and so decide which formula runs


class Options:
    """The numeric options of one parameter group, as 0-d tensors on each device."""

    def __init__(self) -> None:
        self.seen: ParamGroup | None = None
        self.flags: Flags = frozenset()
        self.numbers: dict[str, float] = {}
        self.tensors: dict[Device, dict[str, Tensor]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, seen=None)  # so that what follows from the group is made anew

    def update(self, group: ParamGroup, optimizer: FusedOptimizer) -> None:
        with using(without=Recorder, grad=False):
            numbers = optimizer._read(group)
            for tensors in self.tensors.values():
                for name in (name for name in numbers if numbers[name] != self.numbers[name]):
                    tensors[name].fill_(numbers[name])
        self.numbers = numbers
        options: dict[str, Any] = {
            key: x for key, x in group.items() if key not in ("params", "param_names")
        }
        self.flags = frozenset(key for key, x in options.items() if key != "lr" and x)
        self.rule, self.slots = optimizer._rule_of(group), tuple(optimizer._slots(self.flags))
        self.headers: dict[Device, list[Any]] = {}
        can_change_inside = any(isinstance(x, Tensor | list) for x in options.values())
        self.seen = None if can_change_inside else dict(group)

    def header(self, device: Device) -> list[Any]:
        """Return the arguments that each update on this device begins with."""
        if device not in self.headers:
            numbers = self._on(device)
            constants = self.rule, self.flags, tuple(numbers), self.slots
            self.headers[device] = [*constants, *numbers.values()]
        return self.headers[device]

    def _on(self, device: Device) -> dict[str, Tensor]:
        if device not in self.tensors:
            with using(without=Recorder, grad=False):
                self.tensors[device] = {
                    name: empty((), dtype=dtypes.float64, device=device).fill_(number)
                    for name, number in self.numbers.items()
                }
        return self.tensors[device]
