"""Optimizers written as plain tensor code for one parameter, and run as one pass over all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.dispatch import allocate
from nnframe.core.mode import mode, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, refuse
from nnframe.ops.copy import assign
from nnframe.ops.creation import empty, zeros
from nnframe.optim.optimizer import Group, Optimizer


class Numbers(SimpleNamespace):
    """An optimizer's options, as 0-d tensors."""

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tensor: ...


Flags = frozenset[str]  # the options that are on, and so decide which formula runs
Rule = Callable[[Flags, Numbers, Tensor, Tensor, dict[str, Tensor]], Tensor]


@Recorded
def _update(
    rule: Rule, flags: Flags, names: tuple[str, ...], slots: tuple[str, ...], *tensors: Tensor
) -> None:
    """`tensors` holds the numbers, and then each parameter with its gradient and its state."""
    numbers = Numbers(**dict(zip(names, tensors)))
    for start in range(len(names), len(tensors), 2 + len(slots)):
        parameter, grad, *state = tensors[start : start + 2 + len(slots)]
        p, g = parameter.to(parameter.dtype.compute), grad.to(parameter.dtype.compute)
        assign(
            parameter,
            rule(flags, numbers, p, -g if "maximize" in flags else g, dict(zip(slots, state))),
        )


class FusedOptimizer(Optimizer, ABC):
    """The options reach the kernels as tensors, so changing one needs no new trace.

    State is float32 at least, also for half-precision parameters.
    """

    @abstractmethod
    def _numbers(self, group: Group) -> dict[str, float]:
        """The numbers that `_rule` reads."""

    @abstractmethod
    def _slots(self, flags: Flags) -> tuple[str, ...]:
        """The names of the state. It starts as zeros: "step" 0-d, the others like the parameter."""

    @staticmethod
    @abstractmethod
    def _rule(
        flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: dict[str, Tensor]
    ) -> Tensor:
        """Assign the new state, and return the new parameter."""

    def _check(self, group: Group) -> None:
        refuse(type(self).__name__, differentiable=group.get("differentiable"))
        for name in ("lr", "weight_decay", "eps", "momentum"):
            if not float(group.get(name, 0)) >= 0:
                raise ArgumentError(
                    f"{type(self).__name__}: {name} must not be negative, but is {group[name]}."
                )

    def _synchronize(self) -> list[tuple[Flags, int]]:
        """Copy the options that have changed to their tensors. Gives what a trace depends on."""
        copies: dict[tuple[int, Device], tuple[dict[str, float], dict[str, Tensor]]]
        copies = vars(self).setdefault("_copies", {})
        summary = []
        with using(recorder=None, grad=False):
            for i, group in enumerate(self.param_groups):
                numbers = self._numbers(group)
                for device in {p._spec.device for p in group["params"]}:
                    known, tensors = copies.setdefault((i, device), ({}, {}))
                    for name in (name for name in numbers if numbers[name] != known.get(name)):
                        self._check(group)
                        if name not in tensors:
                            tensors[name] = empty((), dtype=dtypes.float64, device=device)
                        tensors[name].fill_(numbers[name])
                        known[name] = numbers[name]
                flags = (
                    key for key, value in group.items() if key not in ("params", "lr") and value
                )
                summary.append((frozenset(flags), id(self.state)))
        return summary

    def _state(self, parameter: Tensor, slots: tuple[str, ...]) -> list[Tensor]:
        state = self.state[parameter]
        for slot in slots:
            if state.get(slot) is None:
                with using(recorder=None):
                    like = parameter._spec.like(parameter.dtype.compute)
                    fresh = (
                        zeros((), dtype=dtypes.float32, device=like.device)
                        if slot == "step"
                        else allocate(like).zero_()
                    )
                    state[slot] = fresh
        return [state[slot] for slot in slots]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient."""
        with using(grad=True):
            loss = closure() if closure else None
        if mode.recorder is not None:
            mode.recorder.before_replay(self._synchronize)
        with using(grad=False):
            for i, (group, (flags, _)) in enumerate(zip(self.param_groups, self._synchronize())):
                slots = self._slots(flags)
                by_device: dict[Device, list[Tensor]] = {}
                for p in group["params"]:
                    if (grad := p.grad) is not None:
                        by_device.setdefault(p._spec.device, []).extend(
                            (p, grad, *self._state(p, slots))
                        )
                for device, tensors in by_device.items():
                    numbers = vars(self)["_copies"][i, device][1]
                    _update(self._rule, flags, tuple(numbers), slots, *numbers.values(), *tensors)
        return loss
