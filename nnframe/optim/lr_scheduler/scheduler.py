"""What every schedule has: a count of steps, and the rates that it writes to an optimizer."""

from __future__ import annotations

import copy
import inspect
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnframe.core.mode import mode
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, TraceError
from nnframe.optim.optimizer import Optimizer


class LRScheduler:
    """Subclass it and define `get_lr`, which gives each group's rate at `self.last_epoch`."""

    _is_initial = False  # during the step that sets the first rates
    _get_lr_called_within_step = True  # subclasses written for PyTorch warn otherwise

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group, rate in zip(optimizer.param_groups, self._rates()):
            if last_epoch != -1 and "initial_lr" not in group:
                raise ArgumentError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but the "
                    "optimizer has no initial_lr. Load the optimizer's state first."
                )
            group.setdefault("initial_lr", rate)
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._begin()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method. Define one.")

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        self._not_compiled("get_last_lr")
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go on by one step, or jump to `epoch`."""
        self._not_compiled("step")
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set_rates(self.get_lr())
        else:
            self._jump(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A copy, in plain values. The current rates are part of the optimizer's state."""
        return {key: _plain(value) for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_state(state_dict)
        _restore(self, state_dict)

    def _check_state(self, state: dict[str, Any]) -> None:
        if not isinstance(state, Mapping) or (state and vars(self).keys().isdisjoint(state)):
            raise ArgumentError(
                f"load_state_dict: expected a scheduler's state_dict(), not {reprlib.repr(state)}."
            )
        groups = len(self.optimizer.param_groups)
        if len(rates := state.get("_last_lr", range(groups))) > groups:
            raise ArgumentError(
                f"load_state_dict: the saved schedule has {len(rates)} parameter groups, "
                f"but this optimizer {groups}."
            )

    def _begin(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _rewind(self) -> None:
        """Take back the count of `_begin`."""
        self.last_epoch -= 1

    def _jump(self, epoch: Any) -> None:
        self.last_epoch = epoch
        self._set_rates(self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        """The rates from `last_epoch` alone, where `get_lr` builds on the current ones."""
        return self.get_lr()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(
                f"{type(self).__name__}: expected an nnframe optimizer, "
                f"but got {type(optimizer).__module__}.{type(optimizer).__name__}."
            )
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        rates, groups = [float(rate) for rate in rates], self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ArgumentError(
                f"{type(self).__name__}: got {len(rates)} rates for {len(groups)} parameter "
                "groups. Make the scheduler after the last add_param_group."
            )
        for group, rate in zip(groups, rates):
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        self._last_lr = self._rates()

    def _for_each_group(self, name: str, value: Any) -> list[Any]:
        groups = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * groups
        self._expect(len(values) == groups, name, value, f"one value, or a list of {groups}")
        return values

    def _expect(self, holds: bool, name: str, value: Any, rule: str) -> None:
        if not holds:
            raise ArgumentError(f"{type(self).__name__}: {name} must be {rule}, not {value!r}.")

    def _not_compiled(self, method: str) -> None:
        if mode.recorder is not None:
            raise TraceError(
                f"compile: a replay would not repeat {type(self).__name__}.{method}(). Call it "
                "outside the compiled function, which sees each new rate without another trace."
            )


_LRScheduler = LRScheduler


def _is_rebuilt(value: Any) -> bool:
    """Whether the program that resumes makes this anew, so that none of it is saved."""
    return inspect.isroutine(value) or isinstance(value, Optimizer | type)


def _plain(value: Any) -> Any:
    if isinstance(value, LRScheduler):
        return value.state_dict()
    if _is_rebuilt(value):
        return None
    if callable(value):
        return _plain(getattr(value, "__dict__", {}))
    if isinstance(value, dict):
        return {_plain(key): _plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else copy.deepcopy(value)


def _restore(owner: object, state: dict[str, Any]) -> None:
    for key, saved in state.items():
        vars(owner)[key] = _restored(vars(owner).get(key), saved)


def _restored(value: Any, saved: Any) -> Any:
    """Undoes `_plain`, given the value that the new scheduler has in the same place."""
    if isinstance(value, LRScheduler):
        value.load_state_dict(saved)
    elif isinstance(value, list | tuple) and any(map(_is_object, value)):
        return [_restored(*pair) for pair in zip(value, saved, strict=True)]
    elif not _is_object(value):
        return copy.deepcopy(saved)
    elif saved and not _is_rebuilt(value):
        _restore(value, saved)
    return value


def _is_object(value: Any) -> bool:
    return callable(value) or isinstance(value, LRScheduler | Optimizer)
