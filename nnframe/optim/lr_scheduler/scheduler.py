"""What every schedule has: a count of steps, and the rates that it writes to an optimizer."""

from __future__ import annotations

import copy
import inspect
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from nnframe._utils.pytree import tree_map
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.optim.optimizer import Optimizer, RateOrigin


class _NotResumable(ArgumentError, KeyError):
    """PyTorch raises a KeyError, which programs catch to start afresh."""

    __str__ = ArgumentError.__str__


class LRScheduler:
    """Subclass it and define `get_lr`, which gives each group's rate at `self.last_epoch`."""

    _is_initial = False  # during the step that sets the first rates
    _get_lr_called_within_step = True  # subclasses written for PyTorch warn otherwise

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group, rate in zip(optimizer.param_groups, self._rates()):
            if last_epoch != -1 and "initial_lr" not in group:
                raise _NotResumable(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but the "
                    "optimizer has no initial_lr. Load the optimizer's state first."
                )
            group.setdefault("initial_lr", rate)
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        with self._building():
            self._begin()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method. Define one.")

    def get_last_lr(self) -> list[float]:
        """Return the rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go on by one step, or jump to `epoch`."""
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set_rates(self.get_lr())
        else:
            self._jump(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy in plain values, with the options that schedules have set."""
        state = {key: value for key, value in vars(self).items() if key != "optimizer"}
        state["_scheduled"] = [_scheduled(group) for group in self.optimizer.param_groups]
        return {key: _plain(value) for key, value in state.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over the state, and its rates if the optimizer has only a new scheduler's."""
        self._check_state(state_dict)
        origin, saved = self.optimizer._rate_origin, self._saved_options(state_dict)
        _restore(self, {key: x for key, x in state_dict.items() if key != "_scheduled"})
        if saved and origin and origin.is_built and origin.left == self._rates():
            with self._building():
                self._resume(saved)

    def _saved_options(self, state: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Return each group's options in a state, unless this run starts from other rates."""
        groups = self.optimizer.param_groups
        firsts = [_scheduled(group).get("initial_lr") for group in groups]
        saved: list[dict[str, Any]] = state.get("_scheduled") or [  # PyTorch saves only the rates
            {"lr": float(rate), "initial_lr": first}
            for rate, first in zip(state.get("_last_lr", ()), state.get("base_lrs", firsts))
        ]
        return saved if [options.get("initial_lr") for options in saved] == firsts else None

    def _resume(self, saved: list[dict[str, Any]]) -> None:
        for group, options in zip(self.optimizer.param_groups, saved):
            group.update({key: options[key] for key in _MOMENTA if key in options})
        _write_rates(self.optimizer, [options["lr"] for options in saved])

    @contextmanager
    def _building(self) -> Iterator[list[float]]:
        """Note that a block sets the rates without a step. Give those from before any such."""
        rates = self._rates()
        origin = self.optimizer._rate_origin or RateOrigin(rates, rates)
        is_untouched = origin.left == rates
        found = origin.found if is_untouched or origin.left is None else rates
        yield found
        self.optimizer._rate_origin = RateOrigin(
            found, self._rates() if is_untouched else None, is_built=True
        )

    def _caught_up(self, found: list[float], before: list[float], due: list[float]) -> list[float]:
        """Return the rates to go on with after `last_epoch`, given the schedule's last two.

        The optimizer may be new, or saved before or after the scheduler's step. Any other rate
        is the work of the user or of a second schedule, and stays.
        """

        def chosen(group: dict[str, Any], rate: float, last: float, now: float) -> float:
            first = float(group["initial_lr"])
            near = [math.isclose(rate, x, abs_tol=1e-12 * first) for x in (now, last, first)]
            return now if any(near) and not near[0] else rate

        return list(map(chosen, self.optimizer.param_groups, found, before, due))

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

    def _reset(self) -> None:
        """Go back to before the schedule's step 0."""
        self.last_epoch, self._step_count = -1, 1

    def _jump(self, epoch: Any) -> None:
        self.last_epoch = epoch
        self._set_rates(self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        """Return the rates from `last_epoch` alone, where `get_lr` builds on the current ones."""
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
        _write_rates(self.optimizer, rates)
        self._last_lr, self.optimizer._rate_origin = self._rates(), None

    def _for_each_group(self, name: str, value: Any) -> list[Any]:
        groups = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * groups
        self._expect(len(values) == groups, name, value, f"one value, or a list of {groups}")
        return values

    def _expect(self, holds: bool, name: str, value: Any, rule: str) -> None:
        if not holds:
            raise ArgumentError(f"{type(self).__name__}: {name} must be {rule}, not {value!r}.")


_LRScheduler = LRScheduler
_MOMENTA = "momentum", "betas"


def _write_rates(optimizer: Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates):
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate


def _scheduled(group: dict[str, Any]) -> dict[str, Any]:
    """Return those of a group's options that schedules set."""
    options = {key: float(group[key]) for key in ("lr", "initial_lr") if key in group}
    return options | {key: group[key] for key in _MOMENTA if {key, "max_momentum"} <= group.keys()}


def _is_rebuilt(value: Any) -> bool:
    """Return whether the resuming program makes this anew, so that none of it is saved."""
    return inspect.isroutine(value) or isinstance(value, Optimizer | type)


def _plain(state: Any) -> Any:
    """Return a copy of some state that holds only built-in containers and no code."""
    return tree_map(_plain_leaf, state, lambda x: _is_object(x) or is_dataclass(x), _built_in)


def _plain_leaf(value: Any) -> Any:
    if isinstance(value, LRScheduler):
        return value.state_dict()
    if _is_rebuilt(value):
        return None
    if callable(value):
        return _plain(getattr(value, "__dict__", {}))
    return value.item() if isinstance(value, np.generic) else copy.deepcopy(value)


def _built_in(container: Any, values: list[Any]) -> Any:
    if isinstance(container, dict):
        return dict(zip(map(_plain, container), values))
    return values if isinstance(container, list) else tuple(values)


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
