"""The attributes that PyTorch's schedules have and ours lack, and the other way round."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

from nnframe.optim.lr_scheduler import (
    ChainedScheduler,
    CyclicLR,
    LRScheduler,
    OneCycleLR,
    ReduceLROnPlateau,
)

_ONLY_THEIRS = """_get_lr_called_within_step _scale_fn_ref base_momentums max_momentums mode_worse
    use_beta1""".split()
_MOMENTA = "max_momentum", "base_momentum"  # by how far the momentum has fallen


class _ScaleFunction:
    """This is pickled as a static method of CyclicLR, in whichever library reads the file."""

    def __init__(self, mode: str) -> None:
        self.name = f"_{mode}_scale_fn"

    def __call__(self, *args: Any) -> None:  # `partial` takes only what can be called
        raise TypeError(f"{self.name} is only a name")

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (CyclicLR, self.name)


def their_state(schedule: LRScheduler, state: dict[str, Any]) -> dict[str, Any]:
    state, groups = dict(state), schedule.optimizer.param_groups
    if isinstance(schedule, ReduceLROnPlateau):
        state["mode_worse"] = float("inf" if schedule.mode == "min" else "-inf")
    if isinstance(schedule, CyclicLR | OneCycleLR) and schedule.cycle_momentum:
        state["use_beta1"] = "betas" in schedule.optimizer.defaults
    if isinstance(schedule, CyclicLR):
        for name in _MOMENTA if schedule.cycle_momentum else ():
            state[f"{name}s"] = [group[name] for group in groups]
        if schedule._scale_fn_custom is None:
            function, is_exponential = _ScaleFunction(schedule.mode), schedule.mode == "exp_range"
            state["_scale_fn_ref"] = (
                partial(function, schedule.gamma) if is_exponential else function
            )
            state["scale_mode"] = "iterations" if is_exponential else "cycle"
    if isinstance(schedule, OneCycleLR):
        corners = state.pop("_corners")
        state["_schedule_phases"] = [
            {"end_step": step, "start_lr": source, "end_lr": target}
            | {"start_momentum": _MOMENTA[before], "end_momentum": _MOMENTA[after]}
            for (_, source, before), (step, target, after) in pairwise(corners)
        ]
    return state


def adopt(schedule: LRScheduler) -> None:
    """Undo `their_state` for an unpickled schedule."""
    own = vars(schedule)
    for name in _ONLY_THEIRS:
        own.pop(name, None)
    if isinstance(schedule, OneCycleLR) and "_schedule_phases" in own:
        own["_corners"] = [(0.0, "initial_lr", 0)] + [
            (phase["end_step"], phase["end_lr"], _MOMENTA.index(phase["end_momentum"]))
            for phase in own.pop("_schedule_phases")
        ]
    elif isinstance(schedule, ReduceLROnPlateau):
        own.setdefault("_first_lrs", None)  # which PyTorch does not keep
    elif isinstance(schedule, ChainedScheduler):
        own.setdefault("last_epoch", 0)  # only its parts' counts matter
