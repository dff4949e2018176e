"""The optimizer's and scheduler's options, which a script may change before it resumes."""

from __future__ import annotations

import inspect
from typing import Any

from nnframe._utils.pytree import tree_leaves
from nnframe.errors import ArgumentError
from nnframe.optim.lr_scheduler import LRScheduler
from nnframe.optim.optimizer import Optimizer


def _is_plain(value: Any) -> bool:
    return all(isinstance(x, int | float | str | None) for x in tree_leaves(value))


class Hyperparameters:
    """A changed option of the optimizer takes effect. What a schedule builds on may not change."""

    def __init__(self, optimizer: Optimizer, scheduler: LRScheduler | None) -> None:
        self.optimizer = optimizer
        self.fixed: dict[str, Any] = {"the optimizer": type(optimizer).__name__}
        self.options = [
            {key: x for key, x in group.items() if key != "params" and _is_plain(x)}
            for group in optimizer.param_groups
        ]
        if scheduler is not None:
            self.fixed["the scheduler"] = type(scheduler).__name__
            names = set(inspect.signature(type(scheduler)).parameters) - {"last_epoch"}
            own = scheduler.state_dict().items()
            self.fixed |= {key: x for key, x in own if key in names and _is_plain(x)}
            for i, options in enumerate(self.options):
                for key in {"initial_lr", "max_lr"} & options.keys():
                    self.fixed[f"group {i}'s {key}"] = options[key]

    def state_dict(self) -> dict[str, Any]:
        return {"fixed": self.fixed, "options": self.options}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Apply the changed options to the optimizer, which has been loaded just before."""
        for key, then in state["fixed"].items():
            if (now := self.fixed.get(key)) != then:
                raise ArgumentError(f"{key} was {then}, and is {now} now.")
        for group, then, now in zip(self.optimizer.param_groups, state["options"], self.options):
            group.update({key: x for key, x in now.items() if x != then.get(key, x)})
