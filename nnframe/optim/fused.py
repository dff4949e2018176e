"""Optimizers written as plain tensor code for one parameter, and run as one pass over all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.dispatch import allocate
from nnframe.core.mode import mode, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, TraceError, refuse
from nnframe.ops.copy import assign
from nnframe.optim.optimizer import Group, Optimizer, Params
from nnframe.optim.options import Flags, Options
from nnframe.recorder.recorded import Recorded


class Numbers(SimpleNamespace):
    """An optimizer's options, as 0-d tensors."""

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tensor: ...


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

    def __init__(self, params: Params, defaults: Group) -> None:
        super().__init__(params, defaults)
        self._options: dict[int, Options] = {}  # by group
        self._loads = 0
        self._made_in = mode.recorder  # a trace that makes the optimizer makes its state too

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

    def _read(self, group: Group) -> dict[str, float]:
        self._check(group)
        return self._numbers(group)

    def _synchronize(self) -> list[Any]:
        """Copy the options that have changed to their tensors. Gives what a trace depends on."""
        summary: list[Any] = [self._loads, id(self.state), len(self.state)]
        for i, group in enumerate(self.param_groups):
            if (options := self._options.get(i)) is None:
                options = self._options[i] = Options(self._made_in)
            options.update(group, self._read)
            summary += options.flags, len(group["params"])
        return summary

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._loads += 1

    def _state(self, parameter: Tensor, slots: tuple[str, ...]) -> list[Tensor]:
        state = self.state[parameter]
        for slot in slots:
            if state.get(slot) is None:
                like = parameter._spec.like(parameter.dtype.compute)
                spec = like.new((), dtypes.float32) if slot == "step" else like
                with using(recorder=self._made_in):
                    state[slot] = allocate(spec).zero_()
        return [state[slot] for slot in slots]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient."""
        with using(grad=True):
            loss = closure() if closure else None
        if self._made_in not in (None, mode.recorder):
            raise TraceError("this optimizer was made inside a compiled function. Make it outside.")
        self._synchronize()
        if mode.recorder not in (None, self._made_in):
            mode.recorder.before_replay(self._synchronize)
        with using(grad=False):
            for i, group in enumerate(self.param_groups):
                self._step_group(group["params"], self._options[i])
        return loss

    def _step_group(self, parameters: list[Tensor], options: Options) -> None:
        slots = self._slots(options.flags)
        by_device: dict[Device, list[Tensor]] = defaultdict(list)
        for p in parameters:
            if (grad := p.grad) is not None:
                by_device[p._spec.device] += p, grad, *self._state(p, slots)
        for device, tensors in by_device.items():
            numbers = options.on(device)
            _update(self._rule, options.flags, tuple(numbers), slots, *numbers.values(), *tensors)
